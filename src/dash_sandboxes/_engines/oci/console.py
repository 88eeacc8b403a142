"""The standard streams of a container's first process, and the end of what it has printed."""

import asyncio
import contextlib
import os
import socket
from pathlib import Path

_KEPT = 16 << 10
_READ = 1 << 20
# It caps what a service that prints without end can cost all the others.
_PAUSE_SECONDS = 0.005


class Console:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._tail, self._is_cut = b"", False
        self._sources: set[int] = set()
        self._held = contextlib.ExitStack()

    def output(self, until: contextlib.ExitStack) -> int:
        """A pipe to write to, whose end is closed with `until`."""
        source, sink = os.pipe()
        until.callback(os.close, sink)
        self._follow(source)
        return sink

    def endless_input(self) -> int:
        ends = os.pipe()
        for end in ends:
            self._held.callback(os.close, end)
        return ends[0]

    def terminal(self, container: Path, until: contextlib.ExitStack) -> str:
        """The path of a socket to which the runtime is to send a terminal before `until` ends."""
        folder = os.open(container, os.O_PATH)
        until.callback(os.close, folder)
        path = f"/proc/{os.getpid()}/fd/{folder}/console"  # a socket's path must be short
        Path(path).unlink(missing_ok=True)
        listener = until.enter_context(socket.create_server(path, family=socket.AF_UNIX))
        listener.setblocking(False)
        until.callback(self._accept, listener)
        return path

    def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError), listener.accept()[0] as runtime:
            runtime.setblocking(False)
            for terminal in socket.recv_fds(runtime, 4096, 1)[1]:
                os.set_inheritable(terminal, False)
                self._follow(terminal)

    def _follow(self, source: int) -> None:
        os.set_blocking(source, False)
        self._sources.add(source)
        self._listen(source)

    def _listen(self, source: int) -> None:
        if source in self._sources:
            self._loop.add_reader(source, self._read, source)

    def _read(self, source: int) -> None:
        try:
            data = os.read(source, _READ)
        except BlockingIOError:
            return
        except OSError:  # how a terminal ends
            data = b""
        self._is_cut |= len(self._tail) + len(data) > _KEPT
        self._tail = (self._tail + data)[-_KEPT:]
        if not data:
            self._drop(source)
        elif self._loop.remove_reader(source):
            self._loop.call_later(_PAUSE_SECONDS, self._listen, source)

    def _drop(self, source: int) -> None:
        self._loop.remove_reader(source)
        self._sources.remove(source)
        os.close(source)

    def text(self) -> str:
        """Whole lines only, since what is left of a secret that was cut could not be hidden."""
        for source in list(self._sources):
            self._read(source)
        text = self._tail.decode(errors="replace")
        return (text.partition("\n")[2] if self._is_cut else text).strip()

    def close(self) -> None:
        self._held.close()
        for source in list(self._sources):
            self._drop(source)
