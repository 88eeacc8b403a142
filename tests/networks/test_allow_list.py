"""The rules of an allow-list, and where a project gets its list. Nothing here is started."""

import ipaddress
import json

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dash_sandboxes import ConfigError, PodmanConfig, UnsupportedError
from dash_sandboxes._loading.allowing import require_filtering
from dash_sandboxes._loading.resolve import resolve, resolve_before_samples
from dash_sandboxes._model.allow_list import AllowList, as_address, checked_entries
from dash_sandboxes._model.reach import describe
from tests.clusters.helpers import cli

VARIABLE = "DASH_SANDBOXES_ALLOW_HOSTS"


@pytest.mark.parametrize(
    ("entry", "admitted", "refused"),
    [
        (
            " Example.ORG. ",
            ["example.org:80", "example.org:443"],
            ["example.org:22", "a.example.org:80"],
        ),
        ("*.example.org", ["www.example.org:443"], ["example.org:443", "a.b.example.org:443"]),
        ("*.example.org", [], ["wwwexample.org:80", ".example.org:80", "*.example.org:80"]),
        (
            "*",
            ["a.b.c:80", "intranet:443"],
            ["a.b.c:22", "203.0.113.7:80", "0x7f.1:80", "2130706433:80"],
        ),
        ("example.org. : 22", ["example.org:22"], ["example.org:80"]),
        ("**.example.org", ["a.example.org:80", "a.b.example.org:80"], ["example.org:80"]),
        ("203.0.113.7", ["203.0.113.7:80"], ["203.0.113.8:80", "203.0.113.7:22"]),
        ("10.0.0.0/8:5432", ["10.1.2.3:5432"], ["10.1.2.3:80", "11.0.0.1:5432"]),
        ("[2001:db8::/32]:22", ["2001:db8::1:22"], ["2001:db9::1:22"]),
        ("bücher.example", ["xn--bcher-kva.example:80"], []),
    ],
)
def test_what_an_entry_admits(entry, admitted, refused):
    allowed = AllowList(checked_entries([entry]))
    for target in (*admitted, *refused):
        host, _, port = target.rpartition(":")
        assert allowed.admits(host, int(port)) == (target in admitted), target


@pytest.mark.parametrize(
    "entry",
    [
        *("", ".", "a..b", "a b", "a,b", "-a.org", "a.*.org", "*a.org", "***.org", "*.10.0.0.1"),
        *("a.org:0", "a.org:65536", "a.org:", "a.org:http", "a.org/path", "10.0.0.1/8", "1.2.3"),
    ],
)
def test_a_malformed_entry_is_shown_how_to_be_written(entry):
    with pytest.raises(ConfigError, match=r"is not a host\.\nWrite example\.org, \*\.example"):
        checked_entries([entry])


def test_a_url_is_refused_without_its_password():
    with pytest.raises(pydantic.ValidationError, match=r"Write only pypi\.org:8443,") as raised:
        PodmanConfig(allow_hosts=["https://me:hunter2@PyPI.org:8443/simple"])
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("hosts", ["pypi.org", [443], 7])
def test_a_list_must_be_one_of_strings(hosts):
    with pytest.raises(pydantic.ValidationError, match="list of strings"):
        PodmanConfig(allow_hosts=hosts)


@given(st.text() | st.text(alphabet="*.:/[]ab01% A"))
def test_any_entry_is_refused_or_has_one_spelling(text):
    try:
        once = checked_entries([text])
    except ConfigError:
        return
    assert checked_entries(once) == once


@pytest.mark.parametrize(
    "text",
    [
        *("127.0.0.1", "127.9.9.9", "0.0.0.0", "10.0.0.1", "172.31.255.255", "192.168.0.1"),
        *("169.254.169.254", "100.64.0.1", "100.127.255.255", "224.0.0.1", "255.255.255.255"),
        *("::1", "::", "fe80::1", "fd00:ec2::254", "::ffff:10.0.0.1", "64:ff9b::169.254.169.254"),
    ],
)
def test_a_name_leads_to_a_private_address_only_if_that_is_listed(text):
    address = as_address(text)
    assert not AllowList(["*"]).may_resolve_to(address, 80)
    listed = AllowList(["*", str(ipaddress.ip_network(address))])
    assert (listed.may_resolve_to(address, 80), listed.may_resolve_to(address, 22)) == (True, False)


@pytest.mark.parametrize(
    "text", ["192.0.2.1", "198.51.100.1", "203.0.113.1", "2001:db8::1", "172.32.0.1", "100.128.0.1"]
)
def test_other_addresses_are_public(text):
    assert AllowList(["*"]).may_resolve_to(as_address(text), 80)


