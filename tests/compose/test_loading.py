"""The right value, for what users write and for what they have reported elsewhere."""

import codecs
import sys

import pytest

from dash_sandboxes._errors import ConfigError
from dash_sandboxes._loading.compose import load_file, load_mapping
from dash_sandboxes._model.project import Dependency, Gpus, Network, Port
from tests import support
from tests.compose.oracle import assert_agrees, compose_config

CLEAN = """\
services:
  default:
    image: alpine
    command: |
      echo "café
      crème"
    env_file: mes réglages.env
    environment: {NAME: "${WHO}", COUNT: "3", RATE: "0.5", DEBUG: "true"}
    volumes: ["./mes données:/mes données:ro"]
"""


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.rstrip().encode(),
        lambda text: (
            text.replace('"3"', "3").replace('"0.5"', "0.5").replace('"true"', "true").encode()
        ),
    ],
    ids=["clean", "bom", "utf-16", "crlf", "no last newline", "numbers and booleans"],
)
def test_however_a_file_is_saved(save, write):
    write(save("WHO=Zoë\n"), "é t é/.env")
    write(save('CITY=Besançon\nLINES="a\nb"\n'), "é t é/mes réglages.env")
    path = write(save(CLEAN), "é t é/compose.yaml")
    project = load_file(path)
    service = project.services["default"]
    assert service.command == ("echo", "café\ncrème")
    assert service.environment == {
        "CITY": "Besançon",
        "LINES": "a\nb",
        "NAME": "Zoë",
        "COUNT": "3",
        "RATE": "0.5",
        "DEBUG": "true",
    }
    [mount] = service.mounts
    assert (mount.source, mount.target) == (f"{path.parent}/mes données", "/mes données")
    assert project.warnings == ()


def test_scalars_are_yaml_1_2(service):
    found = service("ports: [22:22], restart: no, environment: {A: no, B: on, C: 2024-01-01}")
    assert found.ports == (Port(target=22, published="22"),)
    assert found.restart == "no"
    assert found.environment == {"A": "no", "B": "on", "C": "2024-01-01"}


def test_numbers_are_spelled_as_compose_spells_them(write):
    numbers = "3.10 1e21 1000000.0 100000.0 0.00001 017 089 1_000 0x1F 1. +1 -0.0 True 1e3".split()  # noqa: SIM905
    lines = "".join(f"      V{index}: {number}\n" for index, number in enumerate(numbers))
    path = write(f"services:\n  default:\n    image: a\n    environment:\n{lines}")
    project = load_file(path)
    assert_agrees(project, compose_config(path))
    assert project.services["default"].environment["V0"] == "3.1"
    assert len(project.warnings) == len(numbers)


def test_anchors_merge_keys_and_tags(write):
    path = write("""
        x-a: &a {image: a, cpus: 1, user: a}
        x-b: &b {image: b, init: true, cap_add: [KILL], labels: {x: y, z: w}, ports: [80]}
        services:
          base: {user: own, <<: [*a, *b]}
          default:
            extends: base
            cap_add: !override [CHOWN]
            ports: !reset []
            labels: {x: !reset null}
        """)
    project = load_file(path)
    assert_agrees(project, compose_config(path))
    found = project.services["default"]
    assert (found.image, found.user, found.init) == ("a", "own", True)
    assert (found.cap_add, found.ports, found.labels) == (("CHOWN",), (), {"z": "w"})


def test_paths_start_beside_the_file_that_wrote_them(load, write, tmp_path):
    write("services: {db: {build: {args: [A=1]}, volumes: ['./x:/x:ro']}}", "sub/a.yaml")
    write("services: {base: {build: ./app, env_file: vars}}", "lib/b.yaml")
    write("WHERE=lib", "lib/vars")
    services = load("""
        include: [sub/a.yaml]
        services:
          default: {extends: {file: lib/b.yaml, service: base}, volumes: ["./y:/y:ro"]}
        """).services
    assert services["db"].build.context == f"{tmp_path}/sub"
    assert services["db"].mounts[0].source == f"{tmp_path}/sub/x"
    assert services["default"].build.context == f"{tmp_path}/lib/app"
    assert services["default"].environment == {"WHERE": "lib"}
    assert services["default"].mounts[0].source == f"{tmp_path}/y"


def test_a_virtualenv_called_dotenv_is_passed_over(service, tmp_path):
    (tmp_path / ".env").mkdir()
    assert service("init: true").init


def test_foreign_extensions_and_the_bridge_mode_are_taken(load):
    project = load("""
        version: "3.8"
        x-inspect_k8s_sandbox: {allow_domains: [a.test]}
        services: {default: {image: a, network_mode: bridge, x-other: {a: 1}}}
        """)
    assert project.services["default"].network_mode == "bridge"
    assert (project.networks, project.warnings) == ({}, ())


