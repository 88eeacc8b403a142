"""Rootless Podman under a real systemd: with a login session, with none, and as one ends."""

import contextlib
import json
import os
import pwd
import subprocess
import sys
from pathlib import Path

import pytest

from tests import support
from tests.support import vm

pytestmark = pytest.mark.timeout(600)

SERVICE = {"image": support.BUSYBOX, "command": "sleep 1d", "init": True}
OFFLINE = SERVICE | {"network_mode": "none"}
LOOK_UP = "nslookup -type=a -timeout=2 -retry=1 default.dns.podman"
NO_LIMIT = "`mem_limit` is not enforced"


def alone(service, **fields):
    return {"services": {"default": service | fields}}


def session_variables(user):
    folder = f"/run/user/{pwd.getpwnam(user).pw_uid}"
    return [f"XDG_RUNTIME_DIR={folder}", f"DBUS_SESSION_BUS_ADDRESS=unix:path={folder}/bus"]


class Job:
    def __init__(self, process):
        self.process = process

    def send(self, request):
        print(json.dumps(request), file=self.process.stdin, flush=True)

    def answer(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, request):
        self.send(request)
        return self.answer()

    def end(self):
        self.process.stdin.close()
        self.process.wait()


@contextlib.contextmanager
def job(place=None, variables=()):
    argv = ["env", *variables, sys.executable, "-m", "tests.vm.session_job"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(vm.command_as(place, *argv) if place else argv, **pipes) as process:
        yield Job(process)


def doctor(place):
    done = vm.run_as(place, "dash-sandboxes", "doctor", "--json", check=False)
    return done.returncode, {check["name"]: check for check in json.loads(done.stdout)["checks"]}


def test_podman_has_no_complaint_about_its_store_after_we_built_an_image(tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {support.BUSYBOX}\nLABEL built=by-us\n")
    service = {"build": str(tmp_path), "command": "sleep 1d", "network_mode": "none"}
    with job() as running:
        assert "error" not in running.ask(alone(service))
    assert "graph driver" not in support.run("podman", "images").stderr


def test_doctor_passes_with_no_session_and_says_what_that_costs():
    code, found = doctor("batch")
    unwell = {name: each["status"] for name, each in found.items() if each["status"] != "ok"}
    for name in ("machine", "storage"):  # the virtual machine is small
        unwell.pop(name, None)
    assert unwell == {"cgroups": "warn", "login session": "warn", "memory limit": "skip"}
    assert code == 0


def test_jobs_with_no_session_resolve_names_and_know_whose_name_server_it_is():
    with job("batch", session_variables("batch")) as first, job("batch") as second:
        assert first.ask(alone(SERVICE)) == {"warnings": []}
        assert first.ask(LOOK_UP)["code"] == 0
        (warning,) = second.ask(alone(SERVICE))["warnings"]
        assert "Another job of yours" in warning
        assert second.ask(LOOK_UP)["code"] == 0
        first.end()
        lost = second.ask(LOOK_UP)
        assert (lost.get("error"), "lost its network" in str(lost)) == ("EngineError", True), lost


def test_a_limit_follows_the_users_manager_as_it_comes_and_goes():
    """The same process and the same cache see each state in turn."""
    limited, shown = alone(OFFLINE, mem_limit="64m"), "cat /sys/fs/cgroup/memory.max"
    manager = f"user@{pwd.getpwnam('batch').pw_uid}.service"
    with job("batch", ["DASH_SANDBOXES_STRICT=1"]) as before:
        assert NO_LIMIT in before.ask(limited)["message"]
    vm.as_root("loginctl", "enable-linger", "batch")
    try:
        vm.as_root("systemctl", "start", manager)
        with job("batch", ["DASH_SANDBOXES_STRICT=1"]) as lingering:
            assert lingering.ask(limited) == {"warnings": []}
            assert lingering.ask(shown)["out"] == str(64 * 2**20)
        vm.as_root("systemctl", "stop", manager)
        with job("batch") as after:
            (warning,) = after.ask(limited)["warnings"]
            assert NO_LIMIT in warning
            assert after.ask("true")["code"] == 0
    finally:
        vm.as_root("loginctl", "disable-linger", "batch")


def test_with_a_login_what_rootless_podman_cannot_do_is_named(tmp_path):
    (tmp_path / "key").touch(0o600)
    limits = {"mem_limit": "64m", "cpus": 0.5, "pids_limit": 50}
    mounted = alone(OFFLINE, user=str(os.getuid()), volumes=[f"{tmp_path}/key:/key:ro"], **limits)
    with job() as own:
        (warning,) = own.ask(mounted)["warnings"]
        assert f"cannot read {tmp_path}/key" in warning
        assert own.ask("cat /key")["code"] == 1
        assert "host port of 1024 or more" in own.ask(alone(SERVICE, ports=["80:80"]))["message"]


def test_a_logout_is_foreseen_and_fails_the_call_in_flight():
    user = vm.SPARE_USER
    foresee = (
        "import asyncio; from dash_sandboxes._engines.podman import account_checks, host;"
        "print(account_checks.session(asyncio.run(host.probe())), flush=True); input()"
    )
    login = vm.command_as(f"login:{user}", sys.executable, "-c", foresee)
    with subprocess.Popen(login, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as shell:
        assert "When you log out" in shell.stdout.readline()
        with job(f"batch:{user}", session_variables(user)) as inheritor:
            assert inheritor.ask(alone(OFFLINE)) == {"warnings": []}
            inheritor.send("exec sleep 98765")
            support.wait_until(lambda: "sleep\x0098765" in _command_lines(), interval=0.5)
            vm.as_root("loginctl", "terminate-user", user)
            answer = inheritor.answer()
    assert answer.get("error") == "EngineError", answer
    assert "enable-linger" in answer["message"]


def _command_lines():
    found = ""
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found += path.read_text(errors="replace")
    return found
