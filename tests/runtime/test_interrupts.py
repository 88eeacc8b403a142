"""One Ctrl-C lets clean-up finish. A second ends the program, however much is left to wait for."""

import signal
import subprocess
import sys
import textwrap

import pytest

from dash_sandboxes._runtime import interrupts

pytestmark = pytest.mark.timeout(120)

# A removal ends once the test has made a file.
THINGS = """
import asyncio, contextlib, os, sys, time
import anyio
from dash_sandboxes._runtime import loop
loop._CLEANUP_WAIT = 600
def say(word):
    os.write(1, f"{word}\\n".encode())
async def remove():
    await asyncio.sleep(0.1)
    say("removing")
    while not os.path.exists("may-end"):
        await asyncio.sleep(0.01)
    say("removed")
class Thing:
    def __enter__(self): pass
    def __exit__(self, *_): loop.clean_up_sync(remove)
    async def __aenter__(self): pass
    async def __aexit__(self, *_): await loop.clean_up(remove())
async def inner():
    async with Thing():
        say("working")
        await anyio.sleep(600)
async def nested():
    async with Thing():
        await inner()
async def in_a_group():
    async with Thing(), anyio.create_task_group() as group:
        group.start_soon(inner)
def blocking():
    with Thing(), Thing():
        say("working")
        time.sleep(600)
"""
PROGRAMS = [
    "blocking()",
    "asyncio.run(nested())",
    "asyncio.run(in_a_group())",
    "anyio.run(nested, backend='trio')",
    "anyio.run(in_a_group, backend='trio')",
]


@pytest.fixture
def start(tmp_path):
    started = []

    def start(program):
        argv = [sys.executable, "-c", THINGS + textwrap.dedent(program)]
        started.append(subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, cwd=tmp_path))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def press_at(process, *lines):
    for line in lines:
        assert process.stdout.readline() == f"{line}\n"
        process.send_signal(signal.SIGINT)


@pytest.mark.parametrize("program", PROGRAMS)
def test_one_press_waits_for_every_removal(start, tmp_path, program):
    process = start(program)
    press_at(process, "working")
    assert process.stdout.readline() == "removing\n"
    (tmp_path / "may-end").touch()
    assert process.stdout.read().split() == ["removed", "removing", "removed"]
    assert process.wait() != 0


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_second_press_waits_for_none(start, program):
    process = start(program)
    press_at(process, "working", "removing")
    assert process.wait(60) != 0


def test_a_program_that_goes_on_after_two_presses_waits_for_its_removals_again(start, tmp_path):
    process = start("""
        with contextlib.suppress(KeyboardInterrupt):
            blocking()
        async def late():
            await asyncio.sleep(0.1)
            say("waited")
        loop.clean_up_sync(late)
        say("went on")
    """)
    press_at(process, "working", "removing")
    said = [line for line in process.stdout.read().splitlines() if line != "removing"]
    assert said == ["waited", "went on"]


def test_the_programs_own_handler_gets_every_press_and_is_put_back():
    seen = []

    def handler(*_):
        seen.append(interrupts.is_impatient())

    original = signal.signal(signal.SIGINT, handler)
    try:
        with interrupts.watching(5), interrupts.watching(2):
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)
        assert (seen, interrupts.is_impatient()) == ([False, True], False)
        assert signal.getsignal(signal.SIGINT) is handler

        signal.signal(signal.SIGINT, signal.SIG_IGN)
        with interrupts.watching_clean_up():
            assert signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGINT, original)
