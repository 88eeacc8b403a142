"""A `Session` served by our guest."""

import asyncio
import contextlib
import errno
import os
from collections.abc import Sequence

from .._errors import StartupError, UnknownUserError
from .._model.endpoints import Tunnel
from .._model.engine import Container
from .._model.evidence import Amount, Room
from .._model.session import Command, ExecResult
from .._runtime.once import Once
from .._runtime.tasks import Tasks
from .calls import Call, Outcome, run_on
from .commands import Spawned, run_command
from .connection import Connection
from .files import Files
from .forwards import Forwards
from .frames import Operation
from .guests import Guests
from .judge import Judge
from .output import Tails
from .tunnels import Tunnels

_MEASURING_SECONDS = 60.0


class GuestSession(Files):
    def __init__(
        self, container: Container, judge: Judge, *, tunnels: Sequence[Tunnel] = ()
    ) -> None:
        super().__init__(self._run_file_call)
        self._container = container
        self._judge = judge
        self._began = asyncio.get_running_loop().time()
        self._tasks = Tasks()
        self._guests = Guests(container, judge, self._tasks)
        self._tunnels = Tunnels(tunnels, self._tasks)
        self._forwards = Forwards(self._ready_guest, self._tasks)
        self._once = Once[None]()
        self._lacks_working_dir = container.lacks_working_dir

    @property
    def working_dir(self) -> str:
        return self._container.spec.working_dir

    async def ready(self) -> None:
        """Start the default guest, make the working directory and open the tunnels."""
        await self._guests.get(None)
        await self._stay_ready()

    async def exec(self, command: Command) -> ExecResult:
        await self._stay_ready()
        if not self._tunnels:
            return await run_command(self._guests.run, command)
        with self._tunnels.watching() as what_happened:
            try:
                result = await run_command(self._guests.run, command)
            except TimeoutError:
                self._judge.review_endpoints(await what_happened(True), failed=True)
                raise
            failed = not result.success
            self._judge.review_endpoints(await what_happened(failed), failed=failed)
        return result

    async def spawn(self, command: Command, *, tty: bool = False) -> Spawned:
        await self._stay_ready()
        process = Spawned(self._guests.run, command, self._tasks, tty=tty)
        await process.started()
        if process.found_no_free_terminal:
            self._judge.review_lack_of_terminals(await self._terminals_held())
        return process

    async def forward(self, port: int) -> int:
        await self._ready_guest()  # for its errors, of which a connection can tell nobody
        self._guests.refuse_if_ended()
        return self._forwards.open(port)

    def paused(self) -> contextlib.AbstractAsyncContextManager[None]:
        """While we freeze the container, new calls wait, and its silence and time do not count."""
        return self._guests.paused()

    async def written(self) -> Amount:
        """What has been put in the store since we came, as far as a running guest can see."""
        amounts = [Amount(0, 0)]
        for guest in self._guests.open_ones():
            age = round((asyncio.get_running_loop().time() - self._began) * 1000)
            command, reply = Command([str(age)], "/", timeout=_MEASURING_SECONDS), Tails(100)
            await run_on(guest, Call(Operation.WRITTEN, command, reply))
            with contextlib.suppress(TypeError, ValueError):
                amounts.append(Amount(*map(int, reply.stdout.split())))
        return max(amounts)

    async def room(self) -> Room | None:
        """Any reply tells it."""
        for guest in self._guests.open_ones():
            command = Command(["/"], "/", timeout=_MEASURING_SECONDS)
            await run_on(guest, Call(Operation.REAL_PATH, command))
            return guest.room
        return None

    async def is_over_quota(self) -> bool:
        """Only a write can tell."""
        path, data = f"/var/tmp/.{os.urandom(8).hex()}", bytes(256 << 10)
        for guest in self._guests.open_ones():
            argv = [path, str(len(data)), "-1"]
            write = Command(argv, "/", input=data, timeout=_MEASURING_SECONDS)
            if (await run_on(guest, Call(Operation.WRITE, write))).errno == errno.EDQUOT:
                return True
            await run_on(guest, Call(Operation.REMOVE, Command([path], "/")))
        return False

    async def close(self) -> None:
        self._guests.close()  # first, so that no cancelled call waits for its command to end
        try:
            await self._tasks.close()
        finally:
            await self._guests.wait_closed()

    async def _stay_ready(self) -> None:
        if self._tunnels.need_opening:
            await self._tunnels.open(await self._guests.get(None))
        if self._lacks_working_dir:
            await self._once.get("working directory", self._make_working_dir)
            self._lacks_working_dir = False

    async def _ready_guest(self) -> Connection:
        await self._stay_ready()
        return await self._guests.get(None)

    async def _terminals_held(self) -> int | None:
        try:
            return len(await self.list_dir("/dev/pts", user=None))
        except OSError:
            return None

    async def _run_file_call(self, call: Call) -> Outcome:
        if self._lacks_working_dir or self._tunnels.need_opening:
            # Its path may lie elsewhere. If not, the call's own error says what is wrong.
            with contextlib.suppress(StartupError, UnknownUserError):
                await self._stay_ready()
        return await self._guests.run(call)

    async def _make_working_dir(self) -> None:
        hello, files = (await self._guests.get(None)).hello, Files(self._guests.run)
        uid, gid = (hello.uid, hello.gid) if hello else (0, 0)
        if uid:  # a guest for root costs a process of the engine's, so look first
            with contextlib.suppress(OSError):
                if (await files.stat(self.working_dir, user=None)).is_dir:
                    return
        owner = (uid, gid) if uid and self._container.spec.owns_working_dir else (-1, -1)
        try:
            await files.make_dirs(self.working_dir, user="0" if uid else None, owner=owner)
        except OSError as error:
            raise StartupError(
                f"Cannot make the working directory {self.working_dir}: {error.strerror}.",
                remedy="Choose a working_dir that the image has, or add it to the image.",
            ) from error
