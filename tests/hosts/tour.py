"""Run as a program on each host: what depends on the kind of Podman, without Inspect's cost."""

import os
import random

import psutil
import pytest

from dash_sandboxes import (
    Change,
    CommandTimeoutError,
    EngineError,
    SandboxLostError,
    SyncSandbox,
    UnknownUserError,
    UnsupportedError,
)
from tests import support


def monitors():
    return sum(p.info["name"] == "conmon" for p in psutil.process_iter(["name"]))


def calls(box):
    assert box.exec("echo $(id -un) $PWD").stdout == "root /workspace\n"
    assert box.exec(["id", "-u"], user="agent").stdout == "1000\n"
    with pytest.raises(UnknownUserError):
        box.exec("true", user="no-one")
    with pytest.raises(CommandTimeoutError):
        box.exec("sleep 600", timeout=0.2)
    before = monitors()
    for _ in range(200):
        box.exec(["true"])
    assert monitors() <= before, "a call must start nothing on the host"


def bytes_arrive_intact(box):
    # Podman takes these two for its detach keys.
    for data in (b"\x10", b"\x10\x11", random.Random(1).randbytes(50_000_000)):
        assert box.exec(["cat"], input=data, output_limit=len(data)).stdout_bytes == data
        box.write_file("file", data)
        assert box.read_file("file", text=False) == data


def records(box):
    """A remote Podman shows us nothing, and that must not pass for nothing having happened."""
    used = box.record().services["default"]
    assert used.image_digest.startswith("sha256:")
    if "CONTAINER_HOST" in os.environ:
        assert (used.cpu_seconds, used.disk_bytes, used.peak_memory_bytes) == (None, None, None)
        with pytest.raises(UnsupportedError, match="remote Podman"):
            box.changes()
    else:
        assert used.cpu_seconds > 0
        assert used.disk_bytes == pytest.approx(50_000_000, rel=0.1)
        assert box.changes() == [Change("/workspace/file", "added")]


def breaking(box):
    support.require_own_namespaces(box)
    with pytest.raises(SandboxLostError):
        box.exec("kill -KILL -1; sleep 60")
    assert box.exec("echo back").stdout == "back\n"
    support.run("podman", "kill", f"{box.id}-default")
    with pytest.raises(EngineError, match="killed on the host"):
        box.exec("sleep 60")


if __name__ == "__main__":
    with SyncSandbox(support.BUSYBOX) as sandbox:
        for stop in (calls, bytes_arrive_intact, records, breaking):
            stop(sandbox)
