"""Every kind of image that Apptainer takes, and the cache that they go into."""

import io
import json
import platform
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from dash_sandboxes import ApptainerConfig, ImageError, Sandbox, SyncSandbox, UnsupportedError
from dash_sandboxes._engines.apptainer.image import UnpackedImage
from dash_sandboxes._engines.apptainer.images import image_of
from dash_sandboxes._engines.shelves import lone_claim
from dash_sandboxes._errors import StartupError
from dash_sandboxes._loading.resolve import resolve
from dash_sandboxes._model.linux import image_architecture
from dash_sandboxes._model.project import Healthcheck, Service
from dash_sandboxes._runtime.loop import call_sync
from tests import support
from tests.clusters.helpers import archive_of, compose, from_compose, path_without
from tests.support.registry import serve_registry

DOCKERFILE = f"""
FROM {support.BUSYBOX}
ENV FLAVOUR="built in"
WORKDIR /home/agent
USER agent
ENTRYPOINT ["sh", "-c", "echo $0 > /tmp/entered; exec sleep 1d"]
CMD ["default-argument"]
HEALTHCHECK --interval=1s --retries=60 CMD touch /tmp/checked
"""
SETTINGS = "echo $(id -un) $(pwd) $FLAVOUR"


@pytest.fixture(scope="module")
def built(busybox_in_podman, unprivileged, tmp_path_factory):
    context = tmp_path_factory.mktemp("context")
    (context / "Dockerfile").write_text(DOCKERFILE)
    unprivileged.podman("build", "--format=docker", "--tag=localhost/with-settings", context)
    return "localhost/with-settings"


