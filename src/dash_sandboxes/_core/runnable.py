"""Makes sure that the host can run an image's programs. Our guest runs whatever the image is."""

import contextlib
import os
import re
import struct
from errno import ENOEXEC
from typing import NamedTuple

from .._errors import CommandTimeoutError, ImageError, SandboxError
from .._model.engine import Container
from .._model.evidence import Machine
from .._model.linux import image_architecture
from .._model.session import Command, Session

_SHELL = "/bin/sh"
_SECONDS = 60.0
_LARGEST_SHELL = 32 << 20
_ELF_MACHINES = {3: "386", 21: "ppc64le", 22: "s390x", 40: "arm", 62: "amd64", 183: "arm64"}
_ELF_MACHINES |= {243: "riscv64", 258: "loong64"}
_KILLED_BY_BAD_INSTRUCTION = 128 + 4
# An image may have any program as its shell, so only these faults count.
_CANNOT_LOAD = re.compile(
    r"(error while loading shared libraries|Error relocating).*Permission denied"
    r"|CPU does not support|CPU ISA level is lower"
)
WRONG_FORMAT = re.compile(os.strerror(ENOEXEC), re.IGNORECASE)

_runnable: set[tuple[Machine, str]] = set()


class Obstacle(NamedTuple):
    problem: str
    remedy: str


async def obstacle(container: Container, session: Session) -> Obstacle | None:
    """Runs the image's shell, once for each image, unless a main process has shown enough."""
    key = container.machine, container.spec.image.id
    if key in _runnable or not container.spec.runs_nothing:
        return None
    try:
        done = await session.exec(Command([_SHELL, "-c", ":"], "/", timeout=_SECONDS))
    except (CommandTimeoutError, PermissionError):
        return None
    except ImageError:
        return mismatch(container, await _architecture_of_shell(session))
    said = (done.stderr + done.stdout).strip()
    if not done.success and WRONG_FORMAT.search(said):
        built_for = await _architecture_of_shell(session)
        # An agent may have spoilt the shell of a sandbox that was then saved.
        is_native = built_for in ("", image_architecture(container.machine.architecture))
        return None if is_native else mismatch(container, built_for)
    if done.returncode == _KILLED_BY_BAD_INSTRUCTION or _CANNOT_LOAD.search(said):
        return Obstacle(
            f"this host cannot run its image's {_SHELL}: {said or 'illegal instruction'}",
            "Under SELinux, label a store that you have moved, as `dash-sandboxes doctor` says. "
            "Otherwise use an image that is built for this processor.",
        )
    if not is_foreign(container):  # `Blame` needs to see one of its programs run
        _runnable.add(key)
    return None


def is_foreign(container: Container) -> bool:
    """By its image's label."""
    host = image_architecture(container.machine.architecture)
    return container.spec.image.architecture not in ("", host)


def mismatch(container: Container, architecture: str = "") -> Obstacle:
    """For an image whose program has the wrong format."""
    host = image_architecture(container.machine.architecture)
    image = architecture or container.spec.image.architecture
    built_for = image if image not in ("", host) else "another architecture"
    return Obstacle(
        f"its image is for {built_for}, and this host is {host} and has no emulator for that",
        f"Use an image for {host}, or have qemu-user-static installed on the host.",
    )


async def _architecture_of_shell(session: Session) -> str:
    """An image's label can be wrong, or missing."""
    with contextlib.suppress(OSError, SandboxError, struct.error):
        program = await session.read_file(_SHELL, user=None, limit=_LARGEST_SHELL)
        magic, order, machine = struct.unpack_from("4sxB12x2s", program)
        if magic == b"\x7fELF":
            return _ELF_MACHINES.get(int.from_bytes(machine, "big" if order == 2 else "little"), "")
    return ""
