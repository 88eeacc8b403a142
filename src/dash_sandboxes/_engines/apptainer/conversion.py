"""Unpacks an image into the cache, once for all the runs that share it.

Every image becomes a folder, because mounting a SIF needs FUSE or a setuid Apptainer. An entry is
never changed, nor deleted while a run holds it: a link names the current one.
"""

import asyncio
import contextlib
import json
import os
import re
import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..._errors import ImageError, host_errors
from ..._images.budget import NO_ROOM, says_disk_is_full
from ..._images.claim import Claim
from ..._images.retrying import patiently
from ..._images.stock import Stock
from ..._runtime.once import per_process
from ..._runtime.paths import CACHE_REMEDY, cache_dir
from ..._runtime.processes import run_process
from .. import podman_images
from ..host_files import file_system, key_of
from . import as_root, commands, removal
from .file_systems import network_file_system
from .image import FORMAT, UnpackedImage, write_record
from .shelf import IMPORTED, ConvertedImages, size_in, temporary
from .subordinate_ids import NO_IDS, has_other_users, subordinate_ids

_OCI_TRANSPORTS = ("docker:", "docker-archive:", "docker-daemon:", "oci:", "oci-archive:")

# `pull_policy: always` means once a process.
_converted = per_process(set[Path])


@dataclass(frozen=True, kw_only=True)
class Source:
    name: str  # as the user wrote it
    kind: Literal["uri", "path", "podman"]
    address: str  # for `apptainer build`; or the id of a Podman image
    version: object = None  # changes when the contents do


def link_of(address: str, version: object = None) -> Path:
    key = key_of(FORMAT, address, version, subordinate_ids(), os.uname().machine)
    return cache_dir("apptainer") / key


def imported_link(what: str) -> Path:
    """For the full name of an image, or the fingerprint of a build."""
    return link_of(what, IMPORTED)


def cached(source: Source) -> UnpackedImage | None:
    return UnpackedImage.from_entry(link_of(source.address, source.version).resolve())


async def convert(source: Source, claim: Claim, *, again: bool = False) -> UnpackedImage:
    link = link_of(source.address, source.version)
    with host_errors(f"write to the image cache {link.parent}", CACHE_REMEDY):
        if not again and (image := cached(source)):
            return image
        shelf, waiting = ConvertedImages(), f"Waiting for another run to convert {source.name}"
        async with (
            claim.fetching(shelf),
            Stock(shelf).locks.alone(f"convert {link.name}", lambda: claim.say(waiting)),
        ):
            if (image := cached(source)) and (not again or link in _converted()):
                return image
            claim.say(f"Converting {source.name} for Apptainer")
            image = await add_entry(source, [link], claim)
            _converted().add(link)
            return image


async def add_entry(
    source: Source, links: Sequence[Path], claim: Claim, *, imported_id: str = ""
) -> UnpackedImage:
    shelf = ConvertedImages()
    async with unpacked(source, claim) as (work, digest):
        size = await asyncio.to_thread(size_in, work / "entry")
        if imported_id:
            (work / "entry" / IMPORTED).write_text(imported_id)
        entry = links[0].with_name(f"{links[0].name}-{digest[:12]}")
        await claim.hold(shelf, entry.name)
        try:
            (work / "entry").rename(entry)
        except OSError:
            if not UnpackedImage.from_entry(entry):
                raise
        await claim.add(shelf, shelf.describe(entry.name, size, [source.name]))
        for link in links:
            (work / "link").symlink_to(entry.name)
            (work / "link").replace(link)
    image = UnpackedImage.from_entry(entry.resolve())
    assert image
    return image


@contextlib.asynccontextmanager
async def unpacked(source: Source, claim: Claim) -> AsyncIterator[tuple[Path, str]]:
    """A folder that holds its `entry`, and a digest that tells this version of it from others."""
    async with temporary(cache_dir("apptainer"), "partial") as work:
        (work / "entry").mkdir()
        async with temporary(_place_for_scratch(work), "dash-sandboxes-build") as scratch:
            digest = await _unpack(source, work, scratch, claim)
        yield work, digest


