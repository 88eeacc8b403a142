import json
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from dash_sandboxes import ConfigError
from dash_sandboxes._cli import main
from dash_sandboxes.tools import (
    CONTAINERFILE,
    build_sandbox_tool_core_eval,
    build_sdk_inventory,
    read_ledger,
)
from tests import support
from tests.tools.helpers import images

FIXTURES = Path(__file__).parent
CHECKS = """manifest_exposes_policy lua_subset_executes file_roundtrip_inside_root
project_scaffold_inside_root allowlisted_cmd_runs isolated_env_created file_api_roundtrip
isolated_env_runs_command detached_command_started isolated_env_snapshot_saved isolated_env_forked
sandbox_stop_auto_snapshot dashboard_present resource_accounting_present path_escape_rejected
non_allowlisted_cmd_rejected unknown_tool_rejected ledger_hashes_present ledger_count_matches_calls
"""
KEYS = """schema_version created_at sandbox_root ledger_path ledger_head tool_manifest sdk_inventory
checks calls json_path markdown_path claim_gate"""


def report_command(*args):
    return CliRunner().invoke(main, ["report", *map(str, args)], catch_exceptions=False)


def saved_report(folder):
    return json.loads((folder / "sandbox_tool_core_eval_report.json").read_text())


def failed(report):
    return [name for name, passed in report["checks"].items() if not passed]


def test_nineteen_calls_give_nineteen_lines_and_leave_nothing(
    tmp_path, debian_image, no_leftovers, monkeypatch
):
    monkeypatch.setenv("DASH_SANDBOXES_IMAGE", debian_image)
    before = images()

    report = build_sandbox_tool_core_eval(str(tmp_path))

    assert report["checks"] == dict.fromkeys(CHECKS.split(), True), report["calls"]
    assert report == saved_report(tmp_path)
    assert list(report) == KEYS.split()
    assert report["schema_version"] == "tinymind-sandbox-tool-core-eval-v1"
    gate = report["claim_gate"]
    assert gate["sandbox_tool_core_ready"] is True
    assert gate["host_unrestricted_execution_claim_allowed"] is False
    lines = list(read_ledger(report["ledger_path"], head=report["ledger_head"]))
    assert [line["ok"] for line in lines] == [True] * 16 + [False] * 3
    assert {line["tool"] for line in lines[:16]} == set(report["tool_manifest"]["tools"])
    inventory = report["sdk_inventory"]
    assert json.loads(Path(inventory["json_path"]).read_text()) == inventory
    assert inventory["image"]["programs"]["lua5.4"].startswith("Lua 5.4")
    assert inventory["image"]["programs"]["node"] is None
    markdown = Path(report["markdown_path"]).read_text()
    for text in (
        report["ledger_path"],
        inventory["json_path"],
        "ready: `true`",
        "allowed: `false`",
    ):
        assert text in markdown
    assert all(f"- {name}: pass\n" in markdown for name in CHECKS.split())
    assert images() == before


def test_a_failed_check_turns_the_gate_off(tmp_path, busybox_image, no_leftovers):
    argv = [sys.executable, "-m", "dash_sandboxes._cli", "report", tmp_path]
    done = support.run(*argv, "--image", busybox_image, check=False)

    assert done.returncode == 1, done.stderr
    assert "FAIL  lua_subset_executes" in done.stdout
    assert "apt-get install lua5.4" in done.stdout
    report = saved_report(tmp_path)
    assert failed(report) == ["lua_subset_executes"]
    assert report["claim_gate"]["sandbox_tool_core_ready"] is False
    assert "lua_subset_executes" in report["claim_gate"]["reason"]


@pytest.mark.slow
def test_with_no_engine_the_report_says_so_and_each_run_has_its_own_ledger(tmp_path):
    argv = [sys.executable, "-m", "dash_sandboxes._cli", "report", tmp_path, "--image", "any"]
    support.require_isolated()
    for extra in ([], ["--json"]):
        done = support.run(*argv, *extra, env={"PATH": tmp_path}, check=False)
        assert done.returncode == 1, done.stderr
        assert "podman" in done.stdout.lower()

    report = json.loads(done.stdout)
    assert report == saved_report(tmp_path)
    assert failed(report) == CHECKS.split()[1:14]
    assert len(list(tmp_path.glob("run-*/workspace.ledger.jsonl"))) == 2


