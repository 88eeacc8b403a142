"""File operations, each carried out by a child of the guest with that user's rights."""

from __future__ import annotations

import asyncio
import errno
import io
import posixpath
from collections.abc import Awaitable, Callable
from pathlib import Path

from .._errors import CommandTimeoutError, OutputLimitError, SandboxLostError
from .._model.session import FileInfo
from .._runtime.loop import background, uninterrupted
from . import trees
from .calls import Call, Calls
from .errnos import os_error
from .exchange import Exchange, Sink
from .frames import Frame, Operation, Stage, ToHost, bad_frame
from .output import Pipe

# Docker's provider allows the same. Uploads and downloads have no deadline: they may be any size.
FILE_SECONDS = 600.0
_NO_LIMIT = (1 << 63) - 1
_LISTING_LIMIT = 256 << 20
_PLACE_LIMIT = 64 << 10


class Files:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls

    async def read_file(
        self, path: str, *, user: str | None, limit: int | None, within: str = "/"
    ) -> bytes:
        """A path that links lead out of `within`, a real path, fails with EXDEV."""
        limit = _NO_LIMIT if limit is None else limit
        argv = [path, str(limit), within.rstrip("/")]
        return await self._collect(Call(Operation.READ, argv, user), limit)

    async def write_file(
        self, path: str, data: bytes, *, user: str | None, mode: int | None = None
    ) -> None:
        argv = [path, str(len(data)), str(-1 if mode is None else mode)]
        await self._run(Call(Operation.WRITE, argv, user, input=data, timeout=FILE_SECONDS))

    async def stat(self, path: str, *, user: str | None) -> FileInfo:
        reply = await self._collect(Call(Operation.STAT, [path], user))
        entries = trees.parse_listing(reply, name=posixpath.basename(path.rstrip("/")) or "/")
        if len(entries) != 1:
            raise bad_frame(f"{len(entries)} answers to one stat")
        return entries[0]

    async def list_dir(self, path: str, *, user: str | None) -> list[FileInfo]:
        reply = await self._collect(Call(Operation.LIST, [path], user))
        return sorted(trees.parse_listing(reply), key=lambda entry: entry.name)

    async def make_dirs(
        self, path: str, *, user: str | None, owner: tuple[int, int] = (-1, -1)
    ) -> None:
        """`owner` is for the last folder, and only if it is new."""
        argv = [path.rstrip("/") or "/", *map(str, owner)]
        await self._collect(Call(Operation.MAKE_DIRS, argv, user))

    async def remove(self, path: str, *, user: str | None) -> None:
        """A file, a link or an empty folder."""
        await self._collect(Call(Operation.REMOVE, [path], user))

    async def rename(self, path: str, new_path: str, *, user: str | None) -> None:
        await self._collect(Call(Operation.RENAME, [path, new_path], user))

    async def real_path(self, path: str, *, user: str | None) -> str:
        """With every link followed, dangling ones too. The path need not exist."""
        reply = await self._collect(Call(Operation.REAL_PATH, [path], user))
        return reply.decode(errors="surrogateescape")

    async def upload(self, local: Path, remote: str, *, user: str | None) -> None:
        packer = trees.Packer(local)

        async def send(exchange: Exchange) -> None:
            while not exchange.ended.done() and (batch := await _in_thread(packer.next_batch)):
                await exchange.write(batch)

        await self._run(Call(Operation.UNPACK, [remote], user, input=send))

    async def download(self, remote: str, local: Path, *, user: str | None) -> None:
        pipe, unpacker = Pipe(), trees.Unpacker(local)
        packing = background(self._run(Call(Operation.PACK, [remote], user), pipe))
        packing.add_done_callback(lambda _: pipe.end())
        try:
            while data := await pipe.read():
                await _in_thread(lambda: unpacker.feed(data))
            await packing
            if not unpacker.is_done:
                raise bad_frame("half of a folder")
        finally:
            packing.cancel()
            unpacker.close()
            await asyncio.gather(packing, return_exceptions=True)

    async def _collect(self, call: Call, limit: int = _LISTING_LIMIT) -> bytes:
        contents = io.BytesIO()

        def keep(exchange: Exchange, frame: Frame) -> None:
            contents.write(frame.data)
            exchange.grant(len(frame.data))
            if contents.tell() > limit:  # a file may grow, or misstate its size
                exchange.abandon()

        call.timeout = FILE_SECONDS
        try:
            await self._run(call, keep)
        except (OSError, SandboxLostError) as error:
            if contents.tell() <= limit and getattr(error, "errno", None) != errno.EFBIG:
                raise
        else:
            if contents.tell() <= limit:
                return contents.getvalue()
        raise OutputLimitError(f"{call.argv[0]} is over the limit of {limit} bytes.", limit=limit)

    async def _run(self, call: Call, sink: Sink | None = None) -> None:
        path, place = call.argv[0], bytearray()

        def take(exchange: Exchange, frame: Frame) -> None:
            if sink and frame.type is ToHost.STDOUT:
                sink(exchange, frame)
                return
            # Where, inside a folder, the operation failed.
            place.extend(frame.data[: _PLACE_LIMIT - len(place)])
            exchange.grant(len(frame.data))

        call.sink = take
        outcome = await self._calls.run(call)
        if outcome.timed_out:
            raise CommandTimeoutError(
                f"The operation on {path} timed out after {call.timeout:g} seconds.",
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
    return uninterrupted(asyncio.to_thread(work))
