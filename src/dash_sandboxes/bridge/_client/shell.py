"""Running our own shell scripts over `exec`, to supply what the wire lacks.

A server may merge stderr into stdout, mangle bytes that are not UTF-8, and take exit codes 124 and
137 for a timeout. So a script reports by `dash_say KEY VALUE` and `dash_send KEY <BYTES`, in lines
that begin with a random token, and its exit code means nothing.
"""

import contextlib
import errno
import os
import posixpath
import re
import secrets
import shlex
from collections.abc import AsyncIterator, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from ..._errors import SandboxError, SandboxLostError, UnsupportedError
from ..._runtime.tasks import shielded
from .._protocol import wire
from .._protocol.binding import OUR_SERVER
from .._protocol.errors import BridgeError
from .connection import Client

T = TypeVar("T")

# Linux allows one argument or variable 128 KiB, and a server may join all of ours into one.
MAX_INLINE = 24 * 1024
# For a script that carries nothing else. It is 120 KiB in base64.
_MAX_PIECE = 90 * 1024
STEP_TIMEOUT = 120
CLEANUP_TIMEOUT = 10
# A server stops waiting for a command 10 s after its limit.
REPLY_MARGIN = 30

# The script travels in a variable, which keeps it out of `ps` and away from `pkill -f`.
_START = """exec "${BASH:-/bin/sh}" -c 'eval "unset DASH_BRIDGE; $DASH_BRIDGE"'"""

_PRELUDE = r"""
dash_say() { printf '\n%s %s %s\n' "$dash_token" "$1" "$2"; }
dash_send() { dash_say "$1" '<'; base64 && dash_say "$1" '>'; }
dash_try() {
    { dash_why=$(export LC_ALL=C; "$@" 2>&1 >&3); } 3>&1 && return
    dash_say failed "$(printf '%s.' "$dash_why" | base64 | tr -d '\n')"
    return 1
}
dash_say started
for dash_tool in base64 cat dd env find mkdir mkfifo mv rm stat tail timeout tr wc; do
    command -v $dash_tool >/dev/null || { dash_say missing $dash_tool; exit; }
done
"""

# As glibc and musl word them, whatever this host's own C library does.
_ERRNO_TEXTS = {
    "No such file or directory": errno.ENOENT,
    "Permission denied": errno.EACCES,
    "Operation not permitted": errno.EPERM,
    "Is a directory": errno.EISDIR,
    "Not a directory": errno.ENOTDIR,
    "File exists": errno.EEXIST,
    "Directory not empty": errno.ENOTEMPTY,
    "Read-only file system": errno.EROFS,
    "No space left on device": errno.ENOSPC,
    "Disk quota exceeded": errno.EDQUOT,
    "Quota exceeded": errno.EDQUOT,
    "File name too long": errno.ENAMETOOLONG,
    "Filename too long": errno.ENAMETOOLONG,
    "Too many levels of symbolic links": errno.ELOOP,
    "Symbolic link loop": errno.ELOOP,
    "Text file busy": errno.ETXTBSY,
    "Invalid argument": errno.EINVAL,
}
_FULL = (errno.ENOSPC, errno.EDQUOT)
# What removing, replacing or locking the temporary folder leads to.
_SPOILT = (errno.ENOENT, errno.ENOTDIR, errno.EEXIST, errno.ELOOP, errno.EACCES, errno.EPERM)


@dataclass(frozen=True)
class Report:
    """What a script said. `stopped` is the server's word that it timed out or was killed."""

    said: dict[str, str]
    sent: dict[str, bytes]
    return_code: int
    stopped: bool
    # The limit that the server says it applied, which a trial's budget can make less than ours.
    limit: int | None

    @property
    def failure(self) -> str | None:
        """The message of the `dash_try` that failed."""
        if "failed" not in self.said:
            return None
        return _decoded(self.said["failed"]).decode(errors="replace").removesuffix(".")


