"""Commands on a terminal, as a person at a keyboard would use them."""

import signal

import pytest

from dash_sandboxes import CommandTimeoutError, SandboxLostError, UnsupportedError
from tests.channel.helpers import SANITIZED_IN_CI, eventually, is_running, until_running

pytestmark = SANITIZED_IN_CI


async def answer(process, keys, prompt):
    await process.write(keys)
    return await process.stdout.readuntil(prompt, timeout=60)


async def shell(box):
    process = await box.spawn(["bash", "--norc"], env={"PS1": "ready> "}, tty=True)
    await process.stdout.readuntil("ready> ", timeout=60)
    return process


async def test_pythons_prompt(box):
    python = await box.spawn(["python3", "-q"], tty=True)
    await python.stdout.readuntil(">>> ", timeout=60)
    assert b"ZeroDivisionError" in await answer(python, "1 / 0\n", ">>> ")
    await answer(python, "print(2 ** 20); exec('while True: pass')\n", "1048576\r\n")
    assert b"KeyboardInterrupt" in await answer(python, "\x03", ">>> ")
    assert b"\r\n42\r\n" in await answer(python, "6 * 7\n", ">>> ")
    await python.close_stdin()
    assert await python.wait(60) == 0
    assert await python.stderr.read() == b""


async def test_pdb(box):
    await box.write_file("bug.py", "def half(n):\n    return n // 2\nprint('got', half(84))\n")
    pdb = await box.spawn(["python3", "-m", "pdb", "bug.py"], tty=True)
    await pdb.stdout.readuntil("(Pdb) ", timeout=60)
    assert b"Breakpoint 1" in await answer(pdb, "break half\n", "(Pdb) ")
    assert b"-> return n // 2" in await answer(pdb, "continue\n", "(Pdb) ")
    assert b"\r\n84\r\n" in await answer(pdb, "p n\n", "(Pdb) ")
    assert b"got 42" in await answer(pdb, "continue\n", "(Pdb) ")
    await pdb.write("quit\n")
    assert await pdb.wait(60) == 0


async def test_the_terminal_is_its_users_and_has_a_size_and_a_type(box):
    script = "stat -c %U $(tty); stty size; echo $TERM >&2; echo own >/dev/tty; ls /proc/$$/fd"
    process = await box.spawn(script, tty=True)
    shown = await process.stdout.read(timeout=60)
    assert shown == b"agent\r\n24 80\r\nxterm\r\nown\r\n0  1  2\r\n"
    chosen = await box.spawn("echo $TERM", env={"TERM": "dumb"}, tty=True)
    assert await chosen.stdout.read(timeout=60) == b"dumb\r\n"
    assert (await box.exec("test -t 0 || test -t 1")).returncode == 1


async def test_resizing_tells_the_program(box):
    script = "trap 'stty size; exit' WINCH; echo up; while :; do sleep .01; done"
    process = await box.spawn(script, tty=True)
    await process.stdout.readline(timeout=60)
    for bad in [(0, 80), (24, 65536), (24.5, 80), ("24", 80)]:
        with pytest.raises((TypeError, ValueError), match="whole number from 1 to 65535"):
            await process.resize(*bad)
    await process.resize(50, 132)
    assert await process.stdout.read(timeout=60) == b"50 132\r\n"
    await process.resize(10, 10)
    with pytest.raises(UnsupportedError, match="tty=True"):
        await (await box.spawn("true")).resize(24, 80)


async def test_ctrl_c_works_from_the_first_moment(box):
    for _ in range(10):
        process = await box.spawn(["sleep", "620"], tty=True)
        await process.write("\x03")
        assert await process.wait(60) == 128 + signal.SIGINT


async def test_job_control(box):
    bash = await shell(box)
    await bash.write("sleep 621\n")
    await until_running(box, "sleep 621")
    assert b"Stopped" in await answer(bash, "\x1a", "ready> ")
    await bash.write("fg\n")
    await eventually(box, "pgrep -r S -fx 'sleep 621'")
    await answer(bash, "\x03", "ready> ")
    await bash.write("exit\n")
    assert await bash.wait(60) == 128 + signal.SIGINT


