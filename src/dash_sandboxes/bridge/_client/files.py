"""File calls over a bridge, with the meaning that they have in every other sandbox.

The wire's own `write_file` replaces links, forgets modes and ignores permissions, its `stat` and
`read_dir` cannot tell a link or a FIFO from a file, and none has a code for "permission denied".
So scripts do that work, and the wire's file calls only carry bytes.
"""

import errno
import posixpath
import re
import stat as modes

from ..._errors import OutputLimitError
from ..._model.session import FileInfo, kind_of
from .._protocol import wire
from .._protocol.binding import OUR_SERVER
from .shell import MAX_INLINE, Report, Shell, errno_in, os_error, printing, quote

_CHUNK_MIB = 16
# A name cannot hold a slash, so one can end it.
_STAT_FORMAT = "'%f %s %Y %n/'"
_STAT_ENTRY = re.compile(rb"([0-9a-f]{1,8}) (\d{1,20}) (-?\d{1,20}) (?:\./([^/]*)/\n)?")


async def read_file(shell: Shell, path: str, limit: int | None) -> bytes:
    if await _suits_the_wire(shell, path):
        try:
            data = wire.bytes_field(await shell.client.call("read_file", path=path), "data")
        except wire.ErrorReply as refusal:
            if refusal.code == "not_found":
                raise os_error(errno.ENOENT, path) from None
            if refusal.code == "is_dir":
                raise os_error(errno.EISDIR, path) from None
            # Too large, a link that the server will not follow, no permission, or a broken
            # harness: only asking the container tells these apart.
        else:
            _check_size(path, len(data), limit)
            return data
    return await _read_in_chunks(shell, path, limit)


async def _suits_the_wire(shell: Shell, path: str) -> bool:
    """Stella's harness counts a read of a FIFO, or one without permission, as its own fault."""
    if not wire.is_name(path):
        return False
    if shell.client.binding.server == OUR_SERVER:
        return True
    script = f"[ -f {quote(path)} ] && [ -r {quote(path)} ] && dash_say readable"
    return "readable" in (await shell.step(f"look at {path}", script)).said


async def _read_in_chunks(shell: Shell, path: str, limit: int | None) -> bytes:
    info = await stat(shell, path)
    if info.kind != "file":
        raise os_error(errno.EISDIR, path) if info.is_dir else _not_regular(path)
    _check_size(path, info.size, limit)
    chunks: list[bytes] = []
    while not chunks or len(chunks[-1]) == _CHUNK_MIB * wire.MIB:
        span = f"bs={wire.MIB} skip={len(chunks) * _CHUNK_MIB} count={_CHUNK_MIB} iflag=fullblock"
        chunks.append(await _output(shell, "read", path, f"dd if={quote(path)} {span}"))
        _check_size(path, sum(map(len, chunks)), limit)
    return b"".join(chunks)


async def write_file(shell: Shell, path: str, data: bytes, mode: int | None) -> None:
    folder, target, parent = shell.new_folder(), quote(path), quote(posixpath.dirname(path))
    inline = len(data) <= MAX_INLINE
    source = printing(data) if inline else 'cat "$1"/data.*'
    script = f"""
dash_write() {{
    [ -e {parent} ] || mkdir -p {parent} || return
    {"" if mode is None else f"[ -e {target} ] || umask 077"}
    dash_unread=$({{ {{ {source} || echo 1 >&4; }} | dd of={target} bs=65536; }} 4>&1) &&
        [ -z "$dash_unread" ] || return
    {"" if mode is None else f"chmod {mode:05o} {target}"}
}}
if [ -e {target} ] && [ ! -f {target} ] && [ ! -d {target} ] && [ ! -c {target} ]
then dash_say irregular
else dash_try dash_write {quote(folder)}
fi
rm -rf {quote(folder)}"""
    async with shell.staged(folder, data=b"" if inline else data):
        report = await shell.step(f"write {path}", script)
    if "irregular" in report.said:
        raise _not_regular(path)
    _raise_failure(report, path)


async def stat(shell: Shell, path: str) -> FileInfo:
    output = await _output(shell, "stat", path, f"stat -L -c '%f %s %Y ' {quote(path)}")
    if not (entry := _STAT_ENTRY.match(output)):
        raise wire.MalformedError("the container's stat printed something else")
    return _info(posixpath.basename(path.rstrip("/")), entry)


async def list_dir(shell: Shell, path: str) -> list[FileInfo]:
    if not (await stat(shell, path)).is_dir:
        raise os_error(errno.ENOTDIR, path)
    # An entry that goes away between find and stat is no reason to fail.
    script = f"""
find {quote(path)}/. -maxdepth 1 >/dev/null && cd -P {quote(path)} || return
find . -mindepth 1 -maxdepth 1 -exec stat -c {_STAT_FORMAT} {{}} + || :"""
    entries = _STAT_ENTRY.finditer(await _output(shell, "list", path, script))
    found = [_info((entry[4] or b"").decode(errors="surrogateescape"), entry) for entry in entries]
    return sorted(found, key=lambda info: info.name)


async def make_dirs(shell: Shell, path: str) -> None:
    await _output(shell, "make", path, f"mkdir -p {quote(path)}")


async def remove(shell: Shell, path: str) -> None:
    name = quote(path)
    script = f"if [ -d {name} ] && [ ! -L {name} ]; then rmdir {name}; else rm {name}; fi"
    await _output(shell, "remove", path, f"{script} </dev/null")


async def rename(shell: Shell, source: str, target: str) -> None:
    await _output(shell, "rename", source, f"mv -fT {quote(source)} {quote(target)}")


async def _output(shell: Shell, verb: str, path: str, script: str) -> bytes:
    """What `script` prints, or the `OSError` that it ran into."""
    # The failure is held back, or it could land in the middle of the output.
    wrapped = f"""
dash_work() {{ {{ {script}
}} >&5; }}
{{ dash_outcome=$({{ dash_try dash_work 5>&1 >&6 | dash_send output >&4; }} 6>&1); }} 4>&1
printf '%s\\n' "$dash_outcome"
"""
    report = await shell.step(f"{verb} {path}", wrapped)
    _raise_failure(report, path)
    if "output" not in report.sent:
        raise wire.MalformedError("a script's output is missing")
    return report.sent["output"]


def _raise_failure(report: Report, path: str) -> None:
    if (failure := report.failure) is not None:
        number = errno_in(failure)
        raise os_error(number, path) if number else OSError(errno.EIO, failure, path)


def _info(name: str, entry: re.Match[bytes]) -> FileInfo:
    mode = int(entry[1], 16)
    return FileInfo(name, kind_of(mode), int(entry[2]), modes.S_IMODE(mode), float(entry[3]))


def _check_size(path: str, size: int, limit: int | None) -> None:
    if limit is not None and size > limit:
        raise OutputLimitError(f"{path} is larger than the limit of {limit} bytes.", limit=limit)


def _not_regular(path: str) -> OSError:
    return OSError(errno.EINVAL, "Not a regular file", path)
