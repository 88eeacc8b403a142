"""`shell --new`, with folders, metadata and projects that do not start."""

import json
import re

import pytest
from click.testing import CliRunner

from dash_sandboxes._cli import main
from dash_sandboxes._cli.shell import _resolve
from tests import support
from tests.cli.helpers import cli, cli_json
from tests.contract import conftest as contract
from tests.contract.engines import ENGINES, in_podmans_store, slow_except
from tests.contract.images import write_archive

UNHEALTHY = {"test": "echo clue >/tmp/why; false", "interval": "100ms", "retries": 1}
WAITS_FOR_DB = {"depends_on": {"db": {"condition": "service_healthy"}}}


def project(folder, image, **services):
    base = {"image": image, "command": "sleep infinity", "network_mode": "none"}
    services = {name: base | keys for name, keys in services.items()}
    (folder / "compose.yaml").write_text(json.dumps({"services": services}))
    return folder


@pytest.mark.slow
def test_a_folder_with_metadata_is_entered_and_removed(tmp_path, busybox_image, no_leftovers):
    project(tmp_path, busybox_image, default={"environment": {"FLAG": "${SAMPLE_METADATA_FLAG}"}})
    done = cli(
        "shell", "--new", tmp_path, "--metadata=flag=a=b", "--keep-failed", input="echo $FLAG"
    )
    assert done.stdout.splitlines()[-1] == "a=b"


def test_a_bare_name_stays_an_image_beside_such_a_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "task").mkdir()
    (tmp_path / "task/Dockerfile").write_text("FROM localhost/base\n")
    assert _resolve("task", "podman", None).config.image == "task"
    assert "For the folder, write task/" in capsys.readouterr().err
    assert _resolve("task/", "podman", None).config.file


def test_a_root_file_system_stays_an_image_for_apptainer(tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM localhost/base\n")
    assert _resolve(str(tmp_path), "apptainer", None).config.file
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sh").symlink_to("/only/inside")
    assert _resolve(str(tmp_path), "apptainer", None).config.image == str(tmp_path)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--metadata a=b", "--metadata needs --new"),
        ("''", "NAME is empty"),
        ("--keep-failed", "--keep-failed needs --new"),
        ("--new . --metadata a", "KEY=VALUE"),
        ("--new .", "The folder . has none of compose.yaml"),
    ],
)
def test_it_says_what_is_wrong(tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, f"shell {words}", catch_exceptions=False)
    assert result.exit_code
    assert message in result.stderr


# The command has no flag for the engine inside a Slurm job.
@pytest.fixture(params=slow_except("podman", [e for e in ENGINES if not e.values[0].fields]))
def fail(request, tmp_path):
    """Starts a project that fails, and gives the error."""
    engine, before = request.param, contract.leftovers()
    image = in_podmans_store(write_archive("plain", tmp_path / "plain.tar"))

    def start(*flags, **services):
        folder = project(tmp_path, image, **services)
        done = cli("shell", "--new", folder, "--provider", engine.provider, *flags, check=False)
        assert done.returncode == 1
        return done.stderr

    yield start
    support.wait_until(lambda: contract.leftovers() <= before, interval=0.2)


def remove_as_told(said):
    for name in re.findall(r"Remove it: dash-sandboxes clean (\S+)", said):
        cli("clean", name)


def test_a_project_that_failed_is_kept_and_can_be_entered(fail):
    said = fail("--keep-failed", default=WAITS_FOR_DB, db={"healthcheck": UNHEALTHY})
    assert "Service 'db' is running but unhealthy" in said
    (container,) = re.findall(r"Enter 'db': dash-sandboxes shell (\S+)", said)
    assert cli("shell", container, input="cat /tmp/why").stdout.endswith("clue\n")
    remove_as_told(said)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{"command": "false"}, {"entrypoint": "/missing"}], ids=str)
def test_the_others_can_be_entered_when_one_service_has_ended(fail, keys):
    said = fail("--keep-failed", default={}, db=keys)
    assert "Enter 'db'" not in said
    (name,) = re.findall(r"Kept (\S+)\.", said)
    assert name not in [each["name"] for each in cli_json("clean", "--dry-run")["sandboxes"]]
    assert cli("shell", name[:-2], input="echo in").stdout.endswith("in\n")
    remove_as_told(said)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{"command": "false"}, {"entrypoint": "/missing"}], ids=str)
def test_a_lone_service_that_has_ended_is_not_offered_or_lost(fail, keys):
    said = fail("--keep-failed", default=keys)
    assert "Error: Service 'default'" in said
    assert "Enter" not in said
    assert "Remove it" in said or "Nothing was made that could be kept" in said
    remove_as_told(said)


@pytest.mark.slow
def test_it_is_kept_only_if_asked(fail):
    assert "add --keep-failed" in fail(default={"command": "false"})
