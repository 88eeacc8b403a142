"""What `doctor --provider apptainer` looks at."""

import contextlib
import re
import shutil

from ..._errors import SandboxError, UnsupportedError
from ..._model.checks import Check
from ..._model.project import Limits
from ..._runtime.logs import logger
from ..._runtime.processes import run_process
from ..trial import trial_sandbox
from . import commands
from .engine import LIMITS_REMEDY, SCRATCH_REMEDY, ApptainerEngine
from .removal import scratch_root
from .subordinate_ids import has_other_users

_OLDEST = (1, 3)
_ENOUGH_ROOM = 5 << 30


async def run_checks() -> list[Check]:
    try:
        version = await _version()
    except SandboxError as error:
        return [Check.failed("Apptainer", error)]
    checks = [version, _users(), _room()]
    try:
        async with trial_sandbox(ApptainerEngine()):
            checks.append(Check("Sandbox", "ok", "one started, with a writable layer of its own"))
        checks.append(await _limits())
    except SandboxError as error:
        fix = "Apptainer needs unprivileged user namespaces, and Linux 5.11 or FUSE."
        remedy = fix if error.remedy in (None, commands.DOCTOR) else error.remedy
        checks.append(Check("Sandbox", "fail", error.problem, remedy))
    return checks


async def _version() -> Check:
    result = await run_process(commands.program(), "--version", timeout=60)
    if not (found := re.search(r"(\d+)\.(\d+)\S*", result.stdout)):
        return Check("Apptainer", "fail", result.error_text, "Install it again.")
    if (int(found[1]), int(found[2])) < _OLDEST:
        return Check("Apptainer", "fail", found[0], "Install Apptainer 1.3 or later.")
    return Check("Apptainer", "ok", f"{found[0]} at {commands.program()}")


def _users() -> Check:
    if has_other_users():
        return Check("Other users", "ok", "commands can run as any of an image's users")
    return Check(
        "Other users",
        "warn",
        "this account has no subordinate ids, so everything in a sandbox runs as root",
        "Ask for 65536 ids in /etc/subuid and /etc/subgid, and for newuidmap.",
    )


def _room() -> Check:
    try:
        free = shutil.disk_usage(scratch_root()).free
    except OSError as error:
        return Check("Disk", "fail", f"{scratch_root()}: {error.strerror}", SCRATCH_REMEDY)
    detail = f"{free / (1 << 30):.1f} GiB for sandboxes' files in {scratch_root()}"
    if free < _ENOUGH_ROOM:
        return Check("Disk", "warn", detail, SCRATCH_REMEDY)
    return Check("Disk", "ok", detail)


async def _limits() -> Check:
    engine = ApptainerEngine()
    # The check says what the warning would, or the error that strict mode makes of it.
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with contextlib.suppress(UnsupportedError):
            async with trial_sandbox(engine, Limits(memory=256 << 20, cpus=1, pids=64)):
                pass
    finally:
        logger.disabled = was_disabled
    if engine.cgroup_error is None:
        return Check("Limits", "ok", "Apptainer accepts limits on memory, CPUs and processes")
    return Check("Limits", "warn", f"not enforced: {engine.cgroup_error}", LIMITS_REMEDY)
