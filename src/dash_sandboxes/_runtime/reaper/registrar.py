"""This process's side: its tickets, and the pipe that the reaper waits on."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import os
import select
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..._errors import EngineError
from . import tickets
from .owner import new_run_id

# A shell does the waiting. It starts in a millisecond, holds no memory for hours, and is missed by
# `pkill python`. Python starts only if there is something to remove. The outer shell exits at
# once, so the reaper is no child of ours for anyone to wait for or to kill with our tree.
_SCRIPT = """
trap '' HUP INT TERM
exec 3<&0
if [ "$3" ]; then "$1" -m dash_sandboxes._core.reaping 3<&- & fi
{ read -r line <&3; [ -d "$2" ] && exec "$1" -m dash_sandboxes._core.reaping "$2" 3<&-; } &
"""


class Ticket:
    """One thing that the reaper will remove."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._pid = os.getpid()

    def release(self) -> None:
        """It is gone, or is to be kept. Repeatable."""
        if os.getpid() == self._pid:
            with contextlib.suppress(OSError):
                self._path.unlink()


class Run:
    def __init__(self) -> None:
        self.id = new_run_id()
        self._lock = threading.RLock()
        self._numbers = itertools.count(1)
        self._ledger: Path | None = None
        self._pipe: int | None = None
        self._temp: tuple[Path, Ticket] | None = None

    def register(self, kind: str, fields: Mapping[str, object]) -> Ticket:
        with self._lock, _as_engine_error("record what to clean up", "XDG_STATE_HOME"):
            self._ledger = self._ledger or tickets.folder_of(self.id)
            if not self._reaper_is_waiting():
                self._start_reaper(self._ledger)
            path = self._ledger / f"{next(self._numbers):09}.json"
            tickets.write(path, kind, fields)
            return Ticket(path)

    def temp_dir(self) -> Path:
        with self._lock, _as_engine_error("make a temporary folder", "TMPDIR"):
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
        poll.register(self._pipe, select.POLLOUT)
        return not any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0))

    def _start_reaper(self, folder: Path) -> None:
        self.drop_pipe()
        sweep = "sweep" if tickets.abandoned() else ""
        search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path if entry)
        theirs, self._pipe = os.pipe()
        try:
            subprocess.run(
                ["/bin/sh", "-c", _SCRIPT, "dash-sandboxes-reaper", sys.executable, folder, sweep],
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=os.environ | {"PYTHONPATH": search_path},
                start_new_session=True,
                check=False,
            )
        finally:
            os.close(theirs)

    def drop_pipe(self) -> None:
        if self._pipe is not None:
            pipe, self._pipe = self._pipe, None
            os.close(pipe)

    def tidy(self) -> None:
        """After a clean run, leave nothing for the reaper, so that all is gone when we are."""
        with self._lock, contextlib.suppress(OSError):
            if self._ledger is None:
                return
            if self._temp and len(list(self._ledger.iterdir())) == 1:
                shutil.rmtree(self._temp[0])
                self._temp[1].release()
            self._ledger.rmdir()


@contextlib.contextmanager
def _as_engine_error(aim: str, variable: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EngineError(
            f"Cannot {aim}: {error}.",
            remedy=f"If that folder is full or read-only, set {variable} to another.",
        ) from error


_run = Run()


def current() -> Run:
    return _run


def _start_afresh() -> None:
    """A forked child that held the pipe would keep the reaper waiting after its parent's death."""
    global _run
    _run.drop_pipe()
    _run = Run()


os.register_at_fork(after_in_child=_start_afresh)
atexit.register(lambda: _run.tidy())