@pytest.fixture(scope="module")
def sif(built, unprivileged, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sif")
    unprivileged.podman("save", "--output", folder / "image.tar", built)
    support.run("apptainer", "build", folder / "image.sif", f"docker-archive:{folder}/image.tar")
    return folder / "image.sif"


def output_in(image, command):
    with SyncSandbox(ApptainerConfig(image=image)) as box:
        return box.exec(command).stdout.strip()


def in_new_process(image, command, **env):
    program = f"from {__name__} import output_in; print(output_in({image!r}, {command!r}))"
    logged = f"import logging; logging.basicConfig(level='INFO'); {program}"
    argv = [
        "env",
        *(f"{name}={value}" for name, value in env.items()),
        sys.executable,
        "-c",
        logged,
    ]
    return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


async def test_a_podman_image_keeps_its_settings(built):
    async with Sandbox(resolve(compose(built, command=None), ApptainerConfig)) as box:
        assert (await box.exec(SETTINGS)).stdout == "agent /home/agent built in\n"
        assert (await box.stat("/tmp/checked")).kind == "file"
        entered = await box.exec("until grep . /tmp/entered; do sleep 0.1; done", timeout=60)
        assert entered.stdout == "default-argument\n"


def with_variables(image, variables, archive):
    with tarfile.open(support.image_archive(image)) as old, tarfile.open(archive, "w") as new:
        (manifest,) = json.load(old.extractfile("manifest.json"))
        for member in old:
            content = old.extractfile(member) if member.isfile() else None
            if member.name == manifest["Config"]:
                config = json.load(content)
                config["config"]["Env"] = variables
                data = json.dumps(config).encode()
                member.size, content = len(data), io.BytesIO(data)
            new.addfile(member, content)
    return f"docker-archive:{archive}"


def test_an_images_variables_arrive_as_written_or_are_named(tmp_path, caplog):
    odd = '$(id) `id` $HOME "q" it\'s \\ }x\nmore'
    variables = ["PATH=/opt:/bin", f"ODD={odd}", "UID=5", "a.b=1"]
    image = with_variables(support.BUSYBOX, variables, tmp_path / "image.tar")
    path, value = output_in(image, 'printf %s "$PATH|$ODD"').split("|")
    assert value == odd
    assert path.split(":")[:2] == ["/opt", "/bin"]  # Apptainer appends the standard folders
    assert "cannot set these variables of the image: ['UID', 'a.b']" in caplog.text


def test_a_sif_keeps_its_settings(sif):
    assert output_in(sif, SETTINGS) == "agent /home/agent built in"


def test_an_image_folder_is_used_and_never_changed(sif, tmp_path):
    support.run("apptainer", "build", "--sandbox", tmp_path / "image", sif)
    before = sorted((tmp_path / "image").rglob("*"))
    assert output_in(tmp_path / "image", "rm /bin/wc && echo $FLAVOUR") == "built in"
    assert sorted((tmp_path / "image").rglob("*")) == before


def test_a_dockerfile_is_built_with_podman(busybox_in_podman, tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {busybox_in_podman}\nCOPY note /note\n")
    (tmp_path / "note").write_text("copied")
    with SyncSandbox(ApptainerConfig(file=tmp_path / "Dockerfile")) as box:
        assert box.read_file("/note") == "copied"


def test_a_dockerfile_without_podman_is_refused(tmp_path, monkeypatch):
    (tmp_path / "Dockerfile").write_text("FROM scratch\n")
    monkeypatch.setenv("PATH", path_without(tmp_path / "bin", "podman"))
    with pytest.raises(UnsupportedError, match=r"build.*needs Podman"):
        SyncSandbox(ApptainerConfig(file=tmp_path / "Dockerfile")).start()


def test_an_image_with_nothing_in_it():
    assert output_in(archive_of(support.SCRATCH), ["/hello"]) == "hello"


def test_a_registrys_image_is_pulled_once_for_runs_that_share_a_cache(
    built, unprivileged, tmp_path
):
    (tmp_path / "registry").mkdir()
    with serve_registry(tmp_path / "registry") as port:
        name, cache = f"127.0.0.1:{port}/team/image:1", tmp_path / "cache"
        unprivileged.podman("push", "--tls-verify=false", built, name)
        runs = [in_new_process(name, SETTINGS, XDG_CACHE_HOME=cache) for _ in range(2)]
        outputs = [run.communicate() for run in runs]
    outputs.append(in_new_process(name, SETTINGS, XDG_CACHE_HOME=cache).communicate())

    assert [stdout for stdout, _ in outputs] == ["agent /home/agent built in\n"] * 3, outputs
    assert sum(stderr.count("Converting") for _, stderr in outputs) == 1
    assert list(cache.glob("*/apptainer/partial-*")) == []


@pytest.mark.slow
def test_a_conversion_that_is_killed_leaves_nothing(debian, tmp_path):
    run = in_new_process(debian, "true", XDG_CACHE_HOME=tmp_path)
    support.wait_until(lambda: list(tmp_path.glob("*/apptainer/partial-*/entry/*")))
    run.kill()
    run.communicate()
    support.wait_until(lambda: not list(tmp_path.glob("*/apptainer/*")))


@pytest.mark.parametrize(
    ("image", "complaint"),
    [
        ("/no/such.sif", "Cannot read the image /no/such.sif"),
        ("localhost/never-built", "Podman on this machine does not have it"),
        ("127.0.0.1:1/no/registry", "could not get the image 127.0.0.1:1/no/registry"),
        (str(Path(__file__).parent), "is not an image folder"),
    ],
)
def test_an_image_that_cannot_be_had_is_named(image, complaint):
    with pytest.raises(ImageError, match=complaint):
        output_in(image, "true")


def test_a_recipe_named_like_a_sif_is_not_run(tmp_path):
    (tmp_path / "image.sif").write_text(f"Bootstrap: scratch\n%setup\ntouch {tmp_path}/ran\n")
    with pytest.raises(ImageError, match="not a SIF file"):
        output_in(tmp_path / "image.sif", "true")
    assert not (tmp_path / "ran").exists()


def test_a_converted_image_keeps_its_architecture(busybox):
    service = Service(name="default", image=busybox)
    image = call_sync(image_of(service, lone_claim()))
    assert image.architecture == image_architecture(platform.machine())


def test_an_entry_of_the_first_cache_format_is_read(tmp_path):
    record = tmp_path / "dash-sandboxes-image.json"
    record.write_text(
        '{"format": 1, "owners_lost": "no ids", "ids": "None", "settings": {"User": "agent",'
        ' "Healthcheck": {"Test": ["CMD", "true"], "Interval": 2000000000}}}'
    )
    image = UnpackedImage.from_entry(tmp_path)
    assert (image.user, image.architecture) == ("agent", "")
    assert image.healthcheck == Healthcheck(test=("CMD", "true"), interval=2)

    record.write_text('{"format": 2}')
    with pytest.raises(ImageError, match="later version"):
        UnpackedImage.from_entry(tmp_path)


async def test_an_image_folders_run_script_is_its_command(sif, tmp_path):
    support.run("apptainer", "build", "--sandbox", tmp_path / "image", sif)
    script = "#!/bin/sh\ntouch /tmp/scripted; exec sleep 1d\n"
    (tmp_path / "image" / ".singularity.d" / "runscript").write_text(script)
    check = {"test": "test -e /tmp/scripted", "interval": "1s", "retries": 60}
    async with from_compose(tmp_path / "image", command=None, healthcheck=check) as box:
        assert (await box.exec("ls /tmp")).stdout == "scripted\n"
    async with from_compose(tmp_path / "image", command="sleep 4242") as box:
        await box.exec("until pidof sleep; do :; done", timeout=60)
        assert (await box.exec("ls /tmp")).stdout == ""


async def test_an_entrypoint_that_fails_before_an_idle_command_is_noticed(
    busybox_in_podman, tmp_path, monkeypatch
):
    monkeypatch.setattr("dash_sandboxes._core.startup._SETTLE", 4)
    entrypoint = 'ENTRYPOINT ["sh", "-c", "sleep 0.5; exit 5"]'
    (tmp_path / "Dockerfile").write_text(f"FROM {support.BUSYBOX}\n{entrypoint}\n")
    with pytest.raises(StartupError, match="exited with code 5"):
        await Sandbox(ApptainerConfig(file=tmp_path / "Dockerfile")).start()
