"""Starting processes in a program that may fork at any moment, as `multiprocessing` does.

A forked child gets a copy of every descriptor. With the pipe on which `Popen` waits for its
program to start, it would hold that start up for as long as it lives. With a socket of ours, it
would hide from each end that the other has gone.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from .._errors import host_errors
from .._model.linux import shell_code
from .loop import Threads, forbid_blocking
from .once import per_process

# A fork waits for both. They are two so that the loop, which makes sockets, waits for no start.
_starting, _pairing = threading.RLock(), threading.RLock()
_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
_spawner = per_process(lambda: Threads(1, "dash-sandboxes-spawner", forbid_blocking))


def spawn(argv: Sequence[str], **options: Any) -> Future[subprocess.Popen[bytes]]:
    """In a session of its own. Processes start in the order in which they were asked for."""

    def start() -> subprocess.Popen[bytes]:
        with _starting:
            return subprocess.Popen(argv, bufsize=0, start_new_session=True, **options)

    return _spawner().submit(start)


def run_in_foreground(argv: Sequence[str]) -> int:
    """From the main thread: lend a program our terminal, and give its exit code as shells do."""
    # Ctrl-C is for the program. A handler, unlike ignoring it, is not passed on.
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        # If stdin was closed, descriptor 0 is by now something else of ours.
        stdin = None if sys.stdin else subprocess.DEVNULL
        with host_errors(f"run {argv[0]}"):
            code = subprocess.run(argv, stdin=stdin, check=False).returncode
    finally:
        signal.signal(signal.SIGINT, previous)
    return shell_code(code)


def socket_pair(kind: int = socket.SOCK_STREAM) -> tuple[socket.socket, socket.socket]:
    """Two ends that no forked child keeps."""
    remedy = "Raise `ulimit -n`, or run fewer sandboxes at once."
    with _pairing, host_errors("open a channel", remedy):
        pair = socket.socketpair(type=kind)
        _sockets.update(pair)
    return pair


def keep_from_children(owned: socket.socket) -> None:
    """A forked child closes its copy."""
    with _pairing:
        _sockets.add(owned)


def _close_sockets() -> None:
    for end in list(_sockets):
        end.close()


for _lock in (_pairing, _starting):  # a fork takes them in the opposite order
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
os.register_at_fork(after_in_child=_close_sockets)