def layout_in(work: Path) -> Path:
    """Where Apptainer has left an OCI image's layers."""
    return work / "layers" / "cache" / "blob"


_ROOM_FOR_AN_IMAGE = 20 << 30


def _place_for_scratch(work: Path) -> Path:
    """The cache has room for an image, but Apptainer's manual bars a network file system here."""
    local = removal.scratch_root()
    if not network_file_system(work) or network_file_system(local):
        return work
    is_usable = os.access(local, os.W_OK) and "noexec" not in file_system(local)[1]
    return local if is_usable and shutil.disk_usage(local).free > _ROOM_FOR_AN_IMAGE else work


async def _unpack(source: Source, work: Path, scratch: Path, claim: Claim) -> str:
    address, rootfs = source.address, work / "entry" / "rootfs"
    if source.kind == "podman":
        await podman_images.save(address, work / "image.tar", claim)
        address = "docker-archive:image.tar"
    # The user's registry settings apply. The layers are kept only until we have read the config.
    env = {name: value for name, value in os.environ.items() if not _changes_the_build(name)}
    env |= {"APPTAINER_CACHEDIR": str(work / "layers"), "APPTAINER_TMPDIR": str(scratch)}

    async def build() -> None:
        await removal.delete(rootfs)  # an earlier try may have left some
        argv = (commands.program(), "--quiet", "build", "--sandbox", str(rootfs), address)
        result = await run_process(*argv, env=env, cwd=work, timeout=None, ends_with_us=True)
        if not result.ok:
            raise _build_error(source, result.error_text)

    remote = address.partition("://")[2] if source.kind == "uri" and not source.version else ""
    await (patiently(build, remote, claim) if remote else build())
    if address.startswith(_OCI_TRANSPORTS):
        digest, config = _config_in_layout(layout_in(work), source)
        settings, architecture = config.get("config") or {}, config.get("architecture") or ""
        owners_lost = await _restore_owners(rootfs)
        write_record(rootfs.parent, settings, owners_lost, architecture, f"sha256:{digest}")
        return digest
    # A SIF from a library or an ORAS registry was downloaded to the cache.
    files = [Path(address)] if source.kind == "path" else (work / "layers").rglob("*")
    sif = next((path for path in files if path.is_file()), None)
    write_record(rootfs.parent, await _config_in_sif(sif) if sif else None, None)
    return key_of(source.version or (sif and sif.name))


def _build_error(source: Source, said: str) -> ImageError:
    if says_disk_is_full(said):
        remedy = f"Make room in XDG_CACHE_HOME and APPTAINER_TMPDIR, or move them. {NO_ROOM}"
    else:
        remedy = (
            "Check the name. On a machine with no route to the registry, give the path of a SIF "
            "file, or bring the image with `dash-sandboxes images export` and `images import`."
        )
    return ImageError(f"Apptainer could not get the image {source.name}: {said}", remedy=remedy)


def _changes_the_build(variable: str) -> bool:
    pattern = r"(APPTAINER|SINGULARITY)_(BIND|BINDPATH|MOUNT|DISABLE_CACHE|CACHEDIR|TMPDIR)"
    return re.fullmatch(pattern, variable) is not None


def manifest_in(layout: Path) -> Any:
    (manifest,) = json.loads((layout / "index.json").read_bytes())["manifests"]
    return json.loads(blob_in(layout, manifest).read_bytes())


def blob_in(layout: Path, descriptor: Mapping[str, Any]) -> Path:
    return layout.joinpath("blobs", *descriptor["digest"].split(":"))


def _config_in_layout(layout: Path, source: Source) -> tuple[str, Mapping[str, Any]]:
    """A folder keeps an image's variables, but not its user, WORKDIR or health check."""
    try:
        config = manifest_in(layout)["config"]
        return config["digest"].partition(":")[2], json.loads(blob_in(layout, config).read_bytes())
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
        return NO_IDS
    done = await as_root.run_job("restore-owners", rootfs, timeout=None, ends_with_us=True)
    return None if done.ok else f"the cache cannot hold files of other users ({done.error_text})"
