from concurrent.futures import ThreadPoolExecutor

import pytest

from dash_sandboxes import ConfigError, PodmanConfig
from tests import support
from tests.tools.helpers import images

SHELL = {"allowed_commands": ["sh", "echo", "sleep", "yes", "cat", "missing"]}


def content(core, name, path):
    return core.ok("sandbox.env.file_get", name=name, path=path)["result"]["content"]


def dashboard(core):
    return core.ok("sandbox.env.dashboard")["result"]


def test_forks_are_independent_and_stopped_environments_come_back(make_core):
    before = images()
    core = make_core(**SHELL)
    core.ok("fs.write", path="workspace-only", content="")
    core.ok("sandbox.env.create", name="a")
    core.refused("not_found", "sandbox.env.file_get", name="a", path="workspace-only")
    core.ok("sandbox.env.file_put", name="a", path="d/file", content="first")
    core.sh("echo outside > /etc/marker; ln -s /etc link", "a")
    core.refused("path_escape", "sandbox.env.file_get", name="a", path="link/marker")
    core.ok("sandbox.env.snapshot", name="a", snapshot="v1.0")

    core.ok("sandbox.env.fork", source="a", child="b")
    assert core.sh("cat /etc/marker d/file", "b") == "outside\nfirst"
    assert core.sh("hostname", "a") != core.sh("hostname", "b")
    core.ok("sandbox.env.file_put", name="a", path="d/file", content="in a")
    core.ok("sandbox.env.file_put", name="b", path="d/file", content="in b")

    saved = core.ok("sandbox.env.stop", name="a")["result"]["auto_snapshot"]
    assert saved == {"ok": True, "snapshot": "a@stop"}
    core.refused("environment_stopped", "sandbox.env.run", name="a", argv=["echo"])
    core.refused("environment_stopped", "sandbox.env.stop", name="a")
    assert content(core, "b", "d/file") == "in b"

    core.ok("sandbox.env.fork", source="a", child="from-stopped")
    assert core.ok("sandbox.env.create", name="a")["result"]["restored_from"] == "a@stop"
    core.ok("sandbox.env.create", name="c", snapshot="v1.0")
    found = [content(core, name, "d/file") for name in ("a", "from-stopped", "c")]
    assert found == ["in a", "in a", "first"]
    core.ok("sandbox.env.stop", name="a")

    core.core.close()
    assert images() == before
    assert [path.name for path in core.root.iterdir()] == ["workspace-only"]


def test_names_and_caps_hold_under_parallel_calls(make_core):
    core = make_core(max_environments=2, max_snapshots=1)
    with ThreadPoolExecutor(6) as threads:
        calls = threads.map(lambda n: core.core.call("sandbox.env.create", {"name": n}), "aabbcc")
        assert sum(reply["ok"] for reply in calls) == 2
    first, second = dashboard(core)["environments"]
    containers = support.leftovers()
    assert len(core.lines()) == 7

    core.refused("too_many_environments", "sandbox.env.fork", source=first, child="x")
    core.refused("already_exists", "sandbox.env.fork", source=first, child=second)
    core.refused("already_exists", "sandbox.env.create", name=first)
    core.refused("unknown_environment", "sandbox.env.fork", source="x", child="y")
    core.refused("unknown_snapshot", "sandbox.env.create", name="x", snapshot="absent")
    core.ok("sandbox.env.snapshot", name=first, snapshot="one")
    core.refused("already_exists", "sandbox.env.snapshot", name=second, snapshot="one")
    core.refused("too_many_snapshots", "sandbox.env.snapshot", name=first, snapshot="two")
    assert support.leftovers() == containers

    core.ok("sandbox.env.stop", name=first)
    assert len(containers - support.leftovers()) == 1
    core.ok("sandbox.env.create", name="x")


@pytest.mark.slow
def test_a_stop_waits_for_the_calls_in_flight(make_core):
    core = make_core(**SHELL)
    core.ok("sandbox.env.create", name="a")
    slow = {"name": "a", "argv": ["sh", "-c", "touch began; sleep 2; echo done > late"]}
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(core.core.call, "sandbox.env.run", slow)
        began = {"name": "a", "path": "began"}
        support.wait_until(lambda: core.core.call("sandbox.env.file_get", began)["ok"])
        assert core.core.call("sandbox.env.stop", {"name": "a"})["ok"]
        assert running.result()["ok"]

    core.ok("sandbox.env.create", name="a")
    assert content(core, "a", "late") == "done\n"


