"""A read is bounded by its limit, if it has one, and by the host's memory."""

import sys

import pytest

from dash_sandboxes import OutputLimitError, SyncSandbox
from tests import support


def test_a_limit_may_be_any_number(busybox_image):
    with SyncSandbox(busybox_image) as box:
        box.write_file("tiny", "text")
        for limit in (float("inf"), 1e16, 10**30, 4.5, 4):
            assert box.read_file("tiny", limit=limit) == "text"
        assert box.exec("cat tiny", output_limit=float("inf")).stdout == "text"
        with pytest.raises(OutputLimitError):
            box.read_file("tiny", limit=3.9)
        for limit in (-1, float("nan")):
            with pytest.raises(ValueError, match="number of bytes"):
                box.read_file("tiny", limit=limit)


WITH_LITTLE_MEMORY = """
import resource, sys, psutil, pytest
from dash_sandboxes import OutputLimitError, SyncSandbox

with SyncSandbox(sys.argv[1]) as box:
    box.exec("truncate -s 1000G huge; truncate -s 200M big")
    ceiling = psutil.Process().memory_info().vms + (600 << 20)
    resource.setrlimit(resource.RLIMIT_AS, (ceiling, ceiling))
    for options in ({}, {"text": False}, {"limit": 10**13}):
        with pytest.raises(OutputLimitError, match="(?s)free memory.*download"):
            box.read_file("huge", **options)
    print(len(box.read_file("big")) >> 20, box.exec("echo works").stdout, end="")
"""


def test_what_cannot_fit_is_refused_and_what_can_is_read(busybox_image):
    assert (
        support.run(sys.executable, "-c", WITH_LITTLE_MEMORY, busybox_image).stdout == "200 works\n"
    )
