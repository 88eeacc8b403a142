import os
from pathlib import Path

import pydantic
import pytest

from dash_sandboxes import ApptainerConfig, ConfigError, OutsideEndpoint, PodmanConfig
from dash_sandboxes._core.health import probe_of
from dash_sandboxes._loading.resolve import resolve
from dash_sandboxes._model.project import Healthcheck


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DASH_SANDBOXES_IMAGE", raising=False)


def default_service(source, *args):
    project = resolve(source, *args).project
    return project.services[project.default]


def test_no_config_is_dockers_default_image_unless_the_variable_names_another(monkeypatch):
    assert default_service(None).image == "python:3.12-bookworm"
    monkeypatch.setenv("DASH_SANDBOXES_IMAGE", "localhost/other")
    assert default_service(None).image == default_service(PodmanConfig()).image == "localhost/other"


@pytest.mark.parametrize("name", ["debian", "org/name:1.2", "localhost:5000/a@sha256:" + "0" * 64])
def test_an_image_is_offline_and_idle(name):
    Path("debian").mkdir()
    service = default_service(name)
    assert (service.image, service.network_mode, service.entrypoint) == (name, "none", ())
    assert service.idle and service.fallback_working_dir == "/workspace"
    assert probe_of(service.healthcheck, Healthcheck(test=("CMD", "pg_isready"))) is None


@pytest.mark.parametrize(
    "name", ["Dockerfile", "Containerfile", "Dockerfile.gpu", "x.Dockerfile", "a b/Dockerfile"]
)
def test_a_dockerfile_is_built_in_its_own_folder(name):
    path = Path(name).absolute()
    path.parent.mkdir(exist_ok=True)
    path.write_text("FROM scratch\n")
    for source in (name, Path(name), PodmanConfig(file=Path(name))):
        service = default_service(source)
        assert (service.build.context, service.build.dockerfile) == (str(path.parent), str(path))
        assert (service.network_mode, service.entrypoint) == ("none", None)


@pytest.mark.parametrize("source", ["compose.yaml", "x.yml", "Dockerfile", "./env", Path("env")])
def test_a_missing_file_is_never_taken_for_an_image(source):
    with pytest.raises(ConfigError, match="does not exist") as caught:
        resolve(source)
    assert os.fspath(Path(source).absolute()) in str(caught.value)


@pytest.mark.parametrize("source", ["", " ", "a\0", 7, ["x"], Path(), "image.sif"])
def test_what_is_no_config_is_refused_with_a_remedy(source):
    with pytest.raises(ConfigError) as caught:
        resolve(source)
    assert caught.value.remedy


def test_given_fields_override_the_default_service_alone():
    Path("anything").write_text(
        "services:\n"
        "  default: {image: a, environment: {KEPT: '1', OLD: '1'}, mem_limit: 1g, user: x}\n"
        "  other: {image: b, network_mode: none}\n"
    )
    before = resolve("anything").project
    config = PodmanConfig(
        file="anything", image="c", env={"OLD": 2}, memory="64m", cpus=0.5, network="none"
    )
    after = resolve(config).project
    service = after.services["default"]
    assert (service.image, service.user, service.environment) == (
        "c",
        "x",
        {"KEPT": "1", "OLD": "2"},
    )
    assert (service.limits.memory, service.limits.cpus) == (64 << 20, 0.5)
    assert (service.network_mode, service.networks, after.networks) == ("none", {}, {})
    assert after.services["other"] == before.services["other"]


def test_a_config_moves_to_another_engine_only_where_its_fields_fit():
    assert resolve(PodmanConfig(image="a", cpus=2), ApptainerConfig).config == ApptainerConfig(
        image="a", cpus=2
    )
    with pytest.raises(ConfigError, match="runtime"):
        resolve(PodmanConfig(runtime="runc"), ApptainerConfig)


def test_apptainer_gets_image_paths_made_absolute(tmp_path):
    Path("folder").mkdir()
    for name in ("folder", "image.sif"):
        assert default_service(name, ApptainerConfig).image == str(tmp_path / name)


def test_a_config_is_frozen_hashable_and_shows_no_values():
    def make():
        endpoints = [OutsideEndpoint("http://localhost:1", "A")]
        return PodmanConfig(env={"KEY": "hunter2"}, endpoints=endpoints)

    assert len({make(), make()}) == 1
    assert "hunter2" not in repr(make())
    with pytest.raises(pydantic.ValidationError):
        make().image = "other"


@pytest.mark.parametrize(
    ("fields", "hint"),
    [
        ({"imgae": "a"}, "Did you mean 'image'"),
        ({"memory": "lots"}, "512m"),
        ({"cpus": 0}, "greater than 0"),
        ({"network": "open"}, "'none', 'bridge' or 'host'"),
        ({"env": {"A=B": "c"}}, "'='"),
        ({"format_version": 2}, "format_version"),
    ],
)
def test_a_bad_field_is_named(fields, hint):
    with pytest.raises(ValueError, match=hint):
        PodmanConfig(**fields)
