"""`doctor` for Podman: what can be told about a host that has no image yet."""

import contextlib
import os
import shutil
from collections.abc import AsyncIterator
from pathlib import Path

from ..._errors import EngineError, SandboxError
from ..._guest import guest_folder
from ..._model.checks import Check
from ..._model.project import Attachment, Network, Project, Service
from ..._runtime.tasks import shielded
from .. import rlimits
from ..host_files import file_system, is_on_the_network
from ..trial import trial_sandbox
from . import account_checks, archives, networks, obstacles
from .client import DOCTOR, Podman, StoreAddress
from .client.failures import TUN_FIX
from .engine import PodmanEngine
from .host import Host, cgroups_are_hybrid, describe, probe, read_info
from .image_store import store_of

NAMES = (
    *("podman", "runtime", "subordinate ids", "storage", "cgroups", "machine", "user namespaces"),
    *("runtime folder", "login session", "user mapping", "keyring", "SELinux", "network tools"),
    *("ulimit", "guest program", "default network"),
)

_USUAL_IDS = 65536
_GIB = 1024**3
_LOW_SPACE = 5 * _GIB
_LIMITS = ("memory", "cpu", "cpuset", "pids")


async def run_checks() -> list[Check]:
    checks = await host_checks()
    if checks[0].status == "fail":
        return checks
    return [*checks, await _default_network(await probe())]


async def host_checks() -> list[Check]:
    """Those that start nothing."""
    try:
        StoreAddress.current()
        try:
            info = await read_info()
        except EngineError as error:
            causes, _ = obstacles.find()
            fix = "Put right what follows." if causes else error.remedy
            return [Check("podman", "fail", error.problem, fix), *causes]
        host = describe(info)
    except EngineError as error:  # it is missing or too old
        return [Check.failed("podman", error)]
    mode = ("remote, " if host.remote else "") + ("rootless" if host.rootless else "rootful")
    return [
        Check("podman", "ok", f"{host.version_text}, {mode}, {host.architecture}"),
        runtime(host),
        subordinate_ids(host),
        storage(host),
        cgroups(host),
        machine(host),
        account_checks.user_namespaces(host),
        account_checks.runtime_folder(host),
        account_checks.session(host),
        account_checks.user_mapping(host),
        account_checks.keyring(host),
        account_checks.selinux(host),
        network_tools(host),
        Check("ulimit", "skip", "A remote server has its own.") if host.remote else rlimits.check(),
        _guest(host),
    ]


async def local_images() -> list[str]:
    return await Podman().image_names()


async def enforces_memory_limit() -> bool:
    return "memory" in (await probe()).controllers


def runtime(host: Host) -> Check:
    if host.runtime != host.default_runtime:
        detail = f"{host.runtime}, because {host.default_runtime} refuses this host's cgroups"
        return Check("runtime", "ok", detail)
    if host.runtime == "crun" and not host.remote and cgroups_are_hybrid():
        detail = "crun refuses cgroups in hybrid mode, and there is no other runtime."
        return Check("runtime", "fail", detail, "Install runc.")
    return Check("runtime", "ok", host.runtime)


def subordinate_ids(host: Host) -> Check:
    name = "subordinate ids"
    if not host.rootless:
        return Check(name, "ok", "not needed for rootful Podman")
    maps = host.id_ranges("uidmap"), host.id_ranges("gidmap")
    # Each map also holds the user's own id.
    count = min(sum(row["size"] for row in ranges) - 1 for ranges in maps)
    if count >= _USUAL_IDS - 1:
        return Check(name, "ok", f"{count:,}")
    if count > 0:
        detail = f"There are {count:,}. Images that use higher ids, such as nobody's, will fail."
        return Check(name, "warn", detail, obstacles.ids_fix())
    detail = "This account has none, so most images cannot be pulled and only root can run."
    return Check(name, "fail", detail, obstacles.ids_fix())


def storage(host: Host) -> Check:
    store = host.info["store"]
    driver, root = store["graphDriverName"], store["graphRoot"]
    kind, options = ("", []) if host.remote else file_system(Path(root))
    move = "Set `graphroot` in ~/.config/containers/storage.conf to a folder on a local disk"
    label = f" {account_checks.label_fix(host, 'FOLDER')}" if host.selinux else ""
    if is_on_the_network(kind):
        detail = f"{root} is on {kind}, which cannot give files to a container's users."
        return Check("storage", "fail" if host.rootless else "warn", detail, f"{move}.{label}")
    if "noexec" in options:
        detail = f"{root} is mounted noexec."
        return Check("storage", "fail", detail, f"{move} where programs can run.{label}")
    if driver == "vfs":
        fix = (
            'Set driver = "overlay" under [storage] in ~/.config/containers/storage.conf, after '
            "`podman system reset`, which deletes all your images and containers."
        )
        return Check("storage", "warn", "vfs copies the whole image for each container.", fix)
    free = store.get("graphRootAllocated", 0) - store.get("graphRootUsed", 0)
    if not host.remote:
        free = shutil.disk_usage(root).free
    detail = f"{driver} in {root}, {free / _GIB:.1f} GiB free"
    if free < _LOW_SPACE:
        return Check("storage", "warn", detail, f"Run `podman image prune`. {move}.{label}")
    return Check("storage", "ok", detail)


