"""Podman's commands. One that fails raises an `EngineError` that holds a `Failure`."""

import asyncio
import collections
import contextlib
import json
import os
import re
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...._errors import EngineError
from ...._model.engine import LOGIN_SHELL, Progress, Stream
from ...._runtime import reaper
from ...._runtime.logs import logger
from ...._runtime.processes import Result
from ...._runtime.redact import redact
from ...._runtime.scratch import folder_for_images
from ...._runtime.spawning import socket_pair
from .address import StoreAddress
from .failures import (
    DOCTOR,
    Cause,
    Failure,
    as_it_joined,
    command_error,
    failure_or_raise,
    fault_of_stream,
)
from .in_flight import MARK, is_builder_of, settle
from .runner import Runner

# Without --passwd, Podman adds an unknown user to the image's /etc/passwd.
_RUN: Sequence[str] = ("run", "--detach", "--passwd=false")
_LOG_LINES = 30
_LOG_SECONDS = 60.0
_CLIENT_EXIT_WAIT = 5.0
_EVENTS_SECONDS = 10.0


class Podman(Runner):
    async def info(self) -> Any:
        return await self._query("info", "--format=json", timeout=120)

    async def exists(self, kind: str, name: str) -> bool:
        result = await self._run(kind, "exists", name, check=False, repeatable=True)
        if result.returncode not in (0, 1):
            raise command_error([kind, "exists"], result)
        return result.ok

    async def listing(self, kind: str, label: str) -> list[dict[str, Any]]:
        """The containers, images, networks or volumes that have this "KEY=VALUE"."""
        command = {"container": ["ps", "--all"], "image": ["images"]}.get(kind, [kind, "ls"])
        return await self._rows(*command, f"--filter=label={label}", "--format=json")

    async def _rows(self, *args: str) -> list[dict[str, Any]]:
        for _ in range(3):  # it can fail when something in it is removed meanwhile
            with contextlib.suppress(EngineError):
                return await self._query(*args, if_silent="[]") or []
            await asyncio.sleep(0.1)
        return await self._query(*args, if_silent="[]") or []

    async def create(self, kind: str, name: str, flags: Sequence[str]) -> None:
        """Make a network or a volume."""
        await self._run(kind, "create", *flags, name, repeatable=True)

    async def remove(self, kind: str, names: Sequence[str]) -> None:
        # --depend, or a forced removal of a network or volume, would take others' containers.
        forced = ["rm", "--force", "--time=0", "--volumes", "--ignore"]
        command = {"container": forced, "image": ["rmi"]}.get(kind, [kind, "rm"])
        await self._run(*command, *names, repeatable=True)

    async def inspect_volumes(self, names: Sequence[str]) -> Any:
        return await self._query("volume", "inspect", "--", *names)

    async def vfs_folder(self, kind: str, name: str, *, rootless: bool) -> str:
        """Of an image or a container. That driver mounts nothing, so the folder stays as it is."""
        inside = ("unshare", *(self.address or StoreAddress.current()).argv) if rootless else ()
        folder = (await self._run(*inside, kind, "mount", name)).stdout.strip()
        await self._run(*inside, kind, "unmount", name)
        return folder

    async def gateway(self, network: str) -> str:
        (details,) = await self._query("network", "inspect", network)
        return str(details["subnets"][0]["gateway"])

    # Containers. Starting one has no timeout, since start-up has a deadline that the user can set.

    async def create_container(
        self, image: str, flags: Sequence[str], stdin: bytes | None, *, start: bool
    ) -> str:
        """Gives its id."""
        command = _RUN if start else ("create",)
        return (await self._run(*command, *flags, image, input=stdin, timeout=None)).stdout.strip()

    async def run_with_socket(
        self, image: str, flags: Sequence[str], stdin: bytes | None, passed: socket.socket
    ) -> str:
        """Its first process gets `passed` as descriptor 3. Gives its id."""
        args = (*_RUN, "--preserve-fds=1", *flags, image)
        result = await self._run(*args, input=stdin, timeout=None, fd3=passed.fileno())
        return "".join(re.findall("(?m)^[0-9a-f]{64}$", result.stderr)[-1:])

    async def run_once(self, image: str, flags: Sequence[str], command: Sequence[str]) -> None:
        """As root and with no network, in a container that is then removed."""
        plain = ("--rm", "--pull=never", "--network=none", "--user=0", "--workdir=/")
        entrypoint = f"--entrypoint={json.dumps(command)}"
        await self._run("run", *plain, entrypoint, *flags, image, timeout=None)

    async def pause(self, container: str) -> None:
        """One that has stopped is still enough."""
        await self._unless_in_other_state("pause", container)

    async def unpause(self, container: str) -> None:
        await self._unless_in_other_state("unpause", container)

    async def _unless_in_other_state(self, verb: str, container: str) -> None:
        result = await self._run(verb, container, check=False, repeatable=True)
        if not result.ok and Cause.WRONG_STATE not in Failure.of(result).causes:
            raise command_error([verb], result)

    async def start(self, container: str) -> None:
        await self._run("start", container, timeout=None)

    async def stop(self, container: str, seconds: int) -> None:
        await self._run("stop", f"--time={seconds}", container, timeout=seconds + 60)

    async def unpack(
        self, archive: bytes, container: str, folder: str = "/", *, to_user: bool = False
    ) -> None:
        """It makes missing parents. `to_user` gives the files to the container's user."""
        owner = f"--archive={str(to_user).lower()}"
        await self._run("cp", owner, "-", f"{container}:{folder}", input=archive)

    async def require_runnable(self, container: str, program: str) -> None:
        """Run it with no arguments. It may then fail, as long as it has started."""
        result = await self._run("exec", "--workdir=/", container, program, check=False)
        if result.returncode >= 125:  # podman's own codes
            raise command_error(["exec"], result)

    async def inspect(self, container: str) -> Any:
        """What podman knows of a container, or None if it has none of that name."""
        try:
            return (await self._query("container", "inspect", "--", container, timeout=120))[0]
        except EngineError as error:
            if Cause.NO_CONTAINER in failure_or_raise(error).causes:
                return None
            raise

    async def was_told_to_end(self, container_id: str, state: Any) -> bool:
        """By `podman kill` or `podman stop`. `state` is that part of what `inspect` gave."""
        if state.get("StoppedByUser"):  # older versions keep this to themselves
            return True
        flags = (f"--since={state['StartedAt']}", f"--filter=container={container_id}")
        with contextlib.suppress(EngineError):  # events may be turned off
            args = ("events", "--stream=false", *flags, "--format={{.Status}}")
            events = (await self._run(*args, timeout=_EVENTS_SECONDS)).stdout.split()
            return "kill" in events or "stop" in events
        return False

    async def stats(self, container: str) -> Any:
        template = "--format={{json .ContainerStats}}"
        return await self._query("stats", "--no-stream", template, container)

    async def wait(self, container: str) -> int:
        result = await self._run_at_once("wait", "--interval=50ms", container, timeout=None)
        if not result.ok or not result.stdout.strip().lstrip("-").isdigit():
            raise command_error(["wait"], result)
        return int(result.stdout)

    async def last_lines(self, container: str, *, may_be_huge: bool) -> str:
        # --tail drops a last line that has no newline, so use it only where we must.
        tail = [f"--tail={_LOG_LINES}"] if may_be_huge else []
        args = ("--log-level=error", "logs", *tail, container)  # its warnings would join the log
        result = await self._run_at_once(*args, stderr=subprocess.STDOUT, timeout=_LOG_SECONDS)
        return "\n".join(result.stdout.rstrip().splitlines()[-_LOG_LINES:]) if result.ok else ""

    async def open_stream(
        self, container: str, guest: Sequence[str], user: str | None, *, direct: bool
    ) -> Stream:
        """Start the command `guest`, on a socket of its own if `direct`, and else on stdio."""
        args = ["exec", "--workdir=/", *([f"--user={user}"] if user else [])]
        if direct:
            args += ["--detach", "--preserve-fds=1", container, *guest, "serve", "3"]
        else:
            # On a server, this session's conmon can outlive the container.
            # Podman holds back a lone detach key, and a remote one always has one: name ours.
            args += ["--interactive", "--detach-keys=ctrl-p,ctrl-q", container]
            args += [*guest, "serve", "0", "escaped"]
        ours, theirs = socket_pair()
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.callback(ours.close)
            end = theirs.fileno()
            stdout = subprocess.DEVNULL if direct else end
            client = await self._start(*args, stdin=end, stdout=stdout, stdin_as_fd3=direct)
            on_failure.pop_all()

        async def finish() -> str:
            try:
                if not await client.exits_within(_CLIENT_EXIT_WAIT):
                    return ""
                fault = fault_of_stream(await client.result(), user, direct=direct)
                return as_it_joined(container, fault)
            finally:
                await client.end()

        return Stream(socket=ours, finish=finish, direct=direct, escaped=not direct)

    # Images

    async def image_names(self) -> list[str]:
        result = await self._run("images", "--format={{.Repository}}:{{.Tag}}", repeatable=True)
        return [name for name in result.stdout.split() if "<none>" not in name]

    async def image_ids(self) -> set[str]:
        result = await self._run("images", "--all", "--quiet", "--no-trunc", repeatable=True)
        return {each.removeprefix("sha256:") for each in result.stdout.split()}

    async def images_of_containers(self) -> set[str]:
        return {row.get("ImageID") or "" for row in await self._all_containers()}

    async def _all_containers(self) -> list[dict[str, Any]]:
        """With the working containers of builds."""
        return await self._rows("ps", "--all", "--external", "--format=json")

    async def history_sizes(self, image: str) -> list[int]:
        """The bytes that each entry of its history added, the first entry first."""
        rows = await self._query("history", "--format=json", image, if_silent="[]") or []
        return [row.get("size") or 0 for row in reversed(rows)]

    async def tag(self, image: str, names: Sequence[str]) -> None:
        await self._run("tag", image, *names, repeatable=True)

    async def untag(self, image: str, names: Sequence[str]) -> None:
        assert names  # with none, it takes them all
        await self._run("untag", image, *names, repeatable=True)

    async def remove_images(self, images: Sequence[str]) -> None:
        """Only these: by itself, Podman goes on to any parent that has no name."""
        await self._run("rmi", "--no-prune", "--ignore", *images, repeatable=True)

    async def inspect_images(self, names: Sequence[str]) -> Any:
        """Those that the store has, in the order given."""
        result = await self._run("image", "inspect", *names, check=False, repeatable=True)
        found = _json_of(result, "[]")
        if not found and Cause.NO_IMAGE not in Failure.of(result).causes:
            raise command_error(["image", "inspect"], result)
        return found

    async def commit(
        self, container: str, image: str, changes: list[str], *, pause: bool, squash: bool
    ) -> str:
        """Gives the new image's id."""
        # Docker's format also records the container's settings, values and all.
        flags = ["--quiet", "--format=oci", f"--pause={str(pause).lower()}"]
        flags += [f"--change={change}" for change in changes] + ["--squash"] * squash
        ticket = StoreAddress.current().watch()
        try:
            result = await self._run("commit", *flags, container, image, timeout=None)
        finally:
            ticket.release()
        return result.stdout.strip()

    async def import_image(self, archive: bytes, image: str) -> None:
        await self._run("import", "--quiet", "-", image, input=archive)

    async def save(self, image: str, archive: Path) -> None:
        flags = ("--quiet", "--format=docker-archive", f"--output={archive}")
        await self._follow(lambda _: ["save", *flags, image], logger.debug)

    async def load(self, archive: Path) -> None:
        await self._follow(lambda _: ["load", "--quiet", f"--input={archive}"], logger.debug)

    async def pull(self, image: str, platform: str | None, progress: Progress) -> None:
        flags = [f"--platform={platform}"] if platform else []
        await self._follow(lambda _: ["pull", *flags, image], progress)

    async def build(self, context: str, flags: Sequence[str], progress: Progress) -> None:
        def args(mark: str) -> list[str]:
            # Working containers take no labels, but record this. Being unused, it spoils no cache.
            return ["build", "--force-rm", f"--build-arg={MARK}={mark}", *flags, context]

        await self._follow(args, progress)

    async def remove_builders(self, owner: str) -> None:
        """Remove the working containers that a build leaves when it is killed between steps."""
        rows = await self._all_containers()
        if builders := [row["Id"] for row in rows if row.get("Command") == ["buildah"]]:
            store = (await self.info())["store"]
            folder = Path(store["graphRoot"], f"{store['graphDriverName']}-containers")
            if ours := [name for name in builders if is_builder_of(owner, folder / name)]:
                await self._run("rm", "--force", "--ignore", *ours, repeatable=True)

    async def _follow(self, args_for: Callable[[str], list[str]], progress: Progress) -> None:
        """Run a long command under a mark of its own, by which a cancellation ends it."""
        mark = f"{reaper.run_id()}/{os.urandom(6).hex()}"
        args, tail = args_for(mark), collections.deque[str](maxlen=_LOG_LINES)

        def on_line(line: str) -> None:
            if "build args were not consumed" not in line:  # it says so of our mark
                tail.append(line)
                progress(line)

        async def stop() -> None:
            await settle(mark)
            with contextlib.suppress(EngineError):
                await Podman().remove_builders(mark)

        ticket = StoreAddress.current().watch()
        try:
            async with folder_for_images() as folder:
                result = await self._run_at_once(
                    *args,
                    env={MARK: mark, "TMPDIR": str(folder)},
                    stderr=subprocess.STDOUT,
                    timeout=None,
                    on_line=on_line,
                    on_cancel=stop,
                )
        finally:
            ticket.release()
        if not result.ok:
            raise command_error(args, Result(result.returncode, "", "\n".join(tail)))

    async def _query(self, *args: str, timeout: float = 600, if_silent: str = "") -> Any:
        """Run a command that changes nothing and prints JSON."""
        return _json_of(await self._run(*args, repeatable=True, timeout=timeout), if_silent)


def _json_of(result: Result, if_silent: str) -> Any:
    try:
        return json.loads(result.stdout.strip() or if_silent)
    except ValueError:
        problem = f"Podman printed something other than JSON: {redact(result.stdout)[:200]!r}"
        raise EngineError(problem, remedy=DOCTOR) from None


def shell_command(
    container: str, user: str | None, working_dir: str | None, *, terminal: bool = True
) -> tuple[str, ...]:
    """The command that lets a person in."""
    flags = [
        "-it" if terminal else "-i",
        *(["-w", working_dir] if working_dir else []),
        *(["--user", user] if user else []),
    ]
    return ("podman", "exec", *flags, container, "sh", "-c", LOGIN_SHELL)


def volume_flags(
    options: Mapping[str, str], labels: Mapping[str, str], version: tuple[int, ...]
) -> list[str]:
    quote = csv_field if version < (4, 6) else str  # those split a volume's labels at commas
    flags = [f"--opt={option}={value}" for option, value in options.items()]
    return flags + [f"--label={quote(f'{label}={value}')}" for label, value in labels.items()]


def csv_field(text: str) -> str:
    """For the flags that podman reads as a line of CSV."""
    return '"' + text.replace('"', '""') + '"' if set(text) & set(',"\n') else text
