"""The worker, as an engine sees it. It is started when first needed, and ends with this process."""

import asyncio
import contextlib
import os
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

from ..._errors import host_errors
from ..._model.linux import stat_fields
from ..._runtime import reaper
from ..._runtime.once import Once, per_process
from ..._runtime.paths import end_of_log, read_if_there
from ..._runtime.processes import Child
from ..._runtime.redact import printable_lines
from ..._runtime.spawning import socket_pair
from ..._runtime.tasks import Tasks
from .launcher import Launcher

RUN_AGAIN = "Run the sample again; Inspect's --retry-on-error does so by itself."


@dataclass(frozen=True)
class Worker:
    process: Child
    requests: socket.socket
    log: Path

    async def ask(self, letter: bytes, stream: socket.socket) -> None:
        """Have it fork the helper that `main` knows by this letter, to serve `stream`."""
        with contextlib.suppress(ConnectionError):  # the end of the stream then tells of it
            while True:
                with contextlib.suppress(BlockingIOError):
                    socket.send_fds(self.requests, [letter], [stream.fileno()])
                    return
                await asyncio.sleep(0.05)

    @property
    def last_words(self) -> str:
        """To follow a sentence."""
        said = printable_lines(end_of_log(self.log)[-2000:])
        return f" It said:\n{said}" if said else ""


_workers = per_process(dict[Launcher, Worker])
_starting = per_process(lambda: Once[Worker](Tasks(), remember=False))


async def worker_of(launcher: Launcher) -> Worker:
    worker = _workers().get(launcher)
    if worker and worker.process.returncode is None:
        return worker
    return await _starting().get(launcher, lambda: _start(launcher))


async def _start(launcher: Launcher) -> Worker:
    if old := _workers().pop(launcher, None):
        old.requests.close()
    argv = [*launcher.prefix, sys.executable, "-P", "-m", f"{__package__}.main"]
    log = reaper.temp_dir() / f"worker-{os.urandom(4).hex()}.log"
    ours, theirs = socket_pair()
    with theirs, host_errors("start the worker"), log.open("wb") as file:
        env = launcher.environment
        process = await Child.start(argv, stdin=theirs.fileno(), stdout=file, stderr=file, env=env)
    ours.setblocking(False)
    worker = _workers()[launcher] = Worker(process, ours, log)
    return worker


def is_at_work(pid: int) -> bool:
    """Of a helper. A dying process lets go of its memory before it closes any socket."""
    fields = stat_fields(read_if_there(f"/proc/{pid}/stat"))
    return len(fields) > 20 and fields[0] not in "TZX" and fields[20] != "0"
