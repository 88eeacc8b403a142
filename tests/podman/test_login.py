"""Accounts with no login session, or with what is left of one. tests/vm has a real systemd."""

import os
import shutil
import socket
import sys

import pytest

from dash_sandboxes._engines.podman import network_helpers
from dash_sandboxes._engines.podman.client import login
from tests import support
from tests.hosts.hosts import open_host

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can stage it")

LOOKUP = """
from dash_sandboxes import SyncSandbox
service = {"image": "%s", "command": "sleep 1d", "init": True}
with SyncSandbox({"services": {"default": service, "other": service}}) as box:
    print(box.exec("ping -c 1 -W 5 other", timeout=30).returncode)
"""


@as_root
@pytest.mark.parametrize("kind", ["rootful-4", pytest.param("rootful-5", marks=pytest.mark.slow)])
def test_names_resolve_when_systemd_runs_but_no_manager_answers(kind, busybox_image):
    """Netavark 1.4 would start without names, and 1.17 would not start."""
    # In namespaces of its own, so that it has a name server of its own to start.
    apart = (
        "mkdir -p /run/containers /run/systemd && mount -t tmpfs tmpfs /run/containers && "
        "mount -t tmpfs tmpfs /run/systemd && mkdir /run/systemd/system && "
        'ip link set lo up && exec "$@"'
    )
    with open_host(kind, busybox_image) as host:
        refusing = host.folder / "bin/systemd-run"
        refusing.write_text(f"#!/bin/sh\ntouch {host.folder}/asked\nexit 1\n")
        refusing.chmod(0o755)
        program = (sys.executable, "-c", LOOKUP % busybox_image)
        done = host.run("unshare", "--mount", "--net", "sh", "-c", apart, "sh", *program)
        assert (done.stdout, (host.folder / "asked").exists()) == ("0\n", True)


OFFLINE = """
import subprocess, sys
from dash_sandboxes import SyncSandbox
secret = {"image": "%s", "command": "sleep 1d", "network_mode": "none", "configs": ["a"]}
with SyncSandbox({"services": {"default": secret}, "configs": {"a": {"content": "ran"}}}) as box:
    subprocess.run([sys.executable, "-m", "dash_sandboxes._cli", "shell"], input=b"cat /a; echo")
"""


@as_root
@pytest.mark.parametrize(
    ("kind", "folder"),
    [
        ("rootless-4", "/run/user/61000"),
        pytest.param("rootless-4", "/usr", marks=pytest.mark.slow),
        pytest.param("rootless-5", "/run/user/61000", marks=pytest.mark.slow),
        pytest.param("rootless-5", "", marks=pytest.mark.slow),
    ],
)
def test_a_runtime_folder_that_is_gone_or_someone_elses(kind, folder, busybox_image):
    with open_host(kind, busybox_image) as host:
        env = {"XDG_RUNTIME_DIR": folder, "TMPDIR": host.folder / "client"}
        assert host.run(sys.executable, "-c", OFFLINE % busybox_image, env=env).stdout == "ran\n"
        assert host.leftovers() == set()


@as_root
def test_a_store_that_needs_a_session_which_has_ended(unprivileged):
    folder = f"/run/user/{unprivileged.uid}"
    env = {"HOME": unprivileged.mkdtemp(), "XDG_RUNTIME_DIR": folder}
    support.run("install", "-d", "-o", unprivileged.uid, "-m", "700", folder)
    try:
        unprivileged.run("podman", "images", env=env)
    finally:
        shutil.rmtree(folder)
    done = unprivileged.run(sys.executable, "-c", OFFLINE % "a", env=env, check=False)
    assert "EngineError" in done.stderr
    assert "first used in a login session" in done.stderr


@pytest.fixture
def account(tmp_path_factory, monkeypatch):
    """An ordinary account on a host with systemd, whose folders are all below the one given."""
    folder = tmp_path_factory.mktemp("a")
    uid = os.geteuid() or 61000
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    monkeypatch.setattr(login, "runs_systemd", lambda: True)
    monkeypatch.setattr(login, "session_folder", lambda: str(folder / "session"))
    monkeypatch.setattr(login, "_stand_ins", {})

    def make(name):
        (folder / name).mkdir(mode=0o700)
        os.chown(folder / name, uid, -1)
        return folder / name

    return folder, make


def listening(path):
    server = socket.socket(socket.AF_UNIX)
    server.bind(str(path))
    server.listen()
    return server


def test_only_a_bus_that_a_manager_answers_on_is_passed_to_podman(account):
    folder, make = account
    session = make("session")
    usual = f"unix:path={session}/bus"

    def bus(given=None):
        return login.mended({login.BUS: given} if given else {})[login.BUS]

    with listening(session / "bus"), listening(folder / "dbus-x"):
        assert bus(f"{usual},guid=1") == f"{usual},guid=1"
        stale = ("unix:path=/gone/bus", "unix:abstract=/tmp/a", f"unix:path={folder}/dbus-x", None)
        assert set(map(bus, stale)) == {usual}
    assert (session / "bus").exists()
    assert bus() == bus(usual) == login.NO_BUS


def test_a_login_does_not_move_the_runtime_folder_of_a_running_job(account):
    folder, make = account
    env = {login.FOLDER: str(folder / "session"), "TMPDIR": str(folder)}
    assert login.FOLDER not in login.mended(env)
    podmans_own = make(f"storage-run-{os.geteuid()}")
    assert login.mended(env)[login.FOLDER] == str(podmans_own)
    make("session")
    assert login.mended(env)[login.FOLDER] == str(podmans_own)


JOB = "0::/system.slice/slurmstepd.scope/job_%d/step_0/user/task_0\n"
OLD_JOB = "7:freezer:/slurm/uid_1000/job_%d/step_0\n1:name=systemd:/system.slice/slurmd.service\n"
MANAGED = "0::/user.slice/user-1000.slice/user@1000.service/user.slice/rootless-netns-1f.scope\n"


@pytest.mark.parametrize(
    ("theirs", "ours", "dies"),
    [
        (JOB % 1, JOB % 2, True),
        (OLD_JOB % 1, OLD_JOB % 2, True),
        (JOB % 1, JOB % 1, False),
        (MANAGED, JOB % 2, False),
        ("0::/\n", JOB % 2, False),
        ("", JOB % 2, False),
    ],
)
def test_network_helpers_that_another_job_will_take_with_it(theirs, ours, dies):
    assert network_helpers.dies_with_another_job(theirs, ours) is dies


KEYS = """
import pathlib
from dash_sandboxes import SyncSandbox
service = {"image": "%s", "command": "sleep 1d", "init": True, "network_mode": "none"}
for options in ([], ["seccomp=unconfined"]):
    with SyncSandbox({"services": {"default": service | {"security_opt": options}}}) as box:
        name = box._async._running.services["default"].container.id  # and its keyring's
        print(pathlib.Path("/proc/keys").read_text().count(name))
"""


@as_root
def test_a_rootless_container_takes_a_key_only_if_it_could_use_the_users(unprivileged):
    program = KEYS % unprivileged.load(support.BUSYBOX)
    assert unprivileged.run(sys.executable, "-c", program).stdout.split() == ["0", "1"]
