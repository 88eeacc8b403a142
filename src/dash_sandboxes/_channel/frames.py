"""The wire format, with no I/O. Its twin is `_guest/guest.h`.

A frame is a header (payload size, stream, type) and a payload: bytes of data, or a fixed count of
numbers. Each stream is one call or one tunnelled connection, with a credit window each way.
"""

import enum
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._errors import ProtocolError

PROTOCOL_VERSION = 1
MAX_DATA = 128 << 10
MAX_REQUEST = 8 << 20
INPUT_WINDOW = 256 << 10
OUTPUT_WINDOW = 1 << 20
LAST_OUTPUT = 2 << 20  # what an ended call's two pipes can hold; it needs no credit
MAX_TUNNELS = 256
TUNNEL_BIT = 0x8000_0000  # set in the streams that are connections, and not calls
FORWARD_BIT = 0x4000_0000  # set as well in the connections that we open

HEADER = struct.Struct("<IIB")


class ToGuest(enum.IntEnum):
    START = 1  # see `request`
    INPUT = 2
    END_INPUT = 3
    GRANT = 4  # bytes of output that we have taken
    SIGNAL = 5  # signal
    STOP = 6  # milliseconds between TERM and KILL
    LISTEN = 7  # endpoint, port
    CLOSE = 8
    PING = 9
    TIME_LIMIT = 10  # milliseconds until a STOP of its own, and that STOP's number
    PAUSING = 11  # the calls' time limits are ours alone to keep
    RESIZE = 12  # rows, columns
    CONNECT = 13  # port


class ToHost(enum.IntEnum):
    HELLO = 1  # version, pid, uid, gid, start time of PID 1
    STARTED = 2  # pid
    STDOUT = 3
    STDERR = 4
    TAKEN = 5  # bytes of input
    EXITED = 6  # code, whether a STOP ended it
    FAILED = 7  # stage, errno
    STALE = 8
    ACCEPTED = 9  # endpoint
    END_OUTPUT = 10
    PONG = 11
    ROOM = 12  # under the root: free KiB, all KiB, free inodes, all inodes
    SIGNALLED = 13  # a signal that came from outside the sandbox
    REFUSED = 14  # a key of `REFUSALS`, in place of HELLO
    CONNECTED = 15


REFUSALS = {
    1: "no such user in /etc/passwd",
    2: "no such group in /etc/group",
    3: "its ids are not among those that /etc/subuid and /etc/subgid give this account",
}


class Stage(enum.IntEnum):
    FORK = 1
    CHDIR = 2
    EXEC = 3
    FILE = 4
    SOCKET = 5
    TERMINAL = 6


class Operation(enum.IntEnum):
    EXEC = 1
    READ = 2
    WRITE = 3
    STAT = 4
    LIST = 5
    MAKE_DIRS = 6
    REMOVE = 7
    RENAME = 8
    REAL_PATH = 9
    PACK = 10
    UNPACK = 11
    KILL = 12
    WRITTEN = 13
    TERMINAL = 14  # EXEC, on a terminal

    @property
    def is_command(self) -> bool:
        return self in (Operation.EXEC, Operation.TERMINAL)


_ANY, _PID = range(1 << 32), range(1, (1 << 22) + 1)
# The values that each number of a frame may have. Frames that are not here carry data.
NUMBERS: Mapping[ToHost, tuple[range, ...]] = {
    ToHost.HELLO: (range(PROTOCOL_VERSION, PROTOCOL_VERSION + 1), _PID, _ANY, _ANY, _ANY),
    ToHost.STARTED: (_PID,),
    ToHost.TAKEN: (range(1, INPUT_WINDOW + 1),),
    ToHost.EXITED: (range(256), range(2)),
    ToHost.FAILED: (range(min(Stage), max(Stage) + 1), range(1, 4096)),
    ToHost.STALE: (),
    ToHost.ACCEPTED: (_ANY,),
    ToHost.END_OUTPUT: (),
    ToHost.PONG: (),
    ToHost.ROOM: (_ANY,) * 4,
    ToHost.SIGNALLED: (range(1, 16),),
    ToHost.REFUSED: (range(1, len(REFUSALS) + 1),),
    ToHost.CONNECTED: (),
}
_TYPES = {kind.value: kind for kind in ToHost}
_LAYOUTS = [struct.Struct(f"<{count}I") for count in range(6)]


class Frame(NamedTuple):
    type: ToHost
    stream: int
    numbers: tuple[int, ...] = ()
    data: bytes | memoryview = b""


def is_forwarded(stream: int) -> bool:
    return stream >= TUNNEL_BIT | FORWARD_BIT


def encode(kind: int, stream: int, *numbers: int, data_size: int = 0) -> bytes:
    """All of a frame but its data."""
    packed = _LAYOUTS[len(numbers)].pack(*numbers)
    return HEADER.pack(len(packed) + data_size, stream, kind) + packed


def request(argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> bytes:
    """The strings of a START, which follow its operation, "even if stale", and the two counts."""
    strings = [cwd, *argv, *(f"{name}={value}" for name, value in env.items()), ""]
    joined = "\0".join(strings)
    if joined.count("\0") != len(strings) - 1:
        raise ValueError("embedded null byte")
    return joined.encode(errors="surrogateescape")


def escape(data: bytes) -> bytes:
    """Hide 0x10, which a Podman client holds back as the start of its detach keys."""
    return data.replace(b"\x7d", b"\x7d\x5d").replace(b"\x10", b"\x7d\x30")


class Decoder:
    """Turns the guest's bytes into checked frames.

    Output is not copied or gathered: it is passed on piece by piece, as views of what was fed.
    """

    def __init__(self) -> None:
        self._unfinished = b""  # the start of a header, or of a frame of numbers
        self._output = ToHost.STDOUT, 0
        self._output_left = 0

    def feed(self, data: bytes | memoryview) -> list[Frame]:
        view = memoryview(self._unfinished + data if self._unfinished else data)
        frames, at = [], 0
        while at < len(view):
            if self._output_left:
                piece = view[at : at + self._output_left]
                frames.append(Frame(*self._output, (), piece))
                self._output_left -= len(piece)
                at += len(piece)
                continue
            start = at + HEADER.size
            if len(view) < start:
                break
            size, stream, code = HEADER.unpack_from(view, at)
            kind = _TYPES.get(code)
            if kind is None:
                raise bad_frame(f"a frame of unknown type {code}")
            allowed = NUMBERS.get(kind)
            if not (0 < size <= MAX_DATA if allowed is None else size == 4 * len(allowed)):
                raise bad_frame(f"a {kind.name} frame of {size} bytes")
            if allowed is None:
                self._output, self._output_left, at = (kind, stream), size, start
                continue
            if len(view) < start + size:
                break
            numbers = _LAYOUTS[len(allowed)].unpack_from(view, start)
            if not all(map(range.__contains__, allowed, numbers)):
                raise bad_frame(f"a {kind.name} frame with the values {numbers}")
            frames.append(Frame(kind, stream, numbers))
            at = start + size
        self._unfinished = bytes(view[at:])
        return frames


def bad_frame(what: str) -> ProtocolError:
    return ProtocolError(
        f"The channel to the sandbox is broken: it carried {what}.",
        remedy="Check that nothing between here and the container, such as a wrapper around "
        "the engine or a login script, writes to standard output.",
    )