def test_only_the_networks_in_use_are_made(load):
    text = "services: {default: {image: a, %s}}\nnetworks: {host: {internal: true}, spare: }"
    assert load(text % "network_mode: none").networks == {}
    assert load(text % "init: true").networks == {"default": Network()}
    project = load(text % "networks: [host]")
    assert project.networks == {"host": Network(internal=True)}
    assert project.services["default"].network_mode is None


@pytest.mark.parametrize(
    ("asked", "gpus"),
    [
        ("driver: nvidia, count: 1", Gpus(count=1)),
        ("count: all", Gpus()),
        ("device_ids: ['0', '3']", Gpus(ids=("0", "3"))),
    ],
)
def test_a_request_for_gpus_is_kept(asked, gpus, service):
    devices = f"[{{{asked}, capabilities: [gpu, utility]}}]"
    assert service(f"deploy: {{resources: {{reservations: {{devices: {devices}}}}}}}").gpus == (
        gpus,
    )


def test_links_and_shared_namespaces_are_dependencies(load):
    services = load("""
        services:
          default: {image: a, links: ["db:database"], pid: "service:tracer"}
          db: {image: a}
          tracer: {image: a, network_mode: "service:db"}
        """).services
    assert services["default"].depends_on == {"db": Dependency(), "tracer": Dependency()}
    assert services["tracer"].depends_on == {"db": Dependency()}
    assert services["db"].networks["default"].aliases == ("database",)


def test_profiles(load, monkeypatch):
    text = """
        services:
          default: {image: a, depends_on: {debug: {condition: service_started, required: %s}}}
          debug: {image: a, profiles: [tools]}
        """
    assert load(text % "false").services["default"].depends_on == {}
    with pytest.raises(ConfigError, match="COMPOSE_PROFILES"):
        load(text % "true")
    monkeypatch.setenv("COMPOSE_PROFILES", "other, tools")
    assert list(load(text % "true").services) == ["default", "debug"]


@pytest.mark.parametrize(
    ("keys", "rest", "said"),
    [
        ("hostname: a$NOT_SET", "", "NOT_SET is not set"),
        ("hostname: $COMPOSE_PROJECT_NAME", "", "not each sample's own"),
        ("command: make && make test", "", "drops everything from '&' on"),
        ("volumes: ['./a:/a:ro,nocpy']", "", "Did you mean 'nocopy'?"),
        ("volumes: [{type: tmpfs, target: /a, tmpfs: {mode: 1777}}]", "", "write 01777"),
        ("init: true", "networks: {default: {name: shared}}", "a network of its own"),
        ("secrets: [{source: s, uid: '1'}]", "secrets: {s: {file: a}}", "keeps its own owner"),
    ],
)
def test_what_would_surprise_is_warned_of(keys, rest, said, load):
    [warning] = load(f"services: {{default: {{image: a, {keys}}}}}\n{rest}").warnings
    assert said in warning


def test_samples_that_would_get_the_same_project_share_it(write):
    path = write("services: {default: {image: $SAMPLE_METADATA_IMAGE}}")
    first = load_file(path, metadata={"image": "a", "id": 1})
    other = load_file(path, metadata={"image": "b", "id": 2})
    assert other.services["default"].image == "b"
    assert load_file(path, metadata={"image": "a", "id": 3}) is first
    data = {"services": {"default": {"image": "a"}}}
    assert load_mapping(data, base=path.parent) is load_mapping(dict(data), base=path.parent)


def test_a_change_to_anything_that_was_read_is_seen(write, monkeypatch):
    path = write("include: [part.yaml]")

    def image():
        return load_file(path).services["default"].image

    write("services: {default: {image: 'a:${TAG:-1}'}}", "part.yaml")
    assert image() == "a:1"
    write("services: {default: {image: 'b:${TAG:-1}'}}", "part.yaml")
    assert image() == "b:1"
    dotenv = write("TAG=2", ".env")
    assert image() == "b:2"
    monkeypatch.setenv("TAG", "3")
    assert image() == "b:3"
    monkeypatch.delenv("TAG")
    dotenv.unlink()
    assert image() == "b:1"
    (path.parent / "part.yaml").unlink()
    with pytest.raises(ConfigError, match="no such file"):
        image()


def test_the_loader_imports_neither_inspect_nor_an_engine():
    code = "import sys, dash_sandboxes._loading.checking; print(*sys.modules)"
    modules = support.run(sys.executable, "-c", code).stdout.split()
    assert [name for name in modules if "inspect_ai" in name or "_engines" in name] == []


@pytest.mark.parametrize(
    ("condition", "policy"),
    [("any", "always"), ("none", "no"), *((same, same) for same in ("always", "unless-stopped"))],
)
def test_a_restart_condition_may_be_spelt_as_a_policy(condition, policy, service):
    assert service(f"deploy: {{restart_policy: {{condition: {condition}}}}}").restart == policy


def test_a_refused_key_may_ask_for_its_default_in_any_spelling(service):
    network = "networks: {default: {enable_ipv4: yes}}"
    assert service("oom_kill_disable: no, use_api_socket: 'off'", network) == service("")
