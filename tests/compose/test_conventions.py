"""What Inspect's Docker provider adds to Compose."""

import asyncio

import pytest
import yaml
from inspect_ai._util.error import PrerequisiteError
from inspect_ai.util import ComposeConfig
from inspect_ai.util._sandbox.docker import mounts as docker_mounts

from dash_sandboxes._errors import ConfigError
from dash_sandboxes._loading.compose import (
    examine,
    load_file,
    load_files,
    load_mapping,
    needs_metadata,
)
from tests.compose.oracle import PROJECT, compose_config

UNSAFE = "x-inspect_docker_sandbox: {unsafe_allow_writable_host_mounts: true}\n"


def test_x_default_beats_the_name_and_comes_first(load):
    project = load("services: {default: {image: a}, agent: {image: b, x-default: true}}")
    assert (project.default, list(project.services)) == ("agent", ["agent", "default"])


def test_of_two_marked_services_the_last_by_name_is_the_default(load):
    project = load("services: {b: {image: a, x-default: true}, a: {image: a, x-default: true}}")
    assert project.default == "b"
    assert "2 services are marked" in project.warnings[0]


@pytest.mark.parametrize(
    ("keys", "policy"),
    [
        ("x-local: true", "never"),
        ("x-local: false", "missing"),
        ("x-local: 'false'", "never"),
        ("x-local: true, pull_policy: always", "always"),
        ("pull_policy: if_not_present", "missing"),
        ("pull_policy: every_12h", "always"),
    ],
)
def test_pull_policy(keys, policy, service):
    assert service(keys).pull_policy == policy


@pytest.mark.parametrize(
    ("keys", "rest", "allowed"),
    [
        ("volumes: ['./a:/a:ro']", "", True),
        ("volumes: ['./a:/a']", "", False),
        ("volumes: ['./a:/a', './b:/a:ro']", "", True),
        ("volumes: ['./a:/a:ro,rshared']", "", False),
        ("volumes: ['./a:/a:ro'], privileged: true", "", False),
        ("volumes: ['./a:/a:ro'], cap_add: [cap_sys_admin]", "", False),
        ("volumes: ['./a:/a:ro'], cap_add: [NET_ADMIN]", "", True),
        ("volumes: ['/a', 'vol:/b'], privileged: true", "volumes: {vol: {driver: local}}", True),
        ("volumes: ['vol:/a']", "volumes: {vol: {external: true}}", False),
        ("volumes: ['vol:/a']", "volumes: {vol: {driver_opts: {type: tmpfs}}}", False),
        ("volumes_from: ['container:other']", "", False),
        ("secrets: [s]", "secrets: {s: {file: a}}", True),
        ("secrets: [s], cap_add: [ALL]", "secrets: {s: {file: a}}", False),
    ],
)
def test_the_mount_policy_is_inspects(keys, rest, allowed, write, monkeypatch):
    text = f"services: {{default: {{image: a, {keys}}}}}\n{rest}\n"
    faults = examine(write(text)).report.faults
    assert [("mount policy" in fault.message) for fault in faults] == ([] if allowed else [True])

    # The rest of Inspect's check asks the Docker engine for its version.
    monkeypatch.setattr(docker_mounts, "_validate_read_only_support", lambda _: asyncio.sleep(0))
    try:
        asyncio.run(docker_mounts.validate_compose_mounts(compose_config(write(text)), PROJECT))
    except PrerequisiteError:
        assert not allowed
    else:
        assert allowed

    assert examine(write(text + UNSAFE)).report.faults == []


def test_only_a_literal_in_the_main_file_lifts_the_mount_policy(load, write, monkeypatch):
    monkeypatch.setenv("ALLOW", "true")
    writable = "services: {default: {image: a, volumes: ['./a:/a']}}\n"
    with pytest.raises(ConfigError, match="literal boolean"):
        load(writable + UNSAFE.replace("true", "$ALLOW"))
    write(writable + UNSAFE, "part.yaml")
    with pytest.raises(ConfigError, match="mount policy"):
        load("include: [part.yaml]")


def test_a_volume_with_a_fixed_name_is_never_shared_by_accident(service):
    with pytest.raises(ConfigError, match=r"volumes\.vol\.name.*mount policy"):
        service("volumes: ['vol:/a']", "volumes: {vol: {name: shared}}")
    with pytest.raises(ConfigError, match=r"volumes\.vol\.name.*not the name of a volume"):
        service("volumes: ['vol:/a']", UNSAFE + "volumes: {vol: {name: /etc}}")


