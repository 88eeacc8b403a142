"""The worker. For each socket that it is sent on its standard input, it forks a helper.

A fork costs a millisecond, where a new Python costs half a second. And as each sample's gateway is
a process of its own, a sample that floods it holds up no other.
"""

import asyncio
import contextlib
import functools
import gc
import importlib
import os
import resource
import signal
import socket
import sys
import traceback
from typing import Any

# By the letter that comes with the socket. Each has `async def serve(stream, lifeline)`.
_HELPERS = {b"G": ".gateway", b"M": "..oci.monitor"}


def main() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that none is left a zombie
    sys.unraisablehook = lambda _: None  # a sandbox could fill the log through `ssl`
    requests = socket.socket(fileno=0)
    lifeline, held = os.pipe()
    with contextlib.suppress(ConnectionError):
        while (request := socket.recv_fds(requests, 1, 1))[1]:
            helper, (stream,) = _load(request[0]), request[1]
            try:
                if not os.fork():
                    os.close(held)
                    _become(helper, stream, lifeline)
            except OSError as error:  # only the sample that is starting is to fail
                print(f"Cannot start a helper: {error}", file=sys.stderr)
            os.close(stream)


@functools.cache
def _load(letter: bytes) -> Any:
    """Only when it is first needed: a gateway's libraries take most of that half second."""
    helper = importlib.import_module(_HELPERS[letter], __package__)
    gc.freeze()  # the helpers then share our memory for longer
    return helper


def _become(helper: Any, descriptor: int, lifeline: int) -> None:
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.set_inheritable(descriptor, False)
        asyncio.new_event_loop().run_until_complete(
            helper.serve(socket.socket(fileno=descriptor), lifeline)
        )
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
