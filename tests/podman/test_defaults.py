"""A container has Docker's defaults, and nothing of the host's."""

import asyncio
import contextlib
import os
import re
import resource
import signal
import subprocess

import psutil
import pytest
import pytest_asyncio

from dash_sandboxes._errors import EngineError, SandboxLostError, UnknownUserError, UnsupportedError
from dash_sandboxes._guest import GUEST_DIR
from dash_sandboxes._runtime.loop import call
from tests.podman.support import (
    IS_REMOTE,
    inspected,
    local,
    one_service,
    podman_only,
    prepared,
    running,
    subcommands,
    use_stdio,
)

pytestmark = pytest.mark.asyncio(loop_scope="module")

DOCKER_CAPABILITIES = "00000000a80425fb"
# `env du` measures a local container's layer for its record.
AT_THE_END = ["rm"] if IS_REMOTE else ["env", "rm"]
VALUES = {
    "PLAIN": "a secret value",
    "EMPTY": "",
    "SPACED": "  both ends\t ",
    "QUOTED": "\"a\" 'b' $HOME `id` \\n # c, d=e",
    "LINES": "-----BEGIN KEY-----\nsecond secret line\r\n",
    "LONG": "x" * 100_000,
    "ACCENTS": "naïve ☃",
    "#odd.name-1": "kept",
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def box():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HTTPS_PROXY", "http://proxy.invalid:3128")
        project = one_service(environment=VALUES, user="agent", fallback_working_dir="/workspace")
        async with running(project) as sample:
            yield sample


async def test_the_environment_is_the_services_and_what_docker_adds(box):
    environment = await box.environment()
    assert environment.pop("HOSTNAME") == await box.out("hostname")
    assert environment.pop("HOME") == "/home/agent"
    assert environment.pop("PATH").endswith(":/bin")
    assert environment == VALUES


async def test_the_fallback_working_dir_belongs_to_the_user(box):
    assert await box.out("pwd; stat -c %U .") == "/workspace\nagent"


@local
async def test_root_has_dockers_capabilities_and_others_have_none(box):
    show = "awk '/CapEff|CapBnd|CapAmb/ {print $2}' /proc/self/status"
    none = "0" * 16
    assert (await box.out(show, user="root")).split() == [DOCKER_CAPABILITIES] * 2 + [none]
    assert (await box.out(show)).split() == [none, DOCKER_CAPABILITIES, none]
    await box.out("ping -c 1 127.0.0.1", user="root")  # a raw socket


@local
@podman_only
async def test_the_hosts_file_names_only_the_container(box):
    names = {
        name for line in (await box.out("cat /etc/hosts")).splitlines() for name in line.split()[1:]
    }
    ip6 = ("localhost", "loopback", "localnet", "mcastprefix", "allnodes", "allrouters")
    usual = {"localhost", *(f"ip6-{name}" for name in ip6)}
    assert names == {*usual, box.container.name, await box.out("hostname")}


async def test_offline_means_loopback_only(box):
    assert await box.out("ls /sys/class/net") == "lo"


async def test_any_user_may_listen_on_a_low_port(box):
    await box.out("httpd -p 80 -h /etc && wget -qO- 127.0.0.1/group")


async def test_shared_memory_is_64_mib(box):
    assert await box.out("df -k /dev/shm | awk 'NR > 1 {print $2}'") == "65536"


async def test_the_guest_cannot_be_changed(box):
    assert await box.fails(f"touch {GUEST_DIR}/other", user="root")


@local
async def test_open_files_are_as_many_as_the_host_allows(box):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    assert int(await box.out("ulimit -n")) >= min(hard, 1048576)


@pytest.mark.parametrize("user", ["nobody-here", "agent:no-group", "99999999999"])
async def test_an_unknown_user_is_named(box, user):
    with pytest.raises(UnknownUserError, match=re.escape(user)):
        await box.run("true", user=user)


@podman_only
async def test_access_costs_no_process(box, commands):
    access = await call(box.container.access("root"))
    assert access.shell[:8] == (
        "podman",
        "exec",
        "-it",
        "-w",
        "/workspace",
        "--user",
        "root",
        box.container.name,
    )
    assert (access.vscode, access.ports, commands()) == (False, (), [])


async def test_a_terminal_gets_a_term_and_a_command_gets_none(box):
    shell = (await call(box.container.access(None))).shell
    ours, theirs = os.openpty()
    with os.fdopen(ours, "r+b", buffering=0) as terminal, os.fdopen(theirs) as other_end:
        terminal.write(b'echo "$TERM" > /tmp/term; exit\n')
        subprocess.run(shell, stdin=other_end, stdout=other_end, timeout=120, check=True)
    assert await box.out("cat /tmp/term; echo ${TERM-none}") == "xterm\nnone"


@podman_only
@pytest.mark.parametrize(
    ("values", "processes"),
    [({"PLAIN": VALUES["PLAIN"]}, ["run"]), (VALUES, ["run", "exec"])],
    ids=["plain", "odd"],
)
async def test_an_idle_sample_takes_few_processes_and_shows_no_values(commands, values, processes):
    project = one_service(environment=values, fallback_working_dir="/workspace")
    await prepared(project)
    before = len(commands())
    async with running(project) as sample:
        assert await sample.out("pwd") == "/workspace"
        created_by = " ".join(inspected(sample.container.name)["Config"]["CreateCommand"])
    if IS_REMOTE:  # no socket can be handed to a server's container
        processes = ["run", "exec"]
    assert subcommands(commands()[before:]) == processes + AT_THE_END
    assert ("--env=LINES" in created_by) == ("LINES" in values)
    assert "secret" not in created_by + "".join(commands())


@podman_only
async def test_a_working_dir_that_a_command_lacks_costs_two_more_processes(commands):
    project = one_service(command=("sleep", "1d"), working_dir="/new/dir")
    await prepared(project)
    before = len(commands())
    async with running(project) as sample:
        assert await sample.out("pwd") == "/new/dir"
        assert sample.container.id == inspected(sample.container.name)["Id"]
    asks_for_id = ["container"] if IS_REMOTE else []
    processes = ["run", "cp", "start", "exec", *asks_for_id, *AT_THE_END]
    assert subcommands(commands()[before:]) == processes


async def test_a_numeric_user_gets_no_passwd_entry():
    async with running(one_service(user="4321:4321")) as sample:
        assert await sample.out("id -u; id -g") == "4321\n4321"
        assert await sample.fails("grep 4321 /etc/passwd /etc/group")


@podman_only
async def test_a_value_that_would_steer_podman_is_refused():
    with pytest.raises(UnsupportedError, match="LD_PRELOAD") as raised:
        await prepared(one_service(environment={"LD_PRELOAD": "/some/library.so\n"}))
    assert "library.so" not in str(raised.value)


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGABRT"])
@podman_only
async def test_a_client_that_is_killed_on_the_host_is_the_hosts_failure(monkeypatch, name):
    use_stdio(monkeypatch)
    async with running(one_service()) as sample:
        call = asyncio.create_task(sample.run("touch /began; sleep 1d"))
        await sample.out("until [ -e /began ]; do sleep 0.05; done")
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.NoSuchProcess):  # the client of the last call may go
                if sample.container.name in child.cmdline():
                    os.killpg(child.pid, signal.Signals[name])
        with pytest.raises(EngineError, match="Lost the connection"):
            await call


@podman_only
async def test_a_guest_that_is_killed_behind_a_client_is_the_sandboxs_failure(monkeypatch):
    use_stdio(monkeypatch)
    async with running(one_service()) as sample:
        with pytest.raises(SandboxLostError, match="was killed"):
            await sample.run("test -e /run/.containerenv && kill -9 $PPID; sleep 20")
        assert await sample.out("echo again") == "again"


@podman_only
async def test_stdio_carries_every_byte(monkeypatch, commands):
    use_stdio(monkeypatch)
    async with running(one_service()) as sample:
        for data in (b"\x10", b"\x10\x11", bytes(range(256)) * 4096):
            await sample.box.write_file("/tmp/data", data)
            assert await sample.box.read_file("/tmp/data", text=False) == data
        with pytest.raises(UnknownUserError):
            await sample.run("true", user="nobody-here")
    assert not any("--preserve-fds" in line for line in commands())
