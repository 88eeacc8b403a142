"""`doctor` for Podman: the account's session and settings, and the rules that confine it."""

import contextlib
import os
import pwd
from pathlib import Path

from ..._model.checks import Check
from ..._model.project import Service
from ..._runtime.paths import read_if_there
from . import obstacles, privileges
from .client import StoreAddress, login
from .host import Host

LINGERING = Path("/var/lib/systemd/linger")
SELINUX_MODE = Path("/sys/fs/selinux/enforce")
_LINGER = "Run `loginctl enable-linger`, or ask an administrator to."


def user_namespaces(host: Host) -> Check:
    name = "user namespaces"
    if host.rootless and not host.remote and (found := obstacles.user_namespaces()):
        detail = f"{found.detail} Podman may stop working when its pause process ends."
        return Check(name, "warn", detail, found.fix)
    return Check(name, "ok", "allowed" if host.rootless else "not needed for rootful Podman")


def runtime_folder(host: Host) -> Check:
    name, given = "runtime folder", os.environ.get(login.FOLDER)
    if given and host.rootless and not host.remote and not login.is_ours(given):
        detail = (
            f"{login.FOLDER} is {given}, which is missing or not yours. Sandboxes do without it, "
            "but your own podman commands will fail."
        )
        return Check(name, "warn", detail, f"Run `unset {login.FOLDER}`.")
    return Check(name, "ok", host.info["store"]["runRoot"])


def session(host: Host) -> Check:
    name = "login session"
    if not host.rootless:
        return Check(name, "ok", "not needed for rootful Podman")
    if host.remote:
        fix = "Unless it is a podman machine, run `loginctl enable-linger` on the server."
        return Check(name, "skip", "We cannot see whether a logout would stop the server.", fix)
    if not login.runs_systemd():
        return Check(name, "ok", "not needed without systemd")
    env = StoreAddress.current().env
    has_manager = env[login.BUS] != login.NO_BUS
    folders = (host.info["store"]["runRoot"], env.get(login.FOLDER, ""))
    if has_manager or any(Path(each).is_relative_to(login.session_folder()) for each in folders):
        if _lingers():
            return Check(name, "ok", "it lingers, so sandboxes outlast a logout")
        detail = (
            "When you log out of this machine, systemd stops your containers, even under nohup "
            "or in a batch job. Their samples get no score."
        )
        return Check(name, "warn", detail, _LINGER)
    detail = (
        "There is none. Sandboxes start, but if two jobs share this store on this machine, the "
        "end of one can cut the other's networks."
    )
    return Check(name, "warn", detail, f"{_LINGER} Or give each job a store of its own.")


def _lingers() -> bool:
    with contextlib.suppress(KeyError, OSError):
        return (LINGERING / pwd.getpwuid(os.geteuid()).pw_name).exists()
    return False


def user_mapping(host: Host) -> Check:
    if loss := privileges.lost_hardening(host):
        return Check("user mapping", "warn", loss, privileges.KEEP_HARDENING)
    mode = host.configured_userns
    if mode in ("", "host"):
        return Check("user mapping", "ok", "Podman's usual one")
    detail = f"your settings say {mode}, which sandboxes set aside so that root stays root"
    return Check("user mapping", "ok", detail)


def keyring(host: Host) -> Check:
    name = "keyring"
    if not host.rootless:
        return Check(name, "ok", "root's quota of kernel keys is ample")
    if host.remote:
        detail = "We cannot see the server's quota of kernel keys, which is often 200 containers."
        fix = "For more, set keyring = false under [containers] in the server's containers.conf."
        return Check(name, "skip", detail, fix)
    if not privileges.shares_keyring(Service(name="any"), host):
        detail = "Under your seccomp settings each container takes a kernel key, of about 200."
        return Check(name, "warn", detail, "For more, have kernel.keys.maxkeys raised.")
    # A line is "UID: REFERENCES KEYS/MADE USED/QUOTA BYTES/QUOTA".
    rows = (line.split() for line in read_if_there("/proc/key-users").splitlines())
    quota = next((row[3] for row in rows if row[0] == f"{os.geteuid()}:"), "0/1")
    used, allowed = map(int, quota.split("/"))
    if used >= allowed * 0.9:
        detail = f"You use {used} of {allowed} kernel keys, and each privileged service needs one."
        return Check(name, "warn", detail, "Ask an administrator to raise kernel.keys.maxkeys.")
    return Check(name, "ok", "ordinary sandboxes take none of your quota of kernel keys")


def selinux(host: Host) -> Check:
    name, root = "SELinux", host.info["store"]["graphRoot"]
    if not host.selinux:
        return Check(name, "ok", "off")
    if host.remote:
        fix = "Run `dash-sandboxes doctor` on the server, if its store has been moved."
        return Check(name, "skip", "It is on, and we cannot see the server's labels.", fix)
    if read_if_there(SELINUX_MODE).strip() == "0":
        return Check(name, "ok", "permissive")
    label = label_of(Path(root, host.info["store"]["graphDriverName"]))
    if label is None:
        return Check(name, "skip", f"Cannot read the label of {root}.", label_fix(host, root))
    if ":container_" in label or ":data_home_t" in label:
        return Check(name, "ok", "enforcing; services that mount host files run without a label")
    detail = f"The store in {root} has the label {label}, so an image's programs cannot be run."
    return Check(name, "fail", detail, label_fix(host, root))


def label_of(path: Path) -> str | None:
    try:
        return os.getxattr(path, "security.selinux").rstrip(b"\0").decode()
    except OSError:
        return None


def label_fix(host: Host, folder: str) -> str:
    usual = "$HOME/.local/share" if host.rootless else "/var/lib"
    return (
        f"For SELinux, run `sudo semanage fcontext -a -e {usual}/containers/storage {folder}` and "
        f"`sudo restorecon -R {folder}`."
    )
