"""A sandbox that behaves as harnesses expect of `docker exec` and `docker cp`."""

import contextlib
import errno
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .._errors import CommandTimeoutError, EndpointError, EngineError, SandboxLostError
from .._library import Sandbox
from .._loading.resolve import Resolved
from .._runtime.logs import warn_once

# The harnesses keep all output and have no word for "cut", so this is well above Inspect's limit.
OUTPUT_LIMIT = 64 * 1024**2
_CANNOT_EXECUTE = 126
_KILLED = 137
ROOT = "0"
# Errors of a copy that can only be the host's. In a download, only the host writes.
_HOST_ERRORS = (errno.EMFILE, errno.ENFILE)
_DOWNLOAD_HOST_ERRORS = (*_HOST_ERRORS, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


@dataclass(frozen=True)
class Outcome:
    """How a command ended. `code` is None if it timed out."""

    code: int | None
    stdout: str = ""
    stderr: str = ""


class HarnessBox:
    """What the sandbox's contents cause is an `Outcome`; what the host causes is raised.

    Harnesses catch every exception in places, and go on to score the attempt. So an
    `EngineError` is kept in `failure` and raised again by every later call, the scorer's included.
    An outside endpoint that is down is kept too, but leaves the sandbox usable.
    """

    def __init__(self, resolved: Resolved) -> None:
        self.sandbox = Sandbox(resolved)
        self.failure: EngineError | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        if self.failure and not isinstance(self.failure, EndpointError):
            raise self.failure
        try:
            yield
        except EngineError as error:
            self.failure = error
            raise

    async def run(
        self,
        command: str | Sequence[str],
        *,
        service: str | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        user: str | int | None = None,
        timeout: float | None = None,
    ) -> Outcome:
        with self.watching():
            try:
                result = await self._service(service).exec(
                    command,
                    cwd=cwd or None,
                    env=env,
                    user=None if user is None else str(user),
                    timeout=timeout,
                    truncate=True,
                    output_limit=OUTPUT_LIMIT,
                )
            except CommandTimeoutError as error:
                return Outcome(None, error.stdout, error.stderr)
            except (PermissionError, UnicodeEncodeError) as error:
                return Outcome(_CANNOT_EXECUTE, stderr=str(error))
            except SandboxLostError as error:
                return Outcome(_KILLED, stderr=str(error))
        if result.truncated:
            warn_once(f"A command's output was cut to its last {OUTPUT_LIMIT // 1024**2} MiB.")
        return Outcome(result.returncode, result.stdout, result.stderr)

    async def upload(self, local: Path | str, remote: str) -> None:
        """A folder's contents go into `remote`. So does a file, if `remote` is a folder.

        An existing file is overwritten in place, so it keeps its owner. Writing over a pipe or a
        running program raises `OSError`.
        """
        local, remote = Path(local), from_root(remote)
        if local.is_file() and (remote.endswith("/") or await self._is_folder(remote)):
            remote = posixpath.join(remote, local.name)
        with self.copying():
            await self.sandbox.upload(local, remote, user=ROOT)

    async def download(self, remote: str, local: Path | str, *, service: str | None = None) -> None:
        """The mirror of `upload`."""
        local, remote = Path(local), from_root(remote)
        if local.is_dir() and not await self._is_folder(remote, service):
            local /= posixpath.basename(remote)
        with self.copying(_DOWNLOAD_HOST_ERRORS):
            await self._service(service).download(remote, local, user=ROOT)

    async def _is_folder(self, path: str, service: str | None = None) -> bool:
        with self.copying(), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return (await self._service(service).stat(path, user=ROOT)).is_dir
        return False

    @contextlib.contextmanager
    def copying(self, errnos_of_host: Sequence[int] = _HOST_ERRORS) -> Iterator[None]:
        """`watching`, for file calls."""
        with self.watching():
            try:
                yield
            except SandboxLostError as error:
                # What a failed `docker cp` raises in each harness, and so what scorers catch.
                raise RuntimeError(str(error)) from error
            except OSError as error:
                if error.errno not in errnos_of_host:
                    raise
                # Scorers read an OSError as "the sandbox wrote no such file".
                raise EngineError(
                    f"The host has no room for a copy: {error}.",
                    remedy="It needs a writable folder, free space and spare file descriptors.",
                ) from error

    def _service(self, name: str | None) -> Sandbox:
        return self.sandbox if name is None else self.sandbox.service(name)


def from_root(path: str) -> str:
    """`docker cp` reads a relative path from "/", not from the working directory."""
    return posixpath.join("/", path)
