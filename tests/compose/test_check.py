import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from dash_sandboxes._cli import main
from dash_sandboxes._loading.file_names import CONFIG_FILES
from tests import support

NETWORK = "    The agent's network: "


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *args: CliRunner().invoke(main, ["check", *args], catch_exceptions=False)


def test_it_needs_no_engine(write):
    path = write("services: {default: {image: a}}")
    program = Path(sys.executable).with_name("dash-sandboxes")
    done = support.run(program, "check", path, env={"PATH": ""})
    assert done.stdout == f"{path}: supported, 1 service\n{NETWORK}online, with no allow-list\n"


def test_each_fault_has_its_file_line_key_and_suggestion(check, write):
    write("services: {default: {image: a, hostname: $NOT_SET}}", "good.yaml")
    write("services:\n  default:\n    image: a\n    mem_limt: 1g\n    cpus: two\n")
    result = check("compose.yaml", "good.yaml")
    assert result.exit_code == 1
    assert result.stdout.splitlines()[:5] == [
        "compose.yaml:4: error: services.default.mem_limt: Compose has no such key here.",
        "    Did you mean 'mem_limit'?",
        "compose.yaml:5: error: services.default.cpus: 'two' is not a number of CPUs.",
        "    Write it like 2 or 0.5.",
        "compose.yaml: not supported, 2 errors",
    ]
    assert "good.yaml:1: warning: services.default.hostname: the variable NOT_SET" in result.stdout
    assert check("good.yaml").exit_code == 0


def test_json_of_a_fault(check, write):
    path = write("services:\n  default:\n    imgae: a\n")
    result = check("--json", "compose.yaml")
    error = {
        "file": str(path),
        "line": 3,
        "key": "services.default.imgae",
        "message": "Compose has no such key here.",
        "suggestion": "Did you mean 'image'?",
    }
    file = {"file": "compose.yaml", "supported": False, "warnings": [], "project": None}
    file["network"] = None
    assert json.loads(result.stdout) == {"format_version": 1, "files": [file | {"errors": [error]}]}
    assert result.exit_code == 1


def test_metadata_is_waited_for_or_given(check, write):
    write("""
        services:
          default:
            image: ${SAMPLE_METADATA_IMAGE:?}
            mem_limit: ${SAMPLE_METADATA_MEMORY}
            networks: [$SAMPLE_METADATA_NETWORK]
            build: ./$SAMPLE_METADATA_FOLDER
            env_file: $SAMPLE_METADATA_FOLDER/vars
            volumes: ["${SAMPLE_METADATA_FOLDER}:/data:ro"]
        """)
    assert check("compose.yaml").exit_code == 0, check("compose.yaml").stdout
    write("services: {default: {image: a, mem_limit: $SAMPLE_METADATA_MEMORY}}")
    assert check("compose.yaml", "--metadata", "memory=lots").exit_code == 1
    [file] = json.loads(check("compose.yaml", "--json", "--metadata", "memory=1g").stdout)["files"]
    assert file["project"]["services"]["default"]["limits"]["memory"] == 2**30
    assert check("compose.yaml", "--metadata", "memory").exit_code == 2


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("build: gone", "error: services.default.build: the build context is missing"),
        ("build: .", "error: services.default.build: the Dockerfile is missing"),
        ("build: gone, image: a", "warning: services.default.build: the build context is missing"),
        ("build: $SECRET", "the build context is missing: at '$SECRET'"),
        ("image: a, secrets: [s]", "error: secrets.s.file: the file is missing"),
        ("image: a, volumes: ['./gone:/a:ro']", "An empty folder is mounted"),
    ],
)
def test_files_that_a_start_would_need(keys, said, check, write, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    write(f"services: {{default: {{{keys}}}}}\nsecrets: {{s: {{file: gone}}}}")
    fault, *_ = check("compose.yaml").stdout.splitlines()
    assert said in fault
    assert "hunter2" not in fault


def test_folders_dockerfiles_and_missing_files(check, write):
    write("FROM a", "task/Dockerfile")
    assert check("task").stdout == f"task/Dockerfile: supported, 1 service\n{NETWORK}none\n"
    write("RUN a", "x.Dockerfile")
    assert "no FROM line" in check("x.Dockerfile").stdout
    result = check("gone.yaml")
    assert (result.exit_code, "no such file" in result.stdout) == (1, True)


def test_a_folder_stands_for_the_file_that_the_provider_would_find(check, write):
    for name in reversed(CONFIG_FILES):
        write("FROM a" if name.endswith("file") else "services: {default: {image: a}}", f"t/{name}")
        assert check("t").stdout.startswith(f"t/{name}: supported, 1 service\n")


def test_a_file_cannot_steer_the_terminal(check, write):
    write('services: {default: {image: a, "\\e]0;title\\a": 1}}')
    output = check("compose.yaml").stdout
    assert "\\x1b]0;title" in output
    assert "\x1b" not in output


def test_a_context_may_hold_a_containerfile_in_place_of_a_dockerfile(check, write):
    write("services: {default: {build: .}}")
    write("FROM a", "Containerfile")
    result = check("compose.yaml")
    assert result.exit_code == 0, result.stdout
    write("RUN a", "Containerfile")
    assert "no FROM line" in check("compose.yaml").stdout
