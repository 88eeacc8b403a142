"""The client: what Podman's messages mean, and how its commands are run."""

import asyncio
import os
import pickle
import sys

import pytest

from dash_sandboxes._engines.podman.client import Cause, Failure, Podman, StoreAddress, commands
from dash_sandboxes._engines.podman.client.failures import (
    command_error,
    failure_or_raise,
    fault_of_stream,
)
from dash_sandboxes._errors import EngineError, UnknownUserError
from dash_sandboxes._runtime.loop import call
from dash_sandboxes._runtime.processes import Result
from dash_sandboxes._runtime.redact import hiding
from tests import support
from tests.podman.support import unique

MESSAGES = [
    (Cause.DATABASE_LOCKED, "beginning transaction: database is locked"),
    (Cause.NO_PAUSE_FOLDER, "open /tmp/a/libpod/tmp/pause.pid: no such file or directory"),
    (Cause.ALREADY_EXISTS, "volume with name a already exists: volume already exists"),
    (Cause.NO_CONTAINER, "inspecting object: no such container a"),
    (Cause.NO_CONTAINER, "container has already been removed"),
    (Cause.WRONG_STATE, '"exited" is not running, can\'t pause: container state improper'),
    (Cause.NO_IMAGE, "inspecting object: localhost/a: image not known"),
    (Cause.IMAGE_IN_USE, "image used by 1f: image is in use by a container"),
    (Cause.DAMAGED_IMAGE, "readlink /a/storage/overlay/l/H57L: no such file or directory"),
    (Cause.NO_SUBORDINATE_IDS, "potentially insufficient UIDs or GIDs available in user namespace"),
    (Cause.PORT_TAKEN, "cannot listen on the TCP port: listen tcp4 :80: address already in use"),
    (Cause.SUBNET_TAKEN, "subnet 10.1.0.0/24 is already used on the host or by another config"),
    (Cause.NO_WORKING_DIR, f'workdir "/a" does not exist on container {"1f" * 32}'),
    (Cause.NO_EXECUTABLE, 'exec: "a": executable file not found in $PATH'),
    (Cause.WRONG_ARCHITECTURE, "exec /bin/sh: exec format error"),
    (Cause.UNKNOWN_USER, "unable to find user a: no matching entries in passwd file"),
    (Cause.UNKNOWN_USER, "uids and gids must be in range 0-2147483647"),
    (Cause.UNKNOWN_USER, "crun: cannot setresgid to `70000`: Invalid argument"),
    (Cause.UNKNOWN_USER, "runc: cannot set uid to unmapped user in user namespace"),
    (Cause.UNKNOWN_DEVICE, "unresolvable CDI devices nvidia.com/gpu=2"),
    (Cause.ULIMIT_TOO_HIGH, "error setting rlimit type 6: operation not permitted"),
    (Cause.NO_SUCH_CPUS, "requested CPUs are not available - requested 9, available: 0-1"),
    (Cause.NO_SESSION_FOLDER, "creating events dirs: mkdir /run/user/1000: permission denied"),
    (Cause.PRIVILEGED_PORT, "rootlessport cannot expose privileged port 80, you can add"),
    (Cause.NO_KEYS_LEFT, "crun: create keyring `1f`: Disk quota exceeded: OCI runtime error"),
    (Cause.NO_KEYS_LEFT, "unable to create session key: disk quota exceeded"),
    (Cause.NO_TUN_DEVICE, 'slirp4netns failed: "open(\\"/dev/net/tun\\"): Permission denied'),
    (Cause.STALE_NAMES, "aardvark-dns failed to start: a\nCannot assign requested address"),
    (Cause.NO_LABELS, "lsetxattr /home/a/data: operation not supported"),
    # A broken store or a registry's refusal must not pass for one of those.
    (None, "open /var/lib/containers/storage/storage.lock: no such file or directory"),
    (None, "write /home/a/.local/share/containers/a: disk quota exceeded"),
    (None, "write /var/tmp/a: no space left on device"),
    (None, "reading manifest latest: requested access to the resource is denied"),
    (None, "received unexpected HTTP status: 429 Too Many Requests"),
]


@pytest.mark.parametrize(("cause", "message"), MESSAGES)
def test_a_message_has_its_cause_and_no_other(cause, message):
    assert Failure.of(Result(125, "", f"Error: {message}\n")).causes == {cause} - {None}


@pytest.mark.parametrize(
    "warning",
    [
        "ERRO[0000] cannot find UID/GID for user a: no subuid ranges found",
        "WARN[0000] Failed, retrying in 1s ... (1/3). Error: read tcp: connection reset by peer",
    ],
)
def test_a_warning_is_not_taken_for_why_a_pull_failed(warning):
    failure = Failure.of(Result(125, "", f"{warning}\nError: manifest unknown\n"))
    assert (failure.causes, failure.reason) == (set(), "manifest unknown")


def test_every_cause_has_a_message():
    assert {cause for cause, _ in MESSAGES} == {*Cause, None}


