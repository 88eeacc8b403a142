"""What `doctor --provider apptainer` looks at."""

import contextlib
import re
import shutil

from ..._errors import SandboxError, UnsupportedError
from ..._model.checks import Check
from ..._model.project import Limits
from ..._runtime.paths import CACHE_REMEDY, cache_dir
from ..._runtime.processes import run_process
from .. import rlimits
from ..trial import trial_sandbox
from ..trial_warnings import held_back
from . import commands, file_systems, switches, users
from .engine import LIMITS_REMEDY, SCRATCH_REMEDY, ApptainerEngine
from .removal import scratch_root

NAMES = (
    "Apptainer",
    "Namespaces",
    "Other users",
    "Disk",
    "File systems",
    "ulimit",
    "Sandbox",
    "Limits",
)

_OLDEST = (1, 3)
_ENOUGH_ROOM = 5 << 30


async def run_checks() -> list[Check]:
    try:
        version = await _version()
    except SandboxError as error:
        return [Check.failed("Apptainer", error)]
    checks = [version, _namespaces(), _users(), _room(), _file_systems(), rlimits.check()]
    checks.append(await _sandbox([check.detail for check in checks if check.status != "ok"]))
    return checks if checks[-1].status == "fail" else [*checks, await _limits()]


async def _version() -> Check:
    result = await run_process(commands.program(), "--version", timeout=60)
    if not (found := re.search(r"(\d+)\.(\d+)\S*", result.stdout)):
        return Check("Apptainer", "fail", result.error_text, "Install it again.")
    if (int(found[1]), int(found[2])) < _OLDEST:
        return Check("Apptainer", "fail", found[0], "Install Apptainer 1.3 or later.")
    return Check("Apptainer", "ok", f"{found[0]} at {commands.program()}")


def _namespaces() -> Check:
    if off := switches.switched_off():
        detail = ", ".join(f"{name} is 0" for name in off)
        return Check("Namespaces", "fail", detail, " ".join(map(switches.remedy_for, off)))
    if switches.apparmor_restricts():
        detail = "AppArmor allows user namespaces only to programs that have a profile"
        return Check("Namespaces", "warn", detail, switches.APPARMOR_REMEDY)
    return Check("Namespaces", "ok", "no kind that a sandbox needs is switched off")


def _users() -> Check:
    if lack := users.lack(scratch_root()):
        return Check("Other users", "warn", lack.problem, lack.remedy)
    return Check("Other users", "ok", "commands can run as any of an image's users")


def _room() -> Check:
    try:
        free = shutil.disk_usage(scratch_root()).free
    except OSError as error:
        return Check("Disk", "fail", f"{scratch_root()}: {error.strerror}", SCRATCH_REMEDY)
    detail = f"{free / (1 << 30):.1f} GiB for sandboxes' files in {scratch_root()}"
    if free < _ENOUGH_ROOM:
        return Check("Disk", "warn", detail, SCRATCH_REMEDY)
    return Check("Disk", "ok", detail)


def _file_systems() -> Check:
    try:
        why = file_systems.why_fuse(cache_dir("apptainer"), scratch_root())
    except SandboxError as error:
        return Check.failed("File systems", error, CACHE_REMEDY)
    if why:
        return Check("File systems", "warn", f"{why}, so sandboxes need FUSE", file_systems.REMEDY)
    return Check("File systems", "ok", "the cache and the sandboxes' files suit an overlay")


async def _sandbox(known: list[str]) -> Check:
    """`known` is what other checks have found."""
    try:
        with held_back() as warnings:
            async with trial_sandbox(ApptainerEngine()):
                pass
    except SandboxError as error:
        fix = "Apptainer needs unprivileged user namespaces, and Linux 5.11 or FUSE."
        remedy = fix if error.remedy in (None, commands.DOCTOR) else error.remedy
        return Check("Sandbox", "fail", error.problem, remedy)
    if news := [each for each in warnings if not any(detail in each for detail in known)]:
        return Check("Sandbox", "warn", "\n".join(news), "See the manual's Providers page.")
    return Check("Sandbox", "ok", "one started, with a writable layer of its own")


async def _limits() -> Check:
    engine = ApptainerEngine()
    try:
        # The check says what the warning would, or the error that strict mode makes of it.
        with held_back(), contextlib.suppress(UnsupportedError):
            async with trial_sandbox(engine, Limits(memory=256 << 20, cpus=1, pids=64)):
                pass
    except SandboxError as error:
        return Check.failed("Limits", error, LIMITS_REMEDY)
    if engine.cgroup_error is None:
        return Check("Limits", "ok", "Apptainer accepts limits on memory, CPUs and processes")
    return Check("Limits", "warn", f"not enforced: {engine.cgroup_error}", LIMITS_REMEDY)