class Shell:
    def __init__(self, client: Client) -> None:
        self.client = client
        temp_dir = posixpath.normpath(client.binding.temp_dir or "/tmp")
        # Beside the server's folder, so that `rm -rf /tmp/*` leaves a running call alone.
        self._scratch = "/tmp" if posixpath.dirname(temp_dir) == "/tmp" else temp_dir
        # Once a command has run, what is missing from the container is that command's doing.
        self.has_run_a_command = False

    def new_folder(self) -> str:
        """A name for one call's scratch folder in the container."""
        return f"{self._scratch}/.dash-bridge-{secrets.token_hex(8)}"

    async def run(self, title: str, script: str, timeout: int) -> Report:
        """Run a script, which may be stopped part of the way. `title` is for the ledger."""
        token = secrets.token_hex(8)
        text = f"dash_token={token}{_PRELUDE}{script}\ndash_say ended\n"
        reply = await self.client.call(
            "exec",
            command=f"# {re.sub(r'[^ -~]', '?', title[:190])}\n{_START}",
            cwd="/",
            env=self.client.binding.environment() | {"DASH_BRIDGE": text},
            timeout_sec=timeout,
            wait=timeout + REPLY_MARGIN,
        )
        report = _read_report(reply, token)
        if "missing" in report.said:
            message = f"The bridge's container has no `{report.said['missing']}` on its PATH."
            if self.has_run_a_command:
                raise SandboxLostError(message)
            raise UnsupportedError(
                message, remedy="The bridge provider needs coreutils and findutils, or BusyBox."
            )
        if "started" not in report.said and not report.stopped:
            output = wire.field(reply, "stdout", str) + wire.field(reply, "stderr", str)
            raise BridgeError(
                f"The bridge could not start a shell in its container: {output[-500:].strip()!r}",
                remedy="Check that the harness's container is running and has a shell.",
            )
        return report

    async def step(self, title: str, script: str, timeout: int = STEP_TIMEOUT) -> Report:
        """Run a short script that must reach its end."""
        script = f"dash_step() {{\n{script}\n}}\ndash_step"
        report = await _settled(self.run(title, script, timeout))
        if "ended" not in report.said:
            raise BridgeError(f"The bridge's container did not finish {title!r}.")
        return report

    @contextlib.asynccontextmanager
    async def staged(self, folder: str, **files: bytes) -> AsyncIterator[None]:
        """Upload files into a private folder, as `NAME.*` in parts. On failure it is removed."""
        files = {name: data for name, data in files.items() if data}
        try:
            if files:
                await self._upload(folder, files)
            yield
        except BaseException:
            if files:
                await shielded(self.remove(folder))
            raise

    async def _upload(self, folder: str, files: dict[str, bytes]) -> None:
        script = f'{make_folder(folder)} && dash_say owner "$(stat -c %u {quote(folder)})"'
        made = await self._store("make a scratch folder", folder, script)
        # Stella's server uploads as root and then sets the mode as the user. For any other user
        # that fails, and its harness counts the failure as a fault of its own. So such a user's
        # data goes by one `exec` a piece, which is slower and adds lines to the harness's ledger.
        by_wire = self.client.binding.server == OUR_SERVER or made.said.get("owner") == "0"
        size, send = (wire.MAX_UPLOAD, self._write_part) if by_wire else (_MAX_PIECE, self._append)
        for name, data in files.items():
            for start in range(0, len(data), size):
                await send(folder, name, start, memoryview(data)[start : start + size])

    async def _write_part(self, folder: str, name: str, start: int, part: memoryview) -> None:
        path = f"{folder}/{name}.{start:015}"
        try:
            await _settled(self.client.call("write_file", path=path, data=wire.to_base64(part)))
        except wire.ErrorReply as refusal:
            # Docker's wording, in lower case, may be anywhere in a harness's message.
            is_full = re.search("(?i)no space left on device|quota exceeded", refusal.text)
            raise _no_scratch(folder, refusal.text, by_contents=bool(is_full)) from None

    async def _append(self, folder: str, name: str, start: int, piece: memoryview) -> None:
        path = quote(f"{folder}/{name}.0")
        # Through cat, which names the errno where BusyBox's base64 does not.
        script = f"""
dash_append() {{
    {printing(piece)} | cat >>{path} || return
    [ "$(wc -c <{path})" -eq {start + len(piece)} ] ||
        {{ echo 'an earlier piece: No such file or directory' >&2; return 1; }}
}}
dash_try dash_append"""
        await self._store("upload a piece of a call's data", folder, script)

    async def _store(self, title: str, folder: str, script: str) -> Report:
        report = await self.step(title, script)
        if report.failure is not None:
            raise self.no_scratch(folder, report.failure)
        return report

    def no_scratch(self, folder: str, why: str) -> SandboxError:
        """The error for a script that could not make or fill its folder."""
        causes = _FULL + _SPOILT if self.has_run_a_command else _FULL
        return _no_scratch(folder, why, by_contents=errno_in(why) in causes)

    async def remove(self, folder: str) -> None:
        await self.tidy("remove a scratch folder", f"rm -rf {quote(folder)}")

    async def tidy(self, title: str, script: str) -> None:
        """Clean up if the bridge still allows it. The error that led here matters more."""
        with contextlib.suppress(SandboxError, wire.ErrorReply, wire.MalformedError):
            await self.step(title, script, CLEANUP_TIMEOUT)