def test_project_prefix(load, monkeypatch):
    monkeypatch.setenv("PREFIX", "fine")
    text = "services: {default: {image: a}}\nx-inspect_docker_sandbox: {project_prefix: %s}"
    assert load(text % "my_eval-2").name_prefix == "my_eval-2"
    for prefix in ("Upper", "end-", "a" * 21, "$PREFIX", "7"):
        with pytest.raises(ConfigError, match="not a project prefix"):
            load(text % prefix)


@pytest.mark.parametrize("value", ["\"a'", "$HOME ${U:?x} $$", "a\nb: [c", "*a # b", "", 7, None])
def test_metadata_stays_a_value(value, service):
    found = service(
        "environment: {V: '${SAMPLE_METADATA_TASK_NAME}'}, "
        "command: [echo, $SAMPLE_METADATA_TASK_NAME]",
        metadata={"task name": value},
    )
    assert (found.environment, found.command) == ({"V": str(value)}, ("echo", str(value)))


def test_metadata_beats_the_environment_which_beats_dotenv(service, write, monkeypatch):
    write("SAMPLE_METADATA_X=file", ".env")
    keys = "hostname: $SAMPLE_METADATA_X"
    assert service(keys).hostname == "file"
    monkeypatch.setenv("SAMPLE_METADATA_X", "process")
    assert service(keys).hostname == "process"
    assert service(keys, metadata={"x": "sample"}).hostname == "sample"


def test_metadata_in_an_included_file_is_given_with_a_warning(load, write):
    write("services: {default: {image: '${SAMPLE_METADATA_IMAGE:-a}'}}", "part.yaml")
    project = load("include: [part.yaml]", metadata={"image": "b"})
    assert project.services["default"].image == "b"
    [warning] = project.warnings
    assert "SAMPLE_METADATA_IMAGE" in warning and "Docker" in warning


@pytest.mark.parametrize(
    ("text", "needed"),
    [
        ("services: {default: {image: a}} # SAMPLE_METADATA_X", False),
        ("services: {default: {image: '${SAMPLE_METADATA_X:?}'}}", True),
        ("services: {default: {image: a, environment: [SAMPLE_METADATA_X]}}", True),
        ("include: ['${SAMPLE_METADATA_X}.yaml']", True),
        ("include: [part.yaml]", True),
    ],
)
def test_needs_metadata(text, needed, write):
    write("services: {default: {image: $SAMPLE_METADATA_X}}", "part.yaml")
    assert needs_metadata(write(text)) is needed


def test_a_compose_config_gives_what_its_file_would(write, tmp_path):
    path = write("""
        services:
          agent:
            build: {context: app}
            x-default: true
            x-local: true
            cpus: 1
            restart: "no"
            environment: {A: "$${kept}"}
            networks: {back: }
            volumes: ["/data:/data:ro"]
            deploy: {resources: {reservations: {devices: [{count: 1, capabilities: [gpu]}]}}}
        networks: {back: {internal: true}}
        x-inspect_docker_sandbox: {project_prefix: mine}
        """)
    config = ComposeConfig(**yaml.safe_load(path.read_text()))
    data = config.model_dump(mode="json", by_alias=True, exclude_none=True)
    assert load_mapping(data, base=tmp_path) == load_file(path)


def test_a_mapping_has_no_dotenv(write, tmp_path):
    write("TAG=2\nnot Compose's dialect!", ".env")
    project = load_mapping({"services": {"default": {"image": "a:${TAG:-1}"}}}, base=tmp_path)
    assert project.services["default"].image == "a:1"


def test_other_harnesses_lay_files_over_each_other(write, tmp_path):
    base = write("services: {main: {x-default: true, image: $IMAGE, cpus: 1}}", "ours/base.yaml")
    task = write("services: {main: {cpus: 2, volumes: ['./logs:/logs']}}", "task/compose.yaml")
    project = load_files([base, task], base=tmp_path, variables={"IMAGE": "a"})
    main = project.services["main"]
    assert (main.image, main.limits.cpus) == ("a", 2)
    assert (main.mounts[0].source, main.mounts[0].read_only) == (str(tmp_path / "logs"), False)