def cgroups(host: Host) -> Check:
    missing = [name for name in _LIMITS if name not in host.controllers]
    if not missing:
        return Check("cgroups", "ok", f"version {host.cgroup_version}, with {', '.join(_LIMITS)}")
    if not host.rootless:
        fix = "Enable these controllers on the kernel's command line, or in the outer container."
    elif host.cgroup_version == 1:
        fix = "Boot with cgroups version 2: systemd.unified_cgroup_hierarchy=1."
    elif host.cgroup_manager != "systemd":
        fix = "Run under a systemd user session: `loginctl enable-linger`, then log in again."
    else:
        fix = (
            "Ask an administrator to put `Delegate=cpu cpuset memory pids` under [Service] in "
            "/etc/systemd/system/user@.service.d/delegate.conf, then log in again."
        )
    return Check("cgroups", "warn", f"Limits on {', '.join(missing)} are not enforced.", fix)


def machine(host: Host) -> Check:
    cpus, memory = host.info["host"]["cpus"], host.info["host"]["memTotal"] / _GIB
    detail = f"a {cpus}-CPU machine with {memory:.1f} GiB of memory"
    # Two sandboxes run for each CPU. The kernel keeps about a tenth of the memory for itself.
    if memory >= 0.85 * max(3, cpus):
        return Check("machine", "ok", detail)
    fix = "Lower --max-sandboxes."
    if host.remote:
        fix += " Or stop a podman machine, and run `podman machine set --memory 8192`."
    detail = f"On {detail}, commands may be killed for lack of memory when many samples run."
    return Check("machine", "warn", detail, fix)


_NOT_ONLINE = "only sandboxes that are offline or have an allow-list start."


def network_tools(host: Host) -> Check:
    name, facts = "network tools", host.info["host"]
    tools = [host.network_backend]
    if host.rootless:
        helper = facts.get("rootlessNetworkCmd") or "slirp4netns"
        tools.append(helper)
        if not (facts.get(helper) or {}).get("executable"):
            fix = f"Install {'passt' if helper == 'pasta' else helper}."
            return Check(name, "fail", f"Without {helper}, {_NOT_ONLINE}", fix)
        if not host.remote and not os.access("/dev/net/tun", os.R_OK | os.W_OK):
            detail = f"You cannot open /dev/net/tun, so {_NOT_ONLINE}"
            return Check(name, "fail", detail, TUN_FIX)
    pair = {each: Service(name=each, networks={"default": Attachment()}) for each in ("a", "b")}
    try:
        networks.check_name_lookup(Project(services=pair, networks={"default": Network()}), host)
    except SandboxError as error:
        return Check.failed(name, error)
    return Check(name, "ok", ", ".join(tools))


def _guest(host: Host) -> Check:
    try:
        return Check("guest program", "ok", str(guest_folder(host.architecture)))
    except EngineError as error:
        return Check.failed("guest program", error)


@contextlib.asynccontextmanager
async def trial_image(host: Host) -> AsyncIterator[str]:
    """One that holds only the guest."""
    image = f"localhost/dash-sandboxes-doctor:{os.urandom(6).hex()}"
    ticket = StoreAddress.current().watch_image(image)
    await Podman().import_image(archives.of_guest(host.architecture, "guest"), image)
    try:
        yield image
    finally:
        await shielded(Podman().remove("image", [image]))
        ticket.release()


async def _default_network(host: Host) -> Check:
    """Starts one as a compose file would."""
    name, engine = "default network", PodmanEngine(store_of(host), None)
    try:
        async with trial_image(host) as image, trial_sandbox(engine, image=image, online=True):
            return Check(name, "ok", "a service started on a compose file's default network")
    except SandboxError as error:
        fix = "See Networks on the manual's Troubleshooting page. Offline sandboxes need none."
        return Check(name, "fail", error.problem, (error.remedy or DOCTOR).replace(DOCTOR, fix))
