"""File operations, each carried out by a child of the guest with that user's rights."""

import asyncio
import contextlib
import errno
import io
import posixpath
from collections.abc import Awaitable, Callable
from pathlib import Path

from .._errors import CommandTimeoutError, OutputLimitError, SandboxLostError
from .._model.arguments import as_limit
from .._model.session import Command, FileInfo
from .._runtime.tasks import Tasks, shielded
from . import trees
from .calls import Call, Run
from .errnos import os_error
from .exchange import Exchange
from .frames import Frame, Operation, Stage, ToGuest, ToHost, bad_frame
from .output import Pipe

# Docker's provider allows the same. Uploads and downloads have no deadline: they may be any size.
FILE_SECONDS = 600.0
_LISTING_LIMIT = 256 << 20
_PLACE_LIMIT = 64 << 10


class Files:
    def __init__(self, run: Run) -> None:
        self._run_call = run

    async def read_file(
        self, path: str, *, user: str | None, limit: int | None, within: str = "/"
    ) -> bytes:
        """A path that links lead out of `within`, a real path, fails with EXDEV."""
        limit = as_limit("limit", limit)
        argv = [path, str(limit), within.rstrip("/")]
        return await self._collect(Operation.READ, argv, user, limit)

    async def write_file(
        self, path: str, data: bytes, *, user: str | None, mode: int | None = None
    ) -> None:
        argv = [path, str(len(data)), str(-1 if mode is None else mode)]
        command = Command(argv, "/", input=data, user=user, timeout=FILE_SECONDS)
        await self._run(Call(Operation.WRITE, command))

    async def stat(self, path: str, *, user: str | None) -> FileInfo:
        reply = await self._collect(Operation.STAT, [path], user)
        entries = trees.parse_listing(reply, name=posixpath.basename(path.rstrip("/")) or "/")
        if len(entries) != 1:
            raise bad_frame(f"{len(entries)} answers to one stat")
        return entries[0]

    async def list_dir(self, path: str, *, user: str | None) -> list[FileInfo]:
        reply = await self._collect(Operation.LIST, [path], user)
        return sorted(trees.parse_listing(reply), key=lambda entry: entry.name)

    async def make_dirs(
        self, path: str, *, user: str | None, owner: tuple[int, int] = (-1, -1)
    ) -> None:
        """`owner` is for the last folder, and only if it is new."""
        argv = [path.rstrip("/") or "/", *map(str, owner)]
        await self._collect(Operation.MAKE_DIRS, argv, user)

    async def remove(self, path: str, *, user: str | None) -> None:
        """A file, a link or an empty folder."""
        await self._collect(Operation.REMOVE, [path], user)

    async def rename(self, path: str, new_path: str, *, user: str | None) -> None:
        await self._collect(Operation.RENAME, [path, new_path], user)

    async def real_path(self, path: str, *, user: str | None) -> str:
        """With every link followed, dangling ones too. The path need not exist."""
        reply = await self._collect(Operation.REAL_PATH, [path], user)
        return reply.decode(errors="surrogateescape")

    async def upload(self, local: Path, remote: str, *, user: str | None) -> None:
        packer = trees.Packer(local)

        async def send(exchange: Exchange) -> None:
            while not exchange.has_ended and (batch := await _in_thread(packer.next_batch)):
                await exchange.write(batch)
            exchange.send(ToGuest.END_INPUT)

        await self._run(Call(Operation.UNPACK, Command([remote], "/", user=user), feed=send))

    async def download(self, remote: str, local: Path, *, user: str | None) -> None:
        pipe, command = Pipe(), Command([remote], "/", user=user)
        async with Tasks() as tasks:
            packing = tasks.start(self._run(Call(Operation.PACK, command, pipe)))
            packing.add_done_callback(lambda _: pipe.end())
            with contextlib.closing(trees.Unpacker(local)) as unpacker:
                while data := await pipe.read():
                    await _in_thread(lambda: unpacker.feed(data))
                await packing
        if not unpacker.is_done:
            raise bad_frame("half of a folder")

    async def _collect(
        self, operation: Operation, argv: list[str], user: str | None, limit: int = _LISTING_LIMIT
    ) -> bytes:
        contents = io.BytesIO()

        def keep(exchange: Exchange, frame: Frame) -> None:
            contents.write(frame.data)
            exchange.grant(len(frame.data))
            if contents.tell() > limit:  # a file may grow, or misstate its size
                exchange.abandon()

        command = Command(argv, "/", user=user, timeout=FILE_SECONDS)
        try:
            await self._run(Call(operation, command, keep))
        except (OSError, SandboxLostError) as error:
            if contents.tell() <= limit and getattr(error, "errno", None) != errno.EFBIG:
                raise
        else:
            if contents.tell() <= limit:
                return contents.getvalue()
        raise OutputLimitError(f"{argv[0]} is over the limit of {limit} bytes.", limit=limit)

    async def _run(self, call: Call) -> None:
        path, place = call.command.argv[0], bytearray()

        def take(exchange: Exchange, frame: Frame) -> None:
            if frame.type is ToHost.STDOUT:
                call.sink(exchange, frame)
                return
            # Where, inside a folder, the operation failed.
            place.extend(frame.data[: _PLACE_LIMIT - len(place)])
            exchange.grant(len(frame.data))

        outcome = await self._run_call(Call(call.operation, call.command, take, call.feed))
        if outcome.timed_out:
            raise CommandTimeoutError(
                f"The operation on {path} timed out after {call.command.timeout:g} seconds.",
                reason="no_response" if outcome.no_response else "command",
            )
        if outcome.stage is Stage.FILE:
            if outcome.code == errno.EINVAL and call.operation in (Operation.READ, Operation.PACK):
                raise OSError(errno.EINVAL, "Not a regular file", path)
            raise os_error(outcome.code, path + place.decode(errors="replace"))
        if outcome.stage:
            reason = os_error(outcome.code).strerror
            raise SandboxLostError(f"The sandbox cannot start a process to reach {path}: {reason}.")
        if outcome.code:
            raise SandboxLostError(f"The operation on {path} was killed in the sandbox.")


def _in_thread(work: Callable[[], bytes | None]) -> Awaitable[bytes | None]:
    """Host disk work. It is waited for even when cancelled, because it holds open files."""
    return shielded(asyncio.to_thread(work))