def test_detached_commands_outlive_their_call_within_caps(make_core):
    core = make_core(**SHELL, max_detached=2, max_output_bytes=1000)
    core.ok("sandbox.env.create", name="a")

    def detach(*argv):
        return core.ok("sandbox.env.run_detached", name="a", argv=argv)["result"]

    def exit_code(index):
        return dashboard(core)["environments"]["a"]["detached"][index]["returncode"]

    missing = detach("missing")
    assert support.wait_until(lambda: exit_code(0), interval=0.2) == 127
    assert "not found" in content(core, "a", missing["stderr_path"])

    script = "cat; echo ready; until [ -e go ]; do sleep 0.1; done; seq 50000 >&2; exit 7"
    waiter = detach("sh", "-c", script)
    support.wait_until(lambda: content(core, "a", waiter["stdout_path"]) == "ready\n")
    flood = detach("yes")
    core.refused("too_many_processes", "sandbox.env.run_detached", name="a", argv=["echo"])
    support.wait_until(lambda: content(core, "a", flood["stdout_path"]))
    assert len(content(core, "a", flood["stdout_path"])) <= 1000

    core.ok("sandbox.env.file_put", name="a", path="go", content="")
    assert support.wait_until(lambda: exit_code(1), interval=0.2) == 7
    assert content(core, "a", waiter["stderr_path"]).endswith("\n50000\n")
    detach("echo")
    core.ok("sandbox.env.stop", name="a")


def test_the_figures_are_measured(make_core):
    core = make_core(**SHELL, memory_mb=128)
    assert dashboard(core)["usage"]["containers"] == 0
    core.ok("sandbox.env.create", name="idle")
    core.ok("sandbox.env.create", name="busy")
    before = dashboard(core)["environments"]["busy"]["usage"]

    core.sh("head -c 30000000 /dev/zero > /dev/shm/ballast; md5sum /dev/shm/ballast", "busy")
    core.ok("sandbox.env.run_detached", name="busy", argv=["sleep", "600"])

    board = dashboard(core)
    idle, busy = (board["environments"][name]["usage"] for name in ("idle", "busy"))
    assert busy["memory_bytes"] > max(before["memory_bytes"], idle["memory_bytes"]) + 20e6
    assert busy["cpu_seconds"] > before["cpu_seconds"]
    assert busy["pids"] == before["pids"] + 1
    assert board["usage"]["memory_bytes"] == idle["memory_bytes"] + busy["memory_bytes"]
    resources = core.ok("sandbox.env.resources")["result"]
    assert resources["sandbox_provisioned_memory_mb"] == 256
    assert (resources["memory_limits_enforced"], busy["memory_limit_bytes"]) == (True, 2**27)


def test_without_a_cgroup_the_processes_are_added_up(make_core, monkeypatch):
    async def no_cgroup(box):
        return None

    monkeypatch.setattr("dash_sandboxes.tools._builtin.usage.cgroup_stats", no_cgroup)
    core = make_core(**SHELL)
    core.ok("sandbox.env.create", name="a")
    before = dashboard(core)["usage"]

    script = (
        "printf 'a) 1 (b' > /proc/$$/comm; held=$(yes | head -c 20000000); echo holding; "
        "sleep 600; echo ${#held}"
    )
    started = core.ok("sandbox.env.run_detached", name="a", argv=["sh", "-c", script])["result"]
    support.wait_until(lambda: content(core, "a", started["stdout_path"]))

    after = dashboard(core)
    assert after["environments"]["a"]["measured_by"] == "proc"
    assert 19e6 < after["usage"]["memory_bytes"] - before["memory_bytes"] < 100e6
    assert after["usage"]["cpu_seconds"] > before["cpu_seconds"]
    assert after["usage"]["pids"] > before["pids"]


def test_a_config_reaches_forks_and_its_limit_wins(make_core, busybox_image):
    config = PodmanConfig(image=busybox_image, user="agent", env={"COLOUR": "red"}, memory="64m")
    core = make_core(config, **SHELL)
    core.ok("sandbox.env.create", name="a")
    core.ok("sandbox.env.file_put", name="a", path="file", content="")
    core.ok("sandbox.env.fork", source="a", child="b")

    assert core.sh("echo $COLOUR $(whoami) $(stat -c %U file)", "b") == "red agent agent\n"
    assert core.ok("sandbox.env.resources")["result"]["sandbox_provisioned_memory_mb"] == 128


def test_a_working_directory_that_snapshots_would_miss_is_an_error(make_core, busybox_image):
    core = make_core(
        {
            "services": {
                "default": {
                    "image": busybox_image,
                    "tmpfs": ["/workspace"],
                    "command": ["sleep", "600"],
                }
            }
        }
    )

    with pytest.raises(ConfigError, match="snapshots"):
        core.core.call("sandbox.env.create", {"name": "a"})


def test_a_write_that_fills_the_disk_keeps_the_old_file(make_core, busybox_image):
    service = {"image": busybox_image, "command": ["sleep", "600"], "network_mode": "none"}
    service["tmpfs"] = ["/workspace/small:size=64k"]
    core = make_core({"services": {"default": service}}, **SHELL)
    core.ok("sandbox.env.create", name="a")
    core.ok("sandbox.env.file_put", name="a", path="small/file", content="old")

    for path in ("small/file", "small/new/file"):
        args = {"name": "a", "path": path, "content": "x" * 200_000}
        assert "No space" in core.refused("file_error", "sandbox.env.file_put", **args)["message"]

    assert core.sh("ls -A small; cat small/file", "a") == "file\nold"