# The base image's stand-in: Debian without Lua, whose apt offers Lua from a folder.
STAND_IN = r"""
FROM localhost/dash-test-debian
RUN mkdir -p /p/DEBIAN /p/usr/bin /repo && cp /usr/bin/lua5.4 /p/usr/bin && dpkg --purge lua5.4 \
 && printf 'Package: lua5.4\nVersion: 1\nArchitecture: all\nMaintainer: -\nDescription: -\n' \
    > /p/DEBIAN/control \
 && dpkg-deb --build /p /repo/lua.deb && cp /p/DEBIAN/control /repo/Packages && rm -r /p \
 && printf 'Filename: ./lua.deb\nSize: %s\n' $(stat -c %s /repo/lua.deb) >> /repo/Packages \
 && printf 'SHA256: %.64s\n' "$(sha256sum /repo/lua.deb)" >> /repo/Packages \
 && rm -rf /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/*prox* \
 && echo 'deb [trusted=yes] file:/repo ./' > /etc/apt/sources.list && ! command -v lua5.4
"""


@pytest.mark.slow
def test_the_shipped_containerfile_gives_a_passing_report(
    tmp_path, debian_image, no_leftovers, monkeypatch
):
    monkeypatch.delenv("DASH_SANDBOXES_IMAGE", raising=False)
    (base,) = [line[5:] for line in CONTAINERFILE.read_text().splitlines() if line[:5] == "FROM "]
    (tmp_path / "Containerfile").write_text(STAND_IN)
    support.podman("build", "--network=none", "--pull-never", "--tag", base, tmp_path)
    try:
        result = report_command(tmp_path / "out")
    finally:
        support.podman("untag", base)

    assert result.exit_code == 0, result.output
    assert failed(saved_report(tmp_path / "out")) == []


def test_the_summary_keeps_its_format(monkeypatch):
    monkeypatch.chdir(FIXTURES)

    result = report_command("--ledger", "ledger-v1.jsonl", "--json")

    assert result.exit_code == 0
    assert json.loads(result.output) == json.loads(Path("summary-v1.json").read_text())


def test_a_broken_ledger_names_its_line_and_exits_1(tmp_path):
    path = tmp_path / "ledger"
    first, _, third = (FIXTURES / "ledger-v1.jsonl").read_text().splitlines(keepends=True)
    path.write_text(first + third)
    result = report_command("--ledger", path)
    assert (result.exit_code, "Line 2 was removed" in result.output) == (1, True)

    path.write_text(first)
    assert report_command("--ledger", path).exit_code == 0
    assert report_command("--ledger", path, "--head", json.loads(third)["sha256"]).exit_code == 1


MARKUP = [
    "[link](http://localhost/) ![image](x) <script>x</script> <http://localhost/> *a* &amp;",
    "` <b>out</b> `",
    "``` *a* `` *b* `",
    "a\n\n# Heading\r- item\u2028| a | b |",
    "\x1b[2J\x07\u202e\ud800 \\`*a*",
    "",
]


def test_an_agents_text_stays_text(offline, tmp_path):
    for text in MARKUP:
        offline.call(text, {text: text})

    result = report_command(tmp_path / "out", "--ledger", offline.core.ledger_path)

    markdown = (tmp_path / "out" / "ledger_summary.md").read_text()
    assert result.output == markdown
    assert markdown.replace("\n", "").isprintable()
    blocks = MarkdownIt("commonmark").enable("table").parse(markdown)
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline"}
    assert sum(block.type == "heading_open" for block in blocks) == 4
    assert set(MARKUP[:3]) <= {token.content for token in inline if token.type == "code_inline"}


@pytest.mark.parametrize(
    "args",
    [
        [],
        ["out", "--head", "0" * 64],
        ["--ledger", "absent"],
        ["--ledger", __file__, "--image", "x"],
        ["--ledger", __file__, "--head", "abc"],
    ],
)
def test_wrong_usage_is_explained(args):
    result = report_command(*args)

    assert (result.exit_code, "Error:" in result.output) == (2, True)


def test_the_inventory_by_itself(tmp_path, debian_image, busybox_image, no_leftovers, monkeypatch):
    monkeypatch.setenv("DASH_SANDBOXES_IMAGE", debian_image)
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "new" / "out" / "sdk_inventory.json"

    for options, has_lua in (({}, True), ({"config": busybox_image}, False)):
        inventory = build_sdk_inventory("new/out", **options)

        assert inventory["json_path"] == str(file)
        assert json.loads(file.read_text()) == inventory
        assert list(file.parent.iterdir()) == [file]
        assert bool(inventory["image"]["programs"]["lua5.4"]) == has_lua
        assert inventory["host"]["programs"]["podman"] == shutil.which("podman")


def test_the_inventory_says_why_it_could_not_look_into_the_image(tmp_path, no_leftovers):
    image = build_sdk_inventory(tmp_path, config="localhost/no-such-image")["image"]

    assert image["programs"] == {} and "no-such-image" in image["error"]


def test_the_inventory_refuses_a_bad_folder_or_config(tmp_path):
    (tmp_path / "file").touch()
    for out_dir, config in (("file", "localhost/never-started"), ("out", "./no/compose.yaml")):
        with pytest.raises(ConfigError) as caught:
            build_sdk_inventory(tmp_path / out_dir, config=config)
        assert caught.value.remedy
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
