"""Output that the host has no room for. The hogs run in a process with a limit of its own."""

import sys

import pytest

from dash_sandboxes import EngineError, Sandbox
from dash_sandboxes._channel import output
from tests import support

MIB = 1 << 20
PRELUDE = """
import resource, sys, psutil, pytest
from dash_sandboxes import EngineError, OutputLimitError, SyncSandbox

MIB = 1 << 20
with SyncSandbox(sys.argv[1]) as box:
    box.exec("true")
    unlimited = resource.getrlimit(resource.RLIMIT_AS)
    limit = psutil.Process().memory_info().vms + int(sys.argv[2])
    resource.setrlimit(resource.RLIMIT_AS, (limit, unlimited[1]))
    with pytest.raises(MemoryError):
        bytes(int(sys.argv[2]) + 64 * MIB)
    bystander = box.spawn("read line; echo $line")
"""
EPILOGUE = """
    bystander.write("still here\\n")
    assert bystander.stdout.readline() == b"still here\\n"
    assert box.exec("echo next").stdout == "next\\n"
    resource.setrlimit(resource.RLIMIT_AS, unlimited)  # Podman, which removes it, inherits this
"""


def run_with_room(image, room, program):
    support.run(sys.executable, "-c", PRELUDE + program + EPILOGUE, image, room)


@pytest.mark.parametrize("method", ["readline", "read"])
def test_a_read_that_cannot_fit_fails_and_loses_nothing(busybox_image, method):
    program = f"""
    process = box.spawn("printf a; head -c {500 * MIB} /dev/zero; printf z")
    for _ in range(2):
        with pytest.raises(OutputLimitError, match="no memory") as caught:
            process.stdout.{method}()
    assert "iterate" in caught.value.remedy
    pieces = [(len(piece), piece.strip(bytes(1))) for piece in process.stdout]
    assert sum(size for size, _ in pieces) == {500 * MIB + 2}
    assert b"".join(marks for _, marks in pieces) == b"az"
    assert process.wait() == 0
    """
    run_with_room(busybox_image, 480 * MIB, program)


def test_a_line_of_a_third_of_the_free_memory_is_read(busybox_image):
    program = f"""
    process = box.spawn("head -c {160 * MIB} /dev/zero; echo")
    assert len(process.stdout.readline()) == {160 * MIB + 1}
    """
    run_with_room(busybox_image, 480 * MIB, program)


def test_a_call_that_the_host_runs_out_of_memory_for_fails_alone(busybox_image):
    program = """
    with pytest.raises(EngineError, match="ran out of memory"):
        box.exec(["cat", "/dev/zero"], output_limit=1 << 40)
    assert box.exec("ps -o args | grep -c [/]dev/zero").stdout == "0\\n"
    """
    run_with_room(busybox_image, 200 * MIB, program)


async def test_output_that_was_not_kept_never_passes_for_all_of_it(busybox_image, monkeypatch):
    def no_room(*_):
        raise MemoryError

    async with Sandbox(busybox_image) as box:
        monkeypatch.setattr(output.Pipe, "__call__", no_room)
        process = await box.spawn("read _; echo lost")
        await process.close_stdin()
        with pytest.raises(EngineError, match="ran out of memory"):
            await process.stdout.read()
