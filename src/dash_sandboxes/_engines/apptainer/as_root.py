"""Runs a job of `namespace` on files that belong to a sandbox's other users."""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

from ..._runtime.paths import cache_dir
from ..._runtime.processes import Result, run_process
from . import commands, namespace
from .subordinate_ids import as_namespace_root, job_command

_SYSTEM = ("bin", "lib", "lib64", "usr")


async def run_job(job: str, folder: Path, *arguments: str, **options: Any) -> Result:
    """In Apptainer's namespace if need be: Ubuntu's AppArmor allows it one, and Python none."""
    inside = job_command(namespace.INSIDE, job, folder, *arguments)
    outside = inside if os.geteuid() == 0 else as_namespace_root(job, folder, *arguments)
    first = await run_process(*outside, **options)
    if first.returncode != namespace.FAILED or not shutil.which("apptainer"):
        return first
    image = cache_dir("host-view")
    argv = commands.exec_as_root(image, _view_of_host(image, folder, *arguments[:1]), inside)
    second = await run_process(*argv, env=commands.host_environment(), **options)
    return second if second.ok else first


def _view_of_host(image: Path, *folders: Path | str) -> list[commands.Bind]:
    """Apptainer takes no "/" as an image, so an empty one gets the folders that the job needs."""
    needed = map(Path, (*folders, sys.executable, sys.base_prefix, namespace.__file__))
    tops = {each.parts[1] for path in needed for each in (path, path.resolve())}
    sources = [top for name in sorted({*_SYSTEM, *tops}) if (top := Path("/", name)).is_dir()]
    for name in {"dev", "etc", "proc", "sys", *(source.name for source in sources)}:
        (image / name).mkdir(exist_ok=True)
    (image / "etc" / "resolv.conf").touch()  # Apptainer mounts its own there
    return [commands.Bind(source, str(source), read_only=False) for source in sources]
