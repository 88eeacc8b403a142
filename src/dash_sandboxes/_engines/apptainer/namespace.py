"""A script that does one of `_JOBS` as root of a new user namespace.

    python -I -S namespace.py RANGES JOB FOLDER [ARGUMENT...]

RANGES is JSON: the subordinate ids, null, or a mapping that names namespaces to join. It runs
at every start of a sandbox, so it imports nothing of ours.
"""

import contextlib
import ctypes
import errno
import json
import os
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

FAILED = 75
# In place of RANGES: we are root of such a namespace already.
INSIDE = "inside"

_CLONE_NEWNS, _CLONE_NEWUSER, _CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
_MS_NOSUID, _MS_NODEV, _MS_NOEXEC, _MS_REC, _MS_SLAVE = 2, 4, 8, 0x4000, 0x80000
# Where Apptainer's unpacker notes the owner that it was not allowed to set.
_OWNER_NOTE = "user.rootlesscontainers"


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _enter(ranges: list[list[int]] | None) -> None:
    uid, gid = os.geteuid(), os.getegid()
    if ranges is None:
        _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {uid} 1")
        Path("/proc/self/gid_map").write_text(f"0 {gid} 1")
        return
    # Only a process outside the namespace may map more than our own id.
    (first_uid, uids), (first_gid, gids) = ranges
    script = (
        f"read go && newuidmap $PPID 0 {uid} 1 1 {first_uid} {uids}"
        f" && newgidmap $PPID 0 {gid} 1 1 {first_gid} {gids}"
    )
    waiting, go = os.pipe()
    as_stdin = [(os.POSIX_SPAWN_DUP2, waiting, 0)]
    mapper = os.posix_spawn("/bin/sh", ["sh", "-c", script], os.environ, file_actions=as_stdin)
    _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
    os.write(go, b"\n")
    if os.waitpid(mapper, 0)[1]:
        raise OSError(errno.EPERM, "cannot map the subordinate ids")


def _join(user: str | None, network: str | None) -> None:
    """Real root joins no user namespace."""
    given = ((user, _CLONE_NEWUSER), (network, _CLONE_NEWNET))
    for descriptor, kind in [(os.open(path, os.O_RDONLY), kind) for path, kind in given if path]:
        _call("setns", descriptor, kind)
    _call("unshare", _CLONE_NEWNS)
    _call("mount", None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None)


def _run(folder: Path, steps: str, *command: str) -> None:
    """Mount what `steps` asks for in `folder`, and become `command`."""
    os.chdir(folder)  # the options cannot hold a path with a comma or a colon
    asked = json.loads(steps)
    for path, options in asked.get("tmpfs", {}).items():
        _mount_tmpfs(path, options)
    if "mount_points" in asked:
        _mount_overlay()
        _make_mount_points(asked["mount_points"])
    os.execv(command[0], command)


def _mount_tmpfs(path: str, options: list[str]) -> None:
    flags = _MS_NOSUID | _MS_NODEV | (0 if "exec" in options else _MS_NOEXEC)
    data = ",".join(option for option in options if "=" in option)
    _call("mount", b"tmpfs", path.encode(), b"tmpfs", ctypes.c_ulong(flags), data.encode())


def _mount_overlay() -> None:
    """At root/.

    Apptainer's own --overlay leaves out `userxattr`. Without it an unprivileged overlay cannot mark
    a folder as replaced, and deleting any folder of the image fails with an I/O error.
    """
    os.setxattr("layer", "user.probe", b"")  # the kernel would mount it anyway, and fail later
    options = b"lowerdir=image,upperdir=layer/upper,workdir=layer/work,userxattr"
    _call("mount", b"overlay", b"root", b"overlay", ctypes.c_ulong(0), options)


@contextlib.contextmanager
def _rooted_at(root: str) -> Iterator[None]:
    """So that the image's links lead where they will in the sandbox."""
    outside = os.open("/", os.O_RDONLY), os.open(".", os.O_RDONLY)
    os.chroot(root)
    yield
    os.fchdir(outside[0])
    os.chroot(".")
    os.fchdir(outside[1])


def _make_mount_points(is_folder: dict[str, bool]) -> None:
    os.umask(0o022)
    with _rooted_at("root"):
        for target, folder in is_folder.items():
            if not (path := Path(target).resolve()).exists():
                (path if folder else path.parent).mkdir(parents=True, exist_ok=True)
                path.touch()


def _delete(folder: Path) -> None:
    os.execvp("rm", ["rm", "-rf", "--", str(folder)])


def _copy(folder: Path, source: str, *command: str) -> None:
    os.execvp(command[0], [*command, source, str(folder)])


def _read(folder: Path, image: str, *command: str) -> None:
    """`command` reads both."""
    os.execvp(command[0], command)


def _fill(folder: Path, rootfs: str, target: str) -> None:
    with _rooted_at(rootfs):
        real = Path(target).resolve()
        has_it = real.is_dir()
    if has_it and not any(folder.iterdir()):
        os.execvp("cp", ["cp", "-a", "-T", "--", f"{rootfs}{real}", str(folder)])


def _restore_owners(rootfs: Path) -> None:
    os.setxattr(rootfs, _OWNER_NOTE, b"")  # fails where the unpacker's notes were lost too
    for path in (rootfs, *rootfs.rglob("*")):
        if not path.is_symlink() and _OWNER_NOTE in os.listxattr(path):
            note, mode = os.getxattr(path, _OWNER_NOTE), stat.S_IMODE(path.stat().st_mode)
            os.removexattr(path, _OWNER_NOTE)
            os.chown(path, *_owner_in(note))
            path.chmod(mode)  # chown clears the setuid bits


def _owner_in(note: bytes) -> tuple[int, int]:
    """A protocol buffer: tag 8 and the uid, tag 16 and the gid. All ones stands for root."""
    numbers, value, shift = [], 0, 0
    for byte in note:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(0 if value == 0xFFFFFFFF else value)
            value = shift = 0
    fields = dict(zip(numbers[::2], numbers[1::2], strict=False))
    return fields.get(8, 0), fields.get(16, 0)


_JOBS: dict[str, Callable[..., None]] = {
    "run": _run,
    "copy": _copy,
    "read": _read,
    "fill": _fill,
    "delete": _delete,
    "restore-owners": _restore_owners,
}

if __name__ == "__main__":
    try:
        if sys.argv[1] != INSIDE:
            where = json.loads(sys.argv[1])
            _join(**where) if isinstance(where, dict) else _enter(where)
        _JOBS[sys.argv[2]](Path(sys.argv[3]), *sys.argv[4:])
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(FAILED)
