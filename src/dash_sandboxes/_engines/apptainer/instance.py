"""A running Apptainer instance, seen as a container."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import re
import socket
from pathlib import Path

import psutil

from ..._errors import EngineError, StartupError, UnknownUserError, UnsupportedError
from ..._model.project import Service
from ..._runtime.logs import not_enforced
from ..._runtime.loop import background, uninterrupted
from ..._runtime.processes import Child, Result, host_errors, last_lines, run_process
from .. import LOGIN_SHELL, Access, Snapshot, State, Stats, Stream
from . import commands, namespace, removal
from .image import Image

_UNKNOWN_USER = 67  # the guest's exit code


class Instance:
    def __init__(self, name: str, folder: Path, service: Service, image: Image) -> None:
        self.name = name
        self.user = image.user_of(service)
        self.working_dir = image.working_dir_of(service)
        self.makes_working_dir = False
        self.image_healthcheck = image.healthcheck
        self.has_entrypoint = image.has_entrypoint
        self.init: psutil.Process | None = None
        self._folder, self._service, self._image = folder, service, image
        self._env = commands.environment(folder)
        self._main: asyncio.Task[int] | None = None
        self._main_has_exited = False
        self._stream_numbers = itertools.count()

    async def launch(self, setup: commands.Setup) -> str | None:
        """Start the instance, or give Apptainer's complaint."""
        # For real root, Apptainer's own overlay is sound.
        result, obstacle = await self._start(setup, own_overlay=os.geteuid() != 0), None
        if result.returncode == namespace.FAILED:
            result, obstacle = await self._start(setup, own_overlay=False), result.complaint
        if not result.ok:
            return result.complaint
        try:
            self.init = psutil.Process(int((self._folder / "pid").read_text()))
            mounts = Path(f"/proc/{self.init.pid}/mounts").read_text(errors="replace")
        except (OSError, ValueError, psutil.Error):
            return "it stopped as soon as it had started"
        # Where the kernel refuses Apptainer too, it turns to FUSE, which has no such fault.
        if obstacle and re.search(r"^\S+ / overlay (?!\S*userxattr)", mounts, re.MULTILINE):
            not_enforced(
                "In Apptainer sandboxes on this host, deleting a folder of the image will fail, "
                f"because we cannot mount their files ourselves ({obstacle}). That needs user "
                "namespaces for Python too, and APPTAINER_TMPDIR on a local disk."
            )
        return None

    async def _start(self, setup: commands.Setup, *, own_overlay: bool) -> Result:
        command = commands.start_command(self.name, self._folder, setup, own_overlay=own_overlay)
        return await uninterrupted(run_process(*command, env=self._env, cwd=self._folder))

    async def start_service(self) -> None:
        service, command = self._service, self._image.command_of(self._service)
        folders = [mount.target for mount in service.mounts if mount.type == "volume"]
        folders = [folder for folder in folders if not self._image.has_folder(folder)]
        if service.mounts or not self._image.has_folder(self.working_dir):
            if command:
                folders.append(self.working_dir)
            else:
                self.makes_working_dir = True
        if folders:
            mkdir = commands.guest_command(
                self.name, "0", "init", "--", "mkdir", "-p", "--", *folders
            )
            if not (result := await run_process(*mkdir, env=self._env)).ok:
                raise StartupError(
                    f"Cannot make {', '.join(folders)} in the sandbox: {result.complaint}",
                    service=service.name,
                )
        if command:
            self._main = background(self._outlive(self._start_main(command)))

    def _start_main(self, command: list[str]) -> Child:
        argv = commands.guest_command(
            self.name, self.user, "init", "--", *command, cwd=self.working_dir
        )
        stdin = Path(os.devnull)
        if self._service.stdin_open:
            stdin = self._folder / "stdin"
            os.mkfifo(stdin)  # opened for writing too, it never reaches its end
        with stdin.open("r+b", buffering=0) as source, (self._folder / "log").open("ab") as log:
            return Child(argv, stdin=source, stdout=log, stderr=log, env=self._env)

    async def _outlive(self, main: Child) -> int:
        """An instance would run on without its main process. A Docker container does not."""
        code = await main.wait()
        self._main_has_exited = True
        with contextlib.suppress(EngineError):
            await removal.stop(self.name, self.init)
        return code if code >= 0 else 128 - code

    async def open_stream(self, user: str | None) -> Stream:
        user = user or self.user
        argv = commands.guest_command(self.name, user, "serve", "0")
        log = self._folder / f"guest-{next(self._stream_numbers)}.log"
        with host_errors("open a stream into the sandbox"), log.open("wb") as stderr:
            ours, theirs = socket.socketpair()
            with theirs, contextlib.ExitStack() as on_failure:
                on_failure.callback(ours.close)
                end = theirs.fileno()
                child = Child(argv, stdin=end, stdout=end, stderr=stderr, env=self._env)
                on_failure.pop_all()

        async def finish() -> str:
            if not await child.exits_within(1):
                await child.end(1)
            complaint = last_lines(log)
            with contextlib.suppress(OSError):
                log.unlink()
            if child.returncode == _UNKNOWN_USER:
                raise UnknownUserError(f"The sandbox cannot run as user {user!r}: {complaint}.")
            return complaint

        return Stream(socket=ours, finish=finish, direct=True)

    async def state(self) -> State:
        self._require_folder()
        if not self._main_has_exited and self.init and removal.is_running(self.init):
            return State(running=True, description="running")
        if self._main is None:
            return State(running=False, description="stopped")
        code = await self.wait()
        return State(running=False, description=f"exited with code {code}", exit_code=code)

    async def confirm_result(self) -> None:
        self._require_folder()

    def _require_folder(self) -> None:
        if not (self._folder / "pid").exists():
            raise EngineError(f"The sandbox {self.name} was removed while it was in use.")

    async def wait(self) -> int:
        if self._main:
            return await asyncio.shield(self._main)
        while self.init and removal.is_running(self.init):
            await asyncio.sleep(0.5)
        return 137

    async def logs(self) -> str:
        return last_lines(self._folder / "log")

    async def access(self, user: str | None) -> Access:
        shell = ("init", "--", "/bin/sh", "-c", LOGIN_SHELL)
        command = commands.guest_command(self.name, user or self.user, *shell, cwd=self.working_dir)
        variables = [f"{name}={value}" for name, value in self._env.items()]
        return Access(shell=("env", "-i", "TERM=xterm", *variables, *command))

    async def snapshot(self, name: str, *, temporary: bool) -> Snapshot:
        raise UnsupportedError("Apptainer has no snapshots.", remedy="Use the podman provider.")

    async def stats(self) -> Stats:
        raise UnsupportedError("Apptainer gives no stats.", remedy="Use the podman provider.")
