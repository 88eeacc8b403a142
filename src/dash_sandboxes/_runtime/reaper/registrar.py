"""This process's side: its tickets, and the pipe that the reaper waits on."""

import asyncio
import atexit
import contextlib
import itertools
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import IO, NamedTuple

from ..._errors import host_errors
from ..once import per_process
from ..spawning import socket_pair, spawn
from . import tickets
from .owner import new_run_id

# A shell does the waiting. It starts in a millisecond, holds no memory for hours, and is missed by
# `pkill python`. Python starts unless we say that nothing is left. The outer shell exits at once,
# so the reaper is no child of ours for anyone to wait for or to kill with our tree.
_SCRIPT = """
trap '' HUP INT TERM
exec 3<&0 4<&1 >/dev/null
if [ "$3" ]; then "$1" -m dash_sandboxes._core.reaping 3<&- 4<&- & fi
{ read -r line <&3 || exec "$1" -m dash_sandboxes._core.reaping "$2" <&4 3<&- 4<&-; } &
"""
_REMEDY = "If that folder is full or read-only, set {} to another."


class Ticket(NamedTuple):
    """One thing that the reaper will remove. Release it once that is gone, or is to be kept."""

    release: Callable[[], None]


class Registrar:
    def __init__(self) -> None:
        self.run_id = new_run_id()
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._numbers = itertools.count(1)
        self._open: dict[Path, str] = {}
        self._folder: Path | None = None
        self._pipe: socket.socket | None = None
        # The open tickets again, in a nameless file that the reaper holds: nobody can delete it.
        self._copy: IO[bytes] | None = None
        self._temp: tuple[Path, Ticket] | None = None
        atexit.register(self._tidy)

    def register(self, kind: str, fields: Mapping[str, object]) -> Ticket:
        with self._lock, host_errors("record what to clean up", _REMEDY.format("XDG_STATE_HOME")):
            self._folder = self._folder or tickets.folder_of(self.run_id)
            if not self._reaper_is_waiting():
                self._start_reaper(self._folder)
            path = self._folder / f"{next(self._numbers):09}.json"
            text = tickets.encode(kind, fields)
            deleted = {} if self._folder.exists() else self._open
            for each in (*deleted.items(), (path, text)):
                tickets.write(*each)
            self._open[path] = text
            self._update_copy()
        return Ticket(lambda: self._release(path))

    def _release(self, path: Path) -> None:
        if os.getpid() == self._pid:
            with self._lock, contextlib.suppress(OSError):
                if self._open.pop(path, None):
                    self._update_copy()
                    path.unlink()

    def _update_copy(self) -> None:
        """In one write, up to an empty line, so that it is whole whenever we are killed."""
        lines = "".join(f"{text}\n" for text in dict.fromkeys(self._open.values()))
        with contextlib.suppress(OSError):  # the folder has them too
            if self._copy:
                os.pwrite(self._copy.fileno(), f"{lines}\n".encode(), 0)

    def temp_dir(self) -> Path:
        with self._lock, host_errors("make a temporary folder", _REMEDY.format("TMPDIR")):
            # Cleaners of /tmp remove idle folders, and anyone could then take the name.
            if self._temp is None or not tickets.is_our_folder(self._temp[0]):
                if self._temp:
                    self._temp[1].release()
                path = Path(tempfile.gettempdir(), f"dash-sandboxes-{os.urandom(6).hex()}")
                ticket = self.register("path", {"path": str(path)})
                path.mkdir(mode=0o700)
                self._temp = path, ticket
            return self._temp[0]

    def _reaper_is_waiting(self) -> bool:
        if self._pipe is None:
            return False
        poll = select.poll()
        poll.register(self._pipe, select.POLLIN)
        return not poll.poll(0)  # it never writes, so any event is its end

    def _start_reaper(self, folder: Path) -> None:
        with host_errors("make a temporary file", _REMEDY.format("TMPDIR")):
            self._copy = self._copy or tempfile.TemporaryFile()  # noqa: SIM115 - ours until we end
        sweep = "sweep" if tickets.abandoned() else ""
        search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path if entry)
        if self._pipe:
            self._pipe.close()
        self._pipe, theirs = socket_pair()

        def settle(started: Future[subprocess.Popen[bytes]]) -> None:
            theirs.close()
            if not started.exception():
                started.result().wait()

        starting = spawn(
            ["/bin/sh", "-c", _SCRIPT, "dash-sandboxes-reaper", sys.executable, str(folder), sweep],
            stdin=theirs,
            stdout=self._copy,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=os.environ | {"PYTHONPATH": search_path},
        )
        starting.add_done_callback(settle)
        # A loop need not wait: whatever process makes the ticket's thing starts after this one.
        if not asyncio._get_running_loop():
            starting.result().wait()

    def _tidy(self) -> None:
        """After a clean run, leave nothing for the reaper, so that all is gone when we are."""
        if os.getpid() != self._pid or not (self._folder and self._pipe):
            return
        with self._lock, contextlib.suppress(OSError):
            if self._temp and len(self._open) == 1:
                shutil.rmtree(self._temp[0])
                self._temp[1].release()
            if not self._open:
                self._folder.rmdir()
                self._pipe.send(b"\n", getattr(socket, "MSG_NOSIGNAL", 0))
                self._pipe = None


current = per_process(Registrar)
current()  # now, so that its `atexit` hook runs after those that remove things
