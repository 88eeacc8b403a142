"""Tells `comparing` what a container's files are made of, and what in them is ours."""

import asyncio
import contextlib
import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from ..._errors import EngineError, OutputLimitError
from ..._model.record import Change
from ..._runtime.paths import read_if_there
from ..inside import resolved
from . import comparing
from .files import Files

# What the engines make in every root, beside the mount points.
_MADE = ("/.dockerenv", "/etc/mtab")


class Differences:
    def __init__(self, files: Files, first_pid: Callable[[], int | None]) -> None:
        self._files, self._first_pid = files, first_pid
        self._mounts = ""
        self._real: dict[str, str] = {}
        self._look()

    def _look(self) -> None:
        """At the start, since the agent may change these links, and the container may die."""
        if not self._mounts and (pid := self._first_pid()):
            spec, root = self._files.spec, Path(f"/proc/{pid}/root")
            secrets = (secret.target for secret, _, _ in spec.written_secrets)
            for path in (*self._files.volumes, *self._files.volumes_in_layer, *secrets):
                with contextlib.suppress(OSError):
                    self._real[path] = f"/{resolved(root, path).relative_to(root)}"
            self._mounts = read_if_there(f"/proc/{pid}/mountinfo")

    async def find(self) -> list[Change]:
        self._look()
        job = json.dumps(self._job()._asdict())
        done = await self._files.as_root(sys.executable, "-I", "-S", comparing.__file__, job)
        if done.returncode == comparing.TOO_MANY:
            raise OutputLimitError(
                f"The sandbox has more changes than a list of {comparing.LONGEST >> 20} MiB holds.",
                limit=comparing.LONGEST,
            )
        if not done.ok:
            raise EngineError(f"Cannot compare the sandbox with its image: {done.error_text}")
        return await asyncio.to_thread(_changes_in, done.stdout)

    def _job(self) -> comparing.Job:
        files, spec = self._files, self._files.spec
        # See proc_pid_mountinfo(5). Of mounts on one folder, the last is on top.
        rows = (line.partition(" - ") for line in self._mounts.splitlines())
        mounts = {_unescaped(head.split(" ")[4]): tail.split(" ") for head, _, tail in rows}
        if "/" not in mounts:
            raise EngineError("The sandbox ended before its files could be looked at.")
        kind, options = mounts["/"][0], mounts["/"][-1].split(",")
        in_layer = map(self._where, files.volumes_in_layer)
        return comparing.Job(
            layers=[*map(str, (files.own, *files.below))],
            image=[*map(str, files.image)],
            marks="fuse" if "fuse" in kind else "user" if "userxattr" in options else "trusted",
            volumes={self._where(to): str(folder) for to, folder in files.volumes.items()},
            made=[*_MADE, *mounts, *in_layer, os.path.normpath(spec.working_dir)],
            ignored=[self._where(secret.target) for secret, _, _ in spec.written_secrets],
            # A fork's files are all older than its start, whatever its parent did to them.
            untouched_before_ns=0 if files.is_fork else files.started_ns,
        )

    def _where(self, path: str) -> str:
        return self._real.get(path, path)


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _changes_in(printed: str) -> list[Change]:
    return [Change(*each) for each in json.loads(printed)]
