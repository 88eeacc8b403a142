"""One started container."""

from __future__ import annotations

import asyncio
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._errors import EngineError, SandboxLostError, UnsupportedError
from ..._guest import GUEST_PATH
from ..._model.project import Healthcheck, Service
from ..._runtime.redact import hider
from .. import Access, PublishedPort, Snapshot, State, Stats, Stream
from . import networks, streams, usage
from .client import commands as cli
from .host import Host
from .images import Image
from .shell import shell_command
from .snapshots import Snapshots

_LOG_LINES = 30
_LOG_CHARACTERS = 8000
_LOG_SECONDS = 60.0
_KILLED = 137


async def inspect(name: str) -> Mapping[str, Any] | None:
    """What podman knows of a container, or None if it has none of that name."""
    args = ("container", "inspect", "--", name)
    result = await cli.run(*args, check=False, repeatable=True, timeout=120)
    if result.ok:
        details: Mapping[str, Any] = cli.parse(result)[0]
        return details
    if any(words in result.stderr for words in ("no such container", "already been removed")):
        return None
    raise cli.failure(args, result)


@dataclass(kw_only=True)
class PodmanContainer:
    name: str
    user: str
    working_dir: str
    makes_working_dir: bool = False
    image_healthcheck: Healthcheck | None = None
    has_entrypoint: bool = False

    host: Host
    service: Service
    image: Image
    snapshots: Snapshots
    guest_path: str = GUEST_PATH
    is_attached: bool = False
    # The folder that podman was started in, where its monitor notes an out-of-memory kill.
    folder: Path | None = None

    async def open_stream(self, user: str | None) -> Stream:
        hide = hider(self.service.environment)
        return await streams.open_stream(self.host, self.name, self.guest_path, user, hide)

    async def state(self) -> State:
        details = await inspect(self.name)
        if details is None:
            return State(running=False, description="removed")
        state, limits = details["State"], self.service.limits
        if state["Status"] == "running":
            try:
                evidence = await usage.exhausted(self.host, details["Id"], state["Pid"], limits)
            except EngineError:  # it stopped while we looked
                evidence = None
            return State(running=True, description="running", exhausted=evidence)
        if state["Status"] not in ("exited", "stopped"):
            return State(running=False, description=state["Status"])
        code = state["ExitCode"]
        # Podman 4 leaves OOMKilled false.
        noted = code == _KILLED and self.folder is not None and (self.folder / "oom").exists()
        return State(
            running=False,
            description=f"exited with code {code}",
            exit_code=code,
            exhausted=usage.out_of_memory(limits) if noted or state.get("OOMKilled") else None,
        )

    async def confirm_result(self) -> None:
        """Podman sends no signal of its own to a command."""

    async def wait(self) -> int:
        args = ("wait", "--interval=50ms", self.name)
        async with cli.running(args) as process:
            result = await cli.result_of(process)
        if not result.ok or not result.stdout.strip().lstrip("-").isdigit():
            raise cli.failure(args, result)
        return int(result.stdout)

    async def logs(self) -> str:
        # --tail drops a last line that has no newline, so use it only on a log of any size.
        args = ("logs", *([f"--tail={_LOG_LINES}"] if self.is_attached else []), self.name)
        try:
            async with cli.running(args, stderr=subprocess.STDOUT) as process:
                result = await asyncio.wait_for(cli.result_of(process), _LOG_SECONDS)
        except TimeoutError:
            raise EngineError(
                f"`podman logs` did not finish in {_LOG_SECONDS:g} s.", remedy=cli.DOCTOR
            ) from None
        lines = "\n".join(result.stdout.rstrip().splitlines()[-_LOG_LINES:]) if result.ok else ""
        return hider(self.service.environment)(lines)[-_LOG_CHARACTERS:]

    async def access(self, user: str | None) -> Access:
        ports = await self._ports() if networks.is_published(self.service) else ()
        shell = shell_command(self.name, user=user, working_dir=self.working_dir)
        return Access(shell=shell, vscode=user is None, ports=ports)

    async def _ports(self) -> tuple[PublishedPort, ...]:
        details = await inspect(self.name) or {}
        return tuple(
            PublishedPort(
                container_port=int(port.partition("/")[0]),
                protocol=port.partition("/")[2],
                host_ip=binding["HostIp"] or "0.0.0.0",
                host_port=int(binding["HostPort"]),
            )
            for port, bindings in (details.get("NetworkSettings", {}).get("Ports") or {}).items()
            for binding in bindings or ()
        )

    async def snapshot(self, name: str, *, temporary: bool) -> Snapshot:
        return await self.snapshots.take(self, name, temporary=temporary)

    async def stats(self) -> Stats:
        if "memory" in self.host.controllers:
            return await usage.of_cgroup(self.name, self.service.limits)
        if self.host.remote or self.service.pid:
            raise UnsupportedError(
                "Podman cannot measure this container, because it has no cgroup of its own.",
                remedy="Rootless Podman needs cgroups version 2 and a systemd user session.",
            )
        details = await inspect(self.name)
        if details is None or not details["State"]["Running"]:
            raise SandboxLostError("The sandbox is not running.")
        return await asyncio.to_thread(usage.of_processes, details["State"]["Pid"])