def test_a_config_with_a_list_can_be_hashed_and_stored():
    config = PodmanConfig(allow_hosts=["B.org.", "b.org"])
    restored = PodmanConfig.model_validate_json(config.model_dump_json())
    assert (restored.allow_hosts, hash(restored)) == (("b.org",), hash(config))


@pytest.fixture
def file(tmp_path):
    def write(settings, key="x-k8s", **service):
        path = tmp_path / "compose.yaml"
        services = {"default": {"image": "localhost/image", **service}}
        path.write_text(json.dumps({"services": services, key: settings}, indent=1))
        return path

    return write


@pytest.mark.parametrize("key", ["x-k8s", "x-inspect_k8s_sandbox"])
@pytest.mark.parametrize(
    ("settings", "hosts"),
    [
        ({"allow_domains": ["A.org.", "a.org"]}, ("a.org",)),
        ({"allow_domains": []}, ()),
        ({"allow_domains": ["a.org"], "allow_entities": ["world"]}, None),
        ({"allow_entities": ["all"]}, None),
        ({"allow_entities": ["host"]}, ()),
        ({}, None),
        (None, None),
    ],
)
def test_a_file_declares_a_list(file, key, settings, hosts):
    assert resolve(file(settings, key)).project.allow_hosts == hosts


def test_the_config_comes_before_the_variable_and_that_before_the_file(file, monkeypatch):
    path = file({"allow_domains": ["file.org"]})
    monkeypatch.setenv(VARIABLE, " One.org , two.org., ")
    assert describe(resolve(path).project) == f"only one.org, two.org (from {VARIABLE})"
    given = PodmanConfig(file=path, allow_hosts=["config.org"])
    assert describe(resolve(given).project) == "only config.org (from allow_hosts)"
    assert describe(resolve("localhost/image").project) == "none"
    monkeypatch.setenv(VARIABLE, "unfiltered")
    assert describe(resolve(path).project) == "online, with no allow-list"
    assert resolve(given).project.allow_hosts == ("config.org",)


def test_a_malformed_entry_is_an_error_before_any_sample(file, monkeypatch):
    varying = {"environment": ["A=${SAMPLE_METADATA_A}"]}
    with pytest.raises(ConfigError, match=r"compose.yaml:\d+: .*\nWrite only pypi.org,"):
        resolve_before_samples(
            file({"allow_domains": ["https://pypi.org/"]}, **varying), PodmanConfig
        )
    monkeypatch.setenv(VARIABLE, "a.org b.org")
    with pytest.raises(ConfigError, match=f"(?s){VARIABLE}: .*commas"):
        resolve_before_samples(file({}, **varying), PodmanConfig)


@pytest.mark.parametrize(
    ("settings", "service", "named"),
    [
        ({"allow_entities": ["cluster"]}, {}, "'cluster' is not enforced"),
        ({"allow_domain": ["a.org"]}, {}, "Did you mean 'allow_domains'"),
        ({"allow_domains": ["a.org"]}, {"network_mode": "host"}, "not its own"),
        ({"allow_domains": ["a.org"]}, {"runtime": "runsc"}, "runs on runsc"),
        ({"allow_domains": ["a.org"]}, {"userns_mode": "keep-id"}, "`userns_mode`"),
        ({}, {"x-k8s": {"allow_domains": ["a.org"]}}, "Move it to the top level"),
    ],
)
def test_what_is_not_enforced_is_named(file, settings, service, named, monkeypatch, caplog):
    project = resolve(file(settings, **service)).project
    require_filtering(project)
    require_filtering(project)
    assert caplog.text.count(named) == 1
    assert "a.org" not in describe(project)
    monkeypatch.setenv("DASH_SANDBOXES_STRICT", "1")
    with pytest.raises(UnsupportedError, match=named):
        require_filtering(project)


def test_the_variable_sets_aside_a_list_that_we_cannot_read(file, monkeypatch):
    path = file({"allow_domains": ["*-mirror.example.org"]})
    monkeypatch.setenv(VARIABLE, "unfiltered")
    assert resolve(path).project.allow_hosts is None
    monkeypatch.delenv(VARIABLE)
    with pytest.raises(ConfigError, match="is not a host"):
        resolve(path)


def test_check_refuses_what_a_run_would(file):
    done = cli("check", file({}, network_mode="host"), env={VARIABLE: "a.org"}, check=False)
    assert (done.returncode, "cannot be enforced" in done.stdout) == (1, True)


def test_check_says_what_network_the_agent_gets(file):
    said = cli("check", file({"allow_domains": ["a.org"], "allow_entities": ["host"]})).stdout
    assert "'host' is not enforced" in said
    assert said.endswith("The agent's network: only a.org (from the compose file)\n")
