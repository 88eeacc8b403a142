"""A container's first process: what it is, how it ended, and the guest that our init starts."""

import socket
from pathlib import Path

from .._errors import host_errors
from .._guest import GUEST_PATH, KILLED_INSIDE
from .._model.engine import ContainerState, Stream
from .._model.images import Image
from .._model.plan import ContainerSpec
from .._runtime.paths import read_if_there
from .._runtime.spawning import socket_pair
from .cgroups import out_of_memory

KILLED = 137


def argv_of(spec: ContainerSpec[Image]) -> tuple[str, ...]:
    if not spec.argv:
        return (GUEST_PATH, "init")
    return (GUEST_PATH, "init", "--", *spec.argv) if spec.service.init else spec.argv


def is_our_init(spec: ContainerSpec[Image]) -> bool:
    """As PID 1."""
    return bool(spec.service.init or not spec.argv) and spec.has_own_pids


def pid_in(file: Path, container_id: str) -> int | None:
    """None once that process has begun to exit, or if we cannot see it."""
    pid = read_if_there(file).strip()
    is_its_own = pid.isdigit() and container_id in read_if_there(f"/proc/{pid}/mountinfo")
    return int(pid) if is_its_own else None


def exit_code(spec: ContainerSpec[Image], code: int) -> int:
    """As Docker would show it."""
    return KILLED if code == KILLED_INSIDE and is_our_init(spec) else code


def exited(spec: ContainerSpec[Image], code: int, *, is_out_of_memory: bool) -> ContainerState:
    return ContainerState(
        running=False,
        description=f"exited with code {code}",
        exit_code=code,
        exhausted=out_of_memory(spec.service.limits) if is_out_of_memory else None,
    )


def killed_on_host(code: int, shown_as: int) -> ContainerState:
    how = f"killed on the host, and exited with code {shown_as}"
    return ContainerState(running=False, description=how, exit_code=code, by_host=True)


def can_start_guest(spec: ContainerSpec[Image]) -> bool:
    """A task's own program might change the accounts, or kill a guest, before we have met it."""
    return is_our_init(spec) and spec.runs_nothing


class FirstGuest:
    """Our init starts a guest on the socket that it finds waiting in its descriptor 3.

    An engine's helpers may inherit that descriptor, and would hide the guest's end if it were the
    channel itself.
    """

    def __init__(self) -> None:
        ours, theirs = socket_pair()
        self._ours: socket.socket | None = ours
        with theirs:
            sender, self.carrier = socket_pair()
            with sender, host_errors("open a channel"):
                socket.send_fds(sender, [b"\0"], [theirs.fileno()])

    def take(self) -> Stream | None:
        """Only the first to ask gets it."""
        ours, self._ours = self._ours, None
        return Stream(socket=ours, finish=_nothing_said, direct=True) if ours else None

    def close(self) -> None:
        self.carrier.close()
        if stream := self.take():
            stream.socket.close()


async def _nothing_said() -> str:
    return ""
