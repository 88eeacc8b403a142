"""The worker. For each socket that it is sent on its standard input, it forks a gateway.

A fork costs a millisecond, where a new Python costs half a second. And as each sample has a
process of its own, one that floods its gateway holds up no other.
"""

import asyncio
import contextlib
import gc
import os
import resource
import signal
import socket
import sys
import traceback

from ..._egress import tls
from . import gateway


def main() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that none is left a zombie
    sys.unraisablehook = lambda _: None  # a sandbox could fill the log through `ssl`
    requests = socket.socket(fileno=0)
    lifeline, held = os.pipe()
    tls.context()
    gc.freeze()  # the gateways then share our memory for longer
    with contextlib.suppress(ConnectionError):
        while streams := socket.recv_fds(requests, 1, 1)[1]:
            try:
                if not os.fork():
                    os.close(held)
                    _be_gateway(streams[0], lifeline)
            except OSError as error:  # only the sample that is starting is to fail
                print(f"Cannot start a gateway: {error}", file=sys.stderr)
            os.close(streams[0])


def _be_gateway(descriptor: int, lifeline: int) -> None:
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.set_inheritable(descriptor, False)
        asyncio.new_event_loop().run_until_complete(
            gateway.serve(socket.socket(fileno=descriptor), lifeline)
        )
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