async def _settled(work: Coroutine[Any, Any, T]) -> T:
    """The server goes on when we hang up, so give it time, or it would undo our cleaning up."""
    return await shielded(work, grace=CLEANUP_TIMEOUT)


def printing(data: bytes | memoryview) -> str:
    """A command that prints `data`."""
    return f"printf %s '{wire.to_base64(data)}' | base64 -d"


def make_folder(folder: str) -> str:
    return f"dash_try mkdir -p -m 700 {quote(folder)}"


def _no_scratch(folder: str, why: str, *, by_contents: bool) -> SandboxError:
    """What the sandbox's own contents did not cause is the harness's failure."""
    message = f"Cannot store a call's data in {posixpath.dirname(folder)}: {why.strip()}"
    if by_contents:
        return SandboxLostError(message)
    return BridgeError(message, remedy="The bridge's user must be able to write there.")


def quote(text: str) -> str:
    """One shell word for `text`, in valid UTF-8 even if `text` stands for other bytes."""
    if "\0" in text:
        raise ValueError("embedded null byte")
    if wire.is_name(text):
        return shlex.quote(text)
    words = []
    for index, piece in enumerate(re.split("([\ud800-\udfff]+)", text)):
        if index % 2:
            octal = "".join(f"\\{byte:o}" for byte in piece.encode(errors="surrogateescape"))
            words.append(f"\"$(printf '{octal}')\"")
        else:
            words.append(shlex.quote(piece))
    return "".join(words)


def errno_in(message: str) -> int | None:
    """The errno that a tool's message names. The last wins, since a path comes before it."""
    found = re.findall(rf": ({'|'.join(_ERRNO_TEXTS)})$", message, re.MULTILINE)
    return _ERRNO_TEXTS[found[-1]] if found else None


def os_error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


def _read_report(reply: wire.Message, token: str) -> Report:
    said: dict[str, str] = {}
    sent: dict[str, bytes] = {}
    body = ""
    for record in wire.field(reply, "stdout", str).split(f"\n{token} ")[1:]:
        line, _, rest = record.partition("\n")
        key, _, value = line.rstrip("\r").partition(" ")
        if value == ">":
            sent[key] = _decoded(body)
        else:
            said[key] = value
        body = rest
    code = wire.field(reply, "return_code", int)
    # Older servers give only the -1. Ours gives a kill as it is, perhaps with none of the output.
    stopped = wire.field(reply, "timed_out", bool) or code in (-1, 137)
    limit = re.search(r"timed out after (\d{1,12}) seconds", wire.field(reply, "stderr", str))
    return Report(said, sent, code, stopped, int(limit[1]) if stopped and limit else None)


def _decoded(text: str) -> bytes:
    try:
        return wire.from_base64(text)
    except ValueError:
        raise wire.MalformedError("a script's output is not base64") from None
