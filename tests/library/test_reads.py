"""Reading a process's output in pieces, and with a timeout."""

import asyncio

import pytest

from dash_sandboxes import CommandTimeoutError
from dash_sandboxes._library import process as process_module


async def test_read_gives_up_to_n_bytes_as_soon_as_there_are_any(box):
    process = await box.spawn(["cat"])
    assert await process.stdout.read(0) == b""
    await process.write("abcde")
    assert [await process.stdout.read(n) for n in (2, 100)] == [b"ab", b"cde"]
    await process.close_stdin()
    assert await process.stdout.read(1) == b""


async def test_a_separator_may_be_text_or_bytes_and_come_in_pieces(box):
    process = await box.spawn(["cat"])
    reading = asyncio.create_task(process.stdout.readuntil("é> ", timeout=60))
    for byte in "aéé> b\0c".encode():
        await process.write(bytes([byte]))
        await asyncio.sleep(0.005)
    assert await reading == "aéé> ".encode()
    assert await process.stdout.readuntil(b"\0") == b"b\0"
    await process.close_stdin()
    with pytest.raises(EOFError, match=r"exited with 0 before it printed 'z'.*b'c'"):
        await process.stdout.readuntil("z")
    assert await process.stdout.read() == b"c"
    with pytest.raises(EOFError, match="Nothing lies unread"):
        await process.stdout.readuntil("z")


async def test_a_read_that_times_out_loses_nothing(box):
    process = await box.spawn("printf 'so far' >&2; exec cat >&2")
    errors = process.stderr
    assert await errors.read(1, timeout=60) == b"s"
    for read in (errors.read, errors.readline, lambda **it: errors.readuntil("!", **it)):
        with pytest.raises(CommandTimeoutError, match="o far") as caught:
            await read(timeout=0.01)
        assert (caught.value.stdout, caught.value.stderr) == ("", "o far")
    with pytest.raises(TimeoutError):
        await process.stdout.read(1, timeout=0)
    assert await errors.read(1, timeout=0) == b"o"
    await process.write("!")
    assert await errors.readuntil("!", timeout=float("inf")) == b" far!"
    await process.kill()


async def test_a_reader_that_waits_misses_nothing_when_another_takes_some(box):
    process = await box.spawn("printf 0123456789; exec cat")
    assert await process.stdout.read(1) == b"0"
    waiting = asyncio.create_task(process.stdout.readuntil("!", timeout=60))
    await asyncio.sleep(0)
    assert await process.stdout.read(8) == b"12345678"
    await process.write("!")
    assert await waiting == b"9!"
    await process.kill()


def test_bad_arguments_take_nothing(sync_box):
    output = sync_box.spawn("printf kept").stdout
    for attempt, kind, said in [
        (lambda: output.read(-2), ValueError, "n must be"),
        (lambda: output.read(1.5), TypeError, "n must be"),
        (lambda: output.read(timeout=-1), ValueError, "0 or more seconds"),
        (lambda: output.readline(timeout=float("nan")), ValueError, "0 or more seconds"),
        (lambda: output.readline(timeout="3"), TypeError, "0 or more seconds"),
        (lambda: output.readuntil(""), ValueError, "separator is empty"),
        (lambda: output.readuntil(10), TypeError, "str or bytes"),
    ]:
        with pytest.raises(kind, match=said):
            attempt()
    assert output.readuntil("pt", timeout=60) == b"kept"


def test_ctrl_c_just_as_a_blocking_read_ends_loses_nothing(sync_box, monkeypatch):
    def interrupted(work, call_sync=process_module.call_sync):
        call_sync(work)
        raise KeyboardInterrupt

    output = sync_box.spawn("seq 2").stdout
    with monkeypatch.context() as patch:
        patch.setattr(process_module, "call_sync", interrupted)
        with pytest.raises(KeyboardInterrupt):
            output.readline()
    assert output.read() == b"1\n2\n"
