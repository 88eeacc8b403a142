"""What an agent can do to a resident guest."""

import asyncio

import pytest

from dash_sandboxes import CommandTimeoutError, SandboxLostError
from tests import support
from tests.channel.helpers import container_name, eventually, guest_pid, is_running, until_running


async def test_new_groups_and_home_apply_at_once_and_calls_in_flight_finish(box):
    waiting = await box.spawn("read line; echo $line")
    await box.exec("groupadd fresh && usermod -aG fresh agent", user="root")
    await box.exec("sed -i s,/home/agent,/srv, /etc/passwd", user="root")
    assert (await box.exec("id -nG; echo $HOME")).stdout == "agent fresh\n/srv\n"
    await waiting.write("finished\n")
    assert (await waiting.stdout.read(), await waiting.wait()) == (b"finished\n", 0)


async def test_the_guest_ignores_every_signal_that_it_can(box):
    before = await guest_pid(box)
    numbers = " ".join(str(n) for n in range(1, 65) if n not in (9, 19))
    assert (await box.exec(f"for n in {numbers}; do kill -$n $PPID || exit; done")).success
    assert await guest_pid(box) == before


async def test_a_pattern_for_the_agents_own_program_spares_the_first_process(box):
    assert (await box.exec("xargs -0 </proc/1/cmdline")).stdout.split() == ["guest", "init"]
    await box.exec(["pkill", "-f", "dash|sandbox"], user="root")
    assert (await box.exec("sleep .2; echo alive")).stdout == "alive\n"


async def test_killing_a_server_by_name_misses_the_guest(box):
    for word in ("serve", "sandbox", "escape"):
        assert (await box.exec(["pkill", "-9", "-f", word])).returncode == 1


async def test_a_stopped_guest_resumes(box):
    assert (await box.exec("kill -STOP $PPID; echo on", timeout=60)).stdout == "on\n"


# With no pause, so that a stop comes between each wake-up and the guest's next step.
KEEP_STOPPING = "while :; do kill -STOP $PPID; done"


async def test_a_guest_that_is_stopped_over_and_over_still_keeps_a_deadline(box):
    pid = await guest_pid(box)
    with pytest.raises(CommandTimeoutError) as caught:
        await box.exec(KEEP_STOPPING, timeout=1.5)
    assert (caught.value.reason, await guest_pid(box)) == ("command", pid)

    # It is sent nothing meanwhile, so only its own timer can wake it.
    assert (await box.exec(f"kill -STOP {pid}", user="root")).success
    await eventually(box, f"grep 'State:.S' /proc/{pid}/status", user="root")


async def test_a_command_that_keeps_stopping_the_guest_can_be_cancelled(box):
    running = asyncio.create_task(box.exec(f"sleep 807 & sleep .2; >storm; {KEEP_STOPPING}"))
    await eventually(box, "test -e storm && sleep 1.5", user="root")
    running.cancel()
    await asyncio.wait([running])
    await eventually(box, ["pgrep", "-fx", "sleep 807"], succeeds=False, user="root")


async def test_a_killed_guest_fails_its_calls_once_and_its_successor_ends_them(box):
    await box.exec("setsid sleep 801 >&- 2>&- &")
    bystander = asyncio.create_task(box.exec("sleep 802 & sleep 803"))
    await until_running(box, "sleep 803")
    with pytest.raises(SandboxLostError, match="killed"):
        await box.exec("echo ran >>killer; kill -9 $PPID; sleep 804")
    with pytest.raises(SandboxLostError):
        await bystander
    assert await box.read_file("killer") == "ran\n"
    for number in (802, 803, 804):
        await until_running(box, f"sleep {number}", running=False)
    assert await is_running(box, "sleep 801")


async def test_a_guest_killed_between_calls_costs_no_call(box):
    old = await guest_pid(box)
    await box.exec(f"kill -9 {old}; while kill -0 {old}; do sleep .05; done; sleep 1", user="root")
    assert await guest_pid(box) != old


@pytest.mark.parametrize("user", [None, "root"])
async def test_a_command_cannot_reach_the_channel(box, variant, user):
    channel = f"/proc/{await guest_pid(box, user)}/fd/{0 if variant == 'stdio' else 3}"
    assert (await box.exec("readlink -v /proc/$$/fd/1", user=user)).stdout.startswith("pipe:")
    for attempt in (f"readlink -v {channel}", f"echo forged >{channel}", f"cat {channel}"):
        done = await box.exec(attempt, user=user, timeout=60)
        assert (done.success, done.stdout) == (False, "")
        assert "Permission denied" in done.stderr


async def test_what_is_written_to_the_first_process_reaches_the_log(box):
    assert (await box.exec("echo for the log >/proc/1/fd/1")).success
    support.wait_until(lambda: "for the log" in support.podman("logs", container_name(box)).stdout)


async def test_a_user_that_the_agent_deleted_is_the_sandboxs_fault(box):
    await box.exec(["useradd", "brief"], user="root")
    assert (await box.exec(["true"], user="brief")).success
    await box.exec("sed -i /^brief:/d /etc/passwd", user="root")
    with pytest.raises(SandboxLostError, match="gone from"):
        await box.exec(["true"], user="brief")


FORGER = """
import ctypes, os, resource, signal, sys
guest = int(sys.argv[1])
limit = resource.prlimit(guest, resource.RLIMIT_SIGPENDING)
resource.prlimit(guest, resource.RLIMIT_SIGPENDING, (0, limit[1]))
assert ctypes.CDLL(None).sigqueue(guest, signal.SIGTERM, 0) == 0
"""


async def test_a_signal_that_has_lost_its_sender_is_not_taken_for_the_hosts(box):
    assert (await box.exec(["python3", "-c", FORGER, str(await guest_pid(box))])).success
    with pytest.raises(SandboxLostError, match="killed"):  # for a guest with its limit as it was
        await box.exec("kill -9 $PPID; sleep 600")