async def test_kill_reaches_a_foreground_job_that_ignores_a_hang_up(box):
    bash = await shell(box)
    await bash.write("(trap '' HUP; exec sleep 622)\n")
    await until_running(box, "sleep 622")
    await bash.kill()
    assert await bash.wait(60) == 128 + signal.SIGKILL
    await until_running(box, "sleep 622", running=False)


@pytest.mark.parametrize("typed", ["", "line\n", "half a line"])
async def test_close_stdin_ends_the_input_of_one_reader(box, typed):
    process = await box.spawn('cat >typed; read more; echo "then $more"', tty=True)
    await process.write(typed)
    await process.close_stdin()
    await process.write("this\n")
    assert (await process.stdout.read(timeout=60)).endswith(b"then this\r\n")
    assert await box.read_file("typed") == typed
    await process.close_stdin()
    with pytest.raises(BrokenPipeError):
        await process.write("late")


async def test_a_raw_terminal_carries_every_byte_both_ways(box):
    data = bytes(range(256)) * 2000
    process = await box.spawn(f"stty raw -echo; echo up; head -c {len(data)}", tty=True)
    await process.stdout.readline(timeout=60)
    await process.write(data)
    assert await process.stdout.read(timeout=60) == data


async def test_output_goes_on_after_a_program_has_closed_its_terminal(box):
    process = await box.spawn("exec <&- >&- 2>&-; sleep .1; echo back >/dev/tty", tty=True)
    assert await process.stdout.read(timeout=60) == b"back\r\n"


async def test_a_missing_program_says_so_on_the_terminal(box):
    process = await box.spawn(["no-such-program"], tty=True)
    assert await process.wait(60) == 127
    assert b"no-such-program: command not found" in await process.stdout.read()


@pytest.mark.slow
async def test_what_the_terminal_held_for_a_slow_reader_arrives_after_the_exit(box):
    fill = (
        "import os, select\nos.set_blocking(1, False); sent = 0\n"
        "while select.select([], [1], [], 1)[1]: sent += os.write(1, b'x' * 1024)\n"
        "open('sent', 'w').write(str(sent))"
    )
    process = await box.spawn(["python3", "-c", fill], tty=True)
    assert await process.wait(120) == 0
    assert len(await process.stdout.read()) == int(await box.read_file("sent")) > 8 << 20


@pytest.mark.slow
async def test_a_job_that_ignores_the_hang_up_outlives_its_terminals_command(box):
    process = await box.spawn("trap '' HUP; sleep 623 & echo left", tty=True)
    assert await process.stdout.read(timeout=60) == b"left\r\n"
    assert await is_running(box, "sleep 623")


@pytest.mark.slow
async def test_a_killed_guest_is_no_end_of_output(box):
    process = await box.spawn("echo up; read _; kill -9 $PPID; exec sleep 624", tty=True)
    with pytest.raises(CommandTimeoutError):
        await process.stdout.readuntil("never", timeout=0.1)
    with pytest.raises(SandboxLostError):
        await answer(process, "\n", "never")
    assert await process.stdout.readline() == b"up\r\n"
    await until_running(box, "sleep 624", running=False)


@pytest.mark.slow
async def test_no_descriptor_is_left_in_the_guest(box):
    async def terminals():
        return len(await box.list_dir("/dev/pts"))

    before = await terminals()
    for command in (["true"], ["no-such-program"]) * 20:
        await (await box.spawn(command, tty=True)).wait(60)
    assert await terminals() <= before


@pytest.mark.slow
@pytest.mark.parametrize("wreck", ["true", "mkfifo /dev/ptmx", "touch /dev/ptmx"])
async def test_a_wrecked_ptmx(box, wreck):
    async def outcome():
        process = await box.spawn("echo fine", tty=True)
        return await process.wait(60), await process.stdout.read()

    try:
        assert (await box.exec(f"umask 0; rm /dev/ptmx && {wreck}", user="root")).success
        assert await outcome() == (0, b"fine\r\n")
        assert (await box.exec("chmod 0 /dev/pts/ptmx", user="root")).success
        code, said = await outcome()
        assert code == 126
        assert said.startswith(b"cannot open a terminal for /bin/sh: /dev/ptmx: ")
    finally:
        await box.exec("chmod 666 /dev/pts/ptmx; ln -sf pts/ptmx /dev/ptmx", user="root")
