"""Which file systems can hold a sandbox's layers. The list is Apptainer's own.

On GPFS and PanFS the kernel mounts an overlay and then fails commands with "Stale file handle",
so a mount that succeeds proves nothing.
"""

from pathlib import Path

from ..._errors import UnsupportedError
from ..host_files import file_system, is_on_the_network

REMEDY = (
    "Put XDG_CACHE_HOME and image folders on a local disk or NFS, and APPTAINER_TMPDIR on a local "
    "disk. Anywhere else they need Apptainer 1.3.6 or later, fuse-overlayfs and /dev/fuse."
)
_NOT_BELOW = frozenset({"lustre", "gpfs", "panfs", "ecryptfs", "fuse", "fuseblk"})
_NOT_ABOVE = frozenset({"nfs", "nfs4", "lustre", "gpfs", "panfs", "ecryptfs"})


def network_file_system(path: Path) -> str | None:
    """Its server knows an account by one id, and refuses files to the subordinate ones."""
    kind, _ = file_system(path)
    return kind if is_on_the_network(kind) else None


def why_fuse(image: Path, scratch: Path) -> str | None:
    """What keeps the kernel's overlay from joining these two, if anything does."""
    for path, unfit in ((image, _NOT_BELOW), (scratch, _NOT_ABOVE)):
        kind, _ = file_system(path)
        if kind.partition(".")[0] in unfit:
            return f"{path} is on {kind}, where the kernel's overlay does not work"
    return None


def require_fuse(mounts: str, why: str) -> None:
    """`mounts` is the instance's table.

    Before 1.3.6 Apptainer uses the kernel's overlay all the same, and any version does for an
    unfit upper layer. Without fuse-overlayfs it drops the writable layer and starts anyway.
    """
    kinds = [fields[2] for fields in map(str.split, mounts.splitlines()) if fields[1] == "/"]
    if not (kinds and kinds[-1].startswith("fuse")):
        raise UnsupportedError(f"{why}, and Apptainer did not use FUSE instead.", remedy=REMEDY)
