"""The server's seven operations, over the session of any sandbox."""

import asyncio
import contextlib
import errno
import math
import posixpath
import time
from collections.abc import Iterator
from weakref import WeakValueDictionary

from ..._errors import CommandTimeoutError, OutputLimitError, SandboxLostError
from ..._model.configs import check_variables
from ..._model.session import Command, ExecResult, FileInfo, Session
from .._protocol import wire
from .._protocol.wire import ErrorReply, Message
from .publishing import parse_file, parse_tree, project_tree, replace_file

DEFAULT_TIMEOUT = 3600
MAX_TIMEOUT = 365 * 24 * 3600
# The protocol has no cap on output, but this process's memory does.
OUTPUT_LIMIT = 32 * wire.MIB

# Stella counts `internal` against itself, and takes a code that it does not know as generic. So an
# agent's mistakes for which the protocol has no code get ones of their own.
_CODES = {
    errno.ENOENT: "not_found",
    errno.EISDIR: "is_dir",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
}


class Operations:
    def __init__(self, session: Session, shell: str, budget: float | None) -> None:
        self._session = session
        self._shell = shell
        self._projecting: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._deadline = None if budget is None else time.monotonic() + budget
        self._handlers = {
            "ping": self._ping,
            "exec": self._exec,
            "stat": self._stat,
            "read_dir": self._read_dir,
            "read_file": self._read_file,
            "write_file": self._write_file,
            "project": self._project,
        }

    async def perform(self, request: Message) -> Message:
        """The fields of a successful reply."""
        op = request.get("op")
        if not isinstance(op, str) or op not in self._handlers:
            raise ErrorReply("bad_op", f"op must be one of {', '.join(self._handlers)}")
        return await self._handlers[op](request)

    async def _ping(self, request: Message) -> Message:
        return {}

    async def _exec(self, request: Message) -> Message:
        script, variables = wire.required(request, "command"), wire.field(request, "env", dict)
        env = {name: wire.field(variables, name, str) for name in variables}
        cwd = self._absolute(wire.field(request, "cwd", str) or self._session.working_dir)
        limit = self._time_limit(wire.field(request, "timeout_sec", int))
        argv = [self._shell, "-c", script]
        try:
            command = Command(
                argv, cwd, check_variables(env), timeout=limit, output_limit=OUTPUT_LIMIT
            )
            done = await self._session.exec(command)
        except CommandTimeoutError as error:
            stderr = f"command timed out after {limit} seconds"
            return {"stdout": error.stdout, "stderr": stderr, "return_code": -1, "timed_out": True}
        except SandboxLostError as error:
            # This raises if the container is gone. If it is not, the command killed our guest.
            await self._session.stat("/", user=None)
            done = ExecResult(137, b"", error.problem.encode())
        except (OSError, ValueError) as error:
            done = ExecResult(126, b"", f"cannot run the command: {error}\n".encode())
        cut = f"\n[output cut to its last {OUTPUT_LIMIT} bytes]\n" if done.truncated else ""
        return {
            "stdout": done.stdout,
            "stderr": done.stderr + cut,
            "return_code": done.returncode,
        }

    def _time_limit(self, asked: int) -> int:
        limits = [min(asked, MAX_TIMEOUT)] if asked > 0 else []
        if self._deadline is not None:
            limits.append(max(1, math.floor(self._deadline - time.monotonic())))
        return min(limits, default=DEFAULT_TIMEOUT)

    async def _stat(self, request: Message) -> Message:
        path = self._path(request)
        with _file_errors(path, reading=True):
            return _described(await self._session.stat(path, user=None))

    async def _read_dir(self, request: Message) -> Message:
        path, entries = self._path(request), []
        with _file_errors(path, reading=True):
            try:
                listed = await self._session.list_dir(path, user=None)
            except PermissionError:
                raise ErrorReply("not_found", f"{path}: permission denied") from None
        for info in listed:
            name = info.name
            if info.kind == "symlink":
                try:
                    info = await self._session.stat(posixpath.join(path, name), user=None)
                except TimeoutError:
                    raise
                except OSError:
                    info = FileInfo(name, "file", 0)
            entries.append({"name": name, **_described(info)})
        return {"entries": entries}

    async def _read_file(self, request: Message) -> Message:
        path = self._path(request)
        with _file_errors(path, reading=True):
            info = await self._session.stat(path, user=None)
            if info.kind == "other":
                raise ErrorReply("non_regular", f"{path}: not a regular file")
            if info.size <= wire.MAX_FILE or info.is_dir:
                with contextlib.suppress(OutputLimitError):
                    data = await self._session.read_file(path, user=None, limit=wire.MAX_FILE)
                    return {"data": wire.to_base64(data)}
        raise _too_large(path, max(info.size, wire.MAX_FILE + 1))

    async def _write_file(self, request: Message) -> Message:
        path, (data, mode) = self._path(request), parse_file(request)
        if len(data) > wire.MAX_FILE:
            raise _too_large(path, len(data))
        with _file_errors(path):
            await replace_file(self._session, path, data, mode)
        return {}

    async def _project(self, request: Message) -> Message:
        path, tree = self._path(request).rstrip("/") or "/", parse_tree(request)
        async with self._projecting.setdefault(posixpath.normpath(path), asyncio.Lock()):
            with _file_errors(path):
                await project_tree(self._session, path, tree)
        return {}

    def _path(self, request: Message) -> str:
        return self._absolute(wire.required(request, "path"))

    def _absolute(self, path: str) -> str:
        if not wire.is_name(path):
            raise ErrorReply("bad_path", "a path cannot hold a null byte or a lone surrogate")
        return posixpath.join(self._session.working_dir, path)


@contextlib.contextmanager
def _file_errors(path: str, *, reading: bool = False) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise
    except OSError as error:
        # Like a dangling link, these lead nowhere.
        nowhere = reading and error.errno in (errno.ENOTDIR, errno.ELOOP)
        code = "not_found" if nowhere else _CODES.get(error.errno or 0, "io_error")
        raise ErrorReply(code, f"{path}: {error.strerror or error}") from None


def _described(info: FileInfo) -> Message:
    return {"is_dir": info.is_dir, "size": 0 if info.is_dir else info.size}


def _too_large(path: str, size: int) -> ErrorReply:
    text = f"{path}: {size} bytes is over the limit of {wire.MAX_FILE}"
    return ErrorReply("too_large", text, size=size, limit=wire.MAX_FILE)
