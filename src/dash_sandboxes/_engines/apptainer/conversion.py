"""Unpacks an image into the cache, once for all the runs that share it.

Every image becomes a folder, because mounting a SIF needs FUSE or a setuid Apptainer. An entry is
never changed or deleted while samples may run on it: a link names the current one.
"""

import contextlib
import json
import os
import re
import shutil
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..._errors import ImageError, host_errors
from ..._model.engine import Progress
from ..._runtime.paths import CACHE_REMEDY, cache_dir
from ..._runtime.processes import run_process
from ..._runtime.tasks import shielded
from .. import podman_images
from ..host_files import file_system, key_of, locked
from . import as_root, commands, removal
from .file_systems import network_file_system
from .image import FORMAT, UnpackedImage, write_record
from .subordinate_ids import has_other_users, subordinate_ids

_OCI_TRANSPORTS = ("docker:", "docker-archive:", "docker-daemon:", "oci:", "oci-archive:")


@dataclass(frozen=True, kw_only=True)
class Source:
    name: str  # as the user wrote it
    kind: Literal["uri", "path", "podman"]
    address: str  # for `apptainer build`; or the id of a Podman image
    version: object = None  # changes when the contents do


def cached(source: Source) -> UnpackedImage | None:
    return UnpackedImage.from_entry(_link_of(source).resolve())


async def convert(source: Source, progress: Progress, *, again: bool = False) -> UnpackedImage:
    link = _link_of(source)
    with host_errors(f"write to the image cache {link.parent}", CACHE_REMEDY):
        if not again and (image := cached(source)):
            return image
        waiting = f"Waiting for another run to convert {source.name}"
        async with locked(link.with_suffix(".lock"), lambda: progress(waiting)):
            if again or not cached(source):
                progress(f"Converting {source.name} for Apptainer")
                await _add_entry(source, link)
        image = cached(source)
        assert image
        return image


def _link_of(source: Source) -> Path:
    key = key_of(FORMAT, source.address, source.version, subordinate_ids(), os.uname().machine)
    return cache_dir("apptainer") / key


async def _add_entry(source: Source, link: Path) -> None:
    async with _temporary(link.parent, "partial") as work:
        (work / "entry").mkdir()
        async with _temporary(_place_for_scratch(work), "dash-sandboxes-build") as scratch:
            digest = await _unpack(source, work, scratch)
        entry = link.with_name(f"{link.name}-{digest[:12]}")
        try:
            (work / "entry").rename(entry)
        except OSError:
            if not UnpackedImage.from_entry(entry):
                raise
        (work / "link").symlink_to(entry.name)
        (work / "link").replace(link)


@contextlib.asynccontextmanager
async def _temporary(parent: Path, prefix: str) -> AsyncIterator[Path]:
    folder = parent / f"{prefix}-{os.urandom(8).hex()}"
    ticket = removal.register(folder)
    try:
        folder.mkdir(mode=0o700)
        yield folder
    finally:
        await shielded(removal.delete(folder))
        ticket.release()


_ROOM_FOR_AN_IMAGE = 20 << 30


def _place_for_scratch(work: Path) -> Path:
    """The cache has room for an image, but Apptainer's manual bars a network file system here."""
    local = removal.scratch_root()
    if not network_file_system(work) or network_file_system(local):
        return work
    is_usable = os.access(local, os.W_OK) and "noexec" not in file_system(local)[1]
    return local if is_usable and shutil.disk_usage(local).free > _ROOM_FOR_AN_IMAGE else work


async def _unpack(source: Source, work: Path, scratch: Path) -> str:
    """Fill `work`/entry, and give a digest that tells this version of the source from others."""
    address, rootfs = source.address, work / "entry" / "rootfs"
    if source.kind == "podman":
        await podman_images.save(address, work / "image.tar")
        address = "docker-archive:image.tar"
    # The user's registry settings apply. The layers are kept only until we have read the config.
    env = {name: value for name, value in os.environ.items() if not _changes_the_build(name)}
    env |= {"APPTAINER_CACHEDIR": str(work / "layers"), "APPTAINER_TMPDIR": str(scratch)}
    build = (commands.program(), "--quiet", "build", "--sandbox", str(rootfs), address)
    result = await run_process(*build, env=env, cwd=work, timeout=None, ends_with_us=True)
    if not result.ok:
        raise ImageError(
            f"Apptainer could not get the image {source.name}: {result.error_text}",
            remedy="Make room in XDG_CACHE_HOME and APPTAINER_TMPDIR, or move them."
            if re.search("(?i)no space left|quota exceeded", result.error_text)
            else "Check the name. On a machine with no route to the registry, give the path of "
            "a SIF file, or load the image into Podman first.",
        )
    if address.startswith(_OCI_TRANSPORTS):
        digest, config = _config_in_layout(work / "layers" / "cache" / "blob", source)
        settings, architecture = config.get("config") or {}, config.get("architecture") or ""
        write_record(rootfs.parent, settings, await _restore_owners(rootfs), architecture)
        return digest
    # A SIF from a library or an ORAS registry was downloaded to the cache.
    files = [Path(address)] if source.kind == "path" else (work / "layers").rglob("*")
    sif = next((path for path in files if path.is_file()), None)
    write_record(rootfs.parent, await _config_in_sif(sif) if sif else None, None)
    return key_of(source.version or (sif and sif.name))


def _changes_the_build(variable: str) -> bool:
    pattern = r"(APPTAINER|SINGULARITY)_(BIND|BINDPATH|MOUNT|DISABLE_CACHE|CACHEDIR|TMPDIR)"
    return re.fullmatch(pattern, variable) is not None


def _config_in_layout(layout: Path, source: Source) -> tuple[str, Mapping[str, Any]]:
    """A folder keeps an image's variables, but not its user, WORKDIR or health check."""

    def blob(descriptor: Any) -> Any:
        return json.loads(layout.joinpath("blobs", *descriptor["digest"].split(":")).read_bytes())

    try:
        (manifest,) = json.loads((layout / "index.json").read_bytes())["manifests"]
        config = blob(manifest)["config"]
        return config["digest"].partition(":")[2], blob(config)
    except (OSError, ValueError, KeyError) as error:
        raise ImageError(
            f"Cannot read the settings of the image {source.name}: {error!r}.",
            remedy="Make a SIF file of it with `apptainer pull`, and give that as the image.",
        ) from error


async def _config_in_sif(sif: Path) -> Mapping[str, Any] | None:
    listing = await run_process(commands.program(), "sif", "list", str(sif))
    for number in re.findall(r"^(\d+) .*\|JSON\.Generic", listing.stdout, re.MULTILINE):
        dumped = await run_process(commands.program(), "sif", "dump", number, str(sif))
        try:
            found = json.loads(dumped.stdout)
        except ValueError:
            continue
        if isinstance(found, dict) and found.keys() & {"Cmd", "Entrypoint", "Env", "WorkingDir"}:
            return found
    return None


async def _restore_owners(rootfs: Path) -> str | None:
    """Give why it failed. Unpacked without privileges, every file belongs to us: to root inside."""
    if os.geteuid() == 0:
        return None
    if not has_other_users():
        return "this account has no subordinate ids"
    done = await as_root.run_job("restore-owners", rootfs, timeout=None, ends_with_us=True)
    return None if done.ok else f"the cache cannot hold files of other users ({done.error_text})"
