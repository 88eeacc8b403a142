"""Unpacking a tar archive straight into a sandbox, so that none of it lands on the host."""

import io
import tarfile
from pathlib import PurePosixPath

from ..._errors import ConfigError
from .._box import ROOT, HarnessBox, from_root


async def unpack(box: HarnessBox, data: bytes, target_dir: str) -> None:
    """Files, folders and links keep their modes, and belong to root."""
    target = PurePosixPath(from_root(target_dir))
    try:
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            members = [(_destination(target, member), member) for member in archive]
            await _as_root(box, "mkdir", "-p", str(target))
            for path, member in members:
                await _add(box, archive, member, path)
    except (tarfile.TarError, EOFError) as error:
        raise ConfigError(f"The data is not a tar archive: {error}") from error


def _destination(target: PurePosixPath, member: tarfile.TarInfo) -> PurePosixPath:
    name = PurePosixPath(member.name.lstrip("/"))
    if ".." in name.parts:
        raise ConfigError(f"{member.name!r} in the archive leads out of {target}.")
    if member.isdev():
        raise ConfigError(f"{member.name!r} in the archive is not a file, a folder or a link.")
    return target / name


async def _add(
    box: HarnessBox, archive: tarfile.TarFile, member: tarfile.TarInfo, path: PurePosixPath
) -> None:
    if member.isdir():
        await _as_root(box, "mkdir", "-p", "-m", f"{member.mode & 0o7777:o}", str(path))
    elif member.issym():
        await _as_root(box, "mkdir", "-p", str(path.parent))
        await _as_root(box, "ln", "-sfn", "--", member.linkname, str(path))
    elif file := archive.extractfile(member):
        # As tar does, or we would write through a link or into a pipe that the sandbox left here.
        # A mounted file cannot be removed, and is overwritten.
        await box.run(("rm", "-f", str(path)), cwd="/", user=ROOT)
        with box.copying():
            await box.sandbox.write_file(
                str(path), file.read(), user=ROOT, mode=member.mode & 0o7777
            )


async def _as_root(box: HarnessBox, *argv: str) -> None:
    done = await box.run(argv, cwd="/", user=ROOT)
    if done.code != 0:
        raise RuntimeError(f"Could not make {argv[-1]}: {done.stderr.strip()}")
