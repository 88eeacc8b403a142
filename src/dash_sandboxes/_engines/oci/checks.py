"""What `doctor --provider oci` looks at."""

from ..._errors import SandboxError
from ..._model.checks import Check
from ..._model.project import Limits
from ..podman import checks as of_podman
from ..podman.host import probe
from ..podman.image_store import store_of
from ..podman.layer_folders import copies_images
from ..trial import trial_sandbox
from ..trial_warnings import held_back
from ..worker.uplinks import require_uplink
from . import layers
from .engine import OciEngine
from .inventory import DOCTOR

# Podman's own checks that hold here too.
_SHARED = (
    *("podman", "runtime", "subordinate ids", "storage", "cgroups", "machine", "user namespaces"),
    *("runtime folder", "login session", "ulimit", "guest program"),
)
NAMES = (*_SHARED, "layers", "sandbox", "networks", "way out")


async def run_checks() -> list[Check]:
    listed = await of_podman.host_checks()
    checks = [each for each in listed if each.name in _SHARED]
    if checks[0].status == "fail":
        return checks
    host = await probe()
    if copies_images(host):  # which costs our containers no copy
        checks = [_without_vfs_warning(each) for each in checks]
    try:
        layers.require_usable(host)
    except SandboxError as error:
        return [*checks, Check.failed("layers", error)]
    checks.append(Check("layers", "ok", "the kernel's overlay can use Podman's images"))
    engine = OciEngine(store_of(host), None)
    limits = (
        Limits(memory=256 << 20, pids=64) if {"memory", "pids"} <= host.controllers else Limits()
    )
    try:
        async with of_podman.trial_image(host) as image:
            checks.append(await _trial("sandbox", "one started", engine, image, limits))
            if checks[-1].status != "fail":
                detail = "one started on a network with an allow-list"
                checks.append(
                    await _trial("networks", detail, engine, image, limits, filtered=True)
                )
    except SandboxError as error:
        return [*checks, Check.failed("sandbox", error)]
    return [*checks, _way_out()]


def _without_vfs_warning(check: Check) -> Check:
    is_it = check.name == "storage" and check.detail.startswith("vfs")
    return Check("storage", "ok", "vfs") if is_it else check


async def _trial(
    name: str, detail: str, engine: OciEngine, image: str, limits: Limits, *, filtered: bool = False
) -> Check:
    try:
        with held_back() as warnings:
            async with trial_sandbox(
                engine, limits, image=image, online=filtered, filtered=filtered
            ):
                pass
    except SandboxError as error:
        remedy = None if error.remedy == DOCTOR else error.remedy
        return Check(name, "fail", error.problem, remedy or "Use the podman provider.")
    if warnings:
        return Check(name, "warn", "\n".join(warnings), "See the manual's Troubleshooting page.")
    return Check(name, "ok", detail)


def _way_out() -> Check:
    try:
        return Check("way out", "ok", f"{require_uplink('any')} puts services online")
    except SandboxError as error:
        detail = "Without pasta or slirp4netns, and /dev/net/tun, no service can be online."
        return Check("way out", "warn", detail, error.remedy)