async def test_this_podman_uses_those_words(busybox_image):
    async def causes(work):
        with pytest.raises(EngineError) as raised:
            await call(work)
        return raised.value._failure.causes

    name, podman = unique(), Podman()
    assert await causes(podman.remove("image", [f"localhost/{name}"])) == {Cause.NO_IMAGE}
    assert await causes(podman.start(name)) == {Cause.NO_CONTAINER}
    assert await call(podman.inspect(name)) is None
    assert await call(podman.inspect_images([f"localhost/{name}"])) == []
    await call(podman.create("volume", name, []))
    assert await causes(podman.create("volume", name, [])) == {Cause.ALREADY_EXISTS}
    assert await call(podman.exists("volume", name))
    await call(podman.remove("volume", [name]))
    assert not await call(podman.exists("volume", name))


def test_an_error_drops_warnings_and_secrets_but_finds_its_cause_in_them():
    said = "WARN[0000] cgroups\nError: hunter2hunter2: image not known\n"
    with hiding([("KEY", "hunter2hunter2"), ("WORDS", "not known")]):
        error = command_error(["image", "inspect", "a"], Result(125, "", said))
    for each in (error, pickle.loads(pickle.dumps(error))):
        assert each.problem == "`podman image inspect` failed: ${KEY}: image ${WORDS}"
        assert type(each) is EngineError
        assert each._failure.causes == {Cause.NO_IMAGE}
        assert "hunter2" not in each._failure.output
    assert Failure.of(Result(125, "", "")).reason == "exit code 125"


@pytest.mark.parametrize(
    ("code", "said", "direct", "fault"),
    [
        (0, "", True, ""),
        (0, "", False, "podman ended"),
        (-9, "", False, "podman was ended by signal 9"),
        (137, "", False, ""),
        (1, "dash-sandboxes guest: bad frame", False, ""),
        (137, "Error: the service is gone", False, "the service is gone"),
        (2, "", False, "exit code 2"),
    ],
)
def test_a_stream_that_ends_is_the_hosts_fault_only_if_podman_failed(code, said, direct, fault):
    assert fault_of_stream(Result(code, "", said), None, direct=direct) == fault


def test_a_stream_for_an_unknown_user_names_the_user():
    with pytest.raises(UnknownUserError, match="as user 'a'"):
        fault_of_stream(Result(255, "", "Error: unable to find user a"), "a", direct=True)


def stand_in(script, folder):
    """A client whose podman is this shell script, run in `folder`."""
    argv = ["/bin/sh", "-c", f'cd "$0"; {script}', str(folder)]
    return Podman(StoreAddress(argv, os.environ))


async def test_only_what_is_safe_to_repeat_waits_out_a_locked_database(tmp_path):
    script = '[ -e "$1" ] || { touch "$1"; echo Error: database is locked >&2; exit 125; }; echo {}'
    podman = stand_in(script, tmp_path)
    assert await call(podman.info()) == {}
    with pytest.raises(EngineError, match="`podman start` failed: database is locked"):
        await call(podman.start("a"))


async def test_a_broken_podman_does_not_say_that_a_thing_is_missing(tmp_path):
    podman = stand_in("echo Error: no space left >&2; exit 125", tmp_path)
    for work in (podman.exists("volume", "a"), podman.inspect("a"), podman.inspect_images(["a"])):
        with pytest.raises(EngineError, match="no space left"):
            await call(work)
    with pytest.raises(EngineError, match="something other than JSON"):
        await call(stand_in("true", tmp_path).inspect("a"))


async def test_a_cancelled_command_is_allowed_to_finish(tmp_path):
    podman = stand_in("touch began; until [ -e go ]; do sleep 0.02; done; touch ended", tmp_path)

    async def cancel_midway():
        starting = asyncio.create_task(podman.start("a"))
        await asyncio.to_thread(support.wait_until, (tmp_path / "began").exists)
        starting.cancel()
        await asyncio.wait([starting], timeout=0.1)
        (tmp_path / "go").touch()
        await asyncio.wait([starting])
        return starting.cancelled()

    assert await call(cancel_midway())
    assert (tmp_path / "ended").exists()


async def test_a_podman_that_hangs_on_the_logs_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "_LOG_SECONDS", 0.1)
    with pytest.raises(EngineError, match=r"(?s)did not finish.*doctor") as raised:
        await call(stand_in("sleep 600", tmp_path).last_lines("a", may_be_huge=False))
    with pytest.raises(EngineError, match="did not finish"):
        failure_or_raise(raised.value)


def test_listing_sandboxes_starts_no_reaper(tmp_path, private_network):
    program = """
import asyncio
from dash_sandboxes._engines.podman import inventory
asyncio.run(inventory.sandboxes())
"""
    support.run(sys.executable, "-c", program, env={"XDG_STATE_HOME": tmp_path})
    assert list(tmp_path.iterdir()) == []
