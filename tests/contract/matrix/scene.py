"""One sample of the matrix, as the agent and the host can act on it."""

import contextlib
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import anyio
import psutil
from inspect_ai.model import ChatMessageAssistant, execute_tools
from inspect_ai.tool import ToolCall, tool
from inspect_ai.util import sandbox

from tests import support
from tests.contract.stores import SHOW_DISK, require_small_disk
from tests.support.owners import signal_all

HANG_SECONDS = 150


@tool
def shell():
    async def execute(command: str, user: str = "", timeout: int = 0) -> str:
        """Run a command.

        Args:
            command: For sh.
            user: Who runs it.
            timeout: In seconds.
        """
        done = await sandbox().exec(["sh", "-c", command], user=user or None, timeout=timeout)
        return done.stderr[-1000:] + done.stdout[-1000:]

    return execute


@tool
def write():
    async def execute(path: str, size: int) -> str:
        """Write a file.

        Args:
            path: Where.
            size: In bytes.
        """
        await sandbox().write_file(path, bytes(size))
        return "written"

    return execute


@tool
def garbled():
    async def execute(where: str) -> str:
        """Pass on a lone surrogate, as a tool does that decodes JSON from the model.

        Args:
            where: The argument that holds it.
        """
        text = dict.fromkeys(("command", "input", "path", "contents"), "cat") | {where: "\ud83d"}
        await sandbox().exec([text["command"]], input=text["input"])
        await sandbox().write_file(f"/tmp/{text['path']}", text["contents"])
        return "sent"

    return execute


class Scene:
    def __init__(self, state, setting, endpoint):
        self.endpoint = endpoint
        self.is_right = True
        self.longest_call = 0
        self._state, self._setting = state, setting
        self._word = f"word-{os.urandom(6).hex()}"
        self._filler = Path(setting["store"], "filler")

    async def begin(self):
        shown = (await self.shell(support.SHOW_NAMESPACES)).text
        support.require_not_our_namespaces(shown)
        self._namespace = shown.split()[0]
        connection = await sandbox().connection()
        # A runtime knows it by its id.
        by_id = re.search(r"oci\.entering \S+/(\w{64})", connection.command)
        self._container = by_id[1] if by_id else connection.container
        if self._setting["limits"] and not self._state.metadata["is_bare"]:
            files = "pids.max pids/pids.max memory.max memory/memory.limit_in_bytes"
            limits = await sandbox().exec(["sh", "-c", f"cd /sys/fs/cgroup; cat {files}"])
            assert limits.stdout.split() == ["64", str(96 << 20)]
        if "small-disk" in self._setting["store"]:
            require_small_disk((await self.shell(SHOW_DISK)).text)
        await self.shell(f"echo {self._word} >/tmp/note; >/{self._word}")
        self.endpoint.start()

    async def end(self):
        """Leave room for the next sample, however long this one's removal takes."""
        self.endpoint.close()
        self._filler.unlink(missing_ok=True)
        self._broken_flag().unlink(missing_ok=True)
        if self._state.metadata["is_shared"]:
            for layer in self._layers():  # it may have no guest, and no room for one
                with contextlib.suppress(OSError):
                    os.truncate(layer / "hog", 0)
            await sandbox().exec(["sh", "-c", "rm -rf /hog; kill -9 $(pidof sleep); sleep .1"])

    # The agent's side

    async def tool(self, function, **arguments):
        """Through Inspect's own tool loop, which shows an error to the model or raises it."""
        messages, began = self._state.messages, time.monotonic()
        call = ToolCall(id=str(len(messages)), function=function, arguments=arguments)
        messages.append(ChatMessageAssistant(content="", tool_calls=[call]))
        with anyio.fail_after(HANG_SECONDS):
            try:
                messages += (await execute_tools(messages, [shell(), write(), garbled()])).messages
            finally:
                self.longest_call = max(self.longest_call, time.monotonic() - began)
        return messages[-1]

    async def shell(self, command, **options):
        return await self.tool("shell", command=command, **options)

    async def work(self, first="", **options):
        """What the sample is scored on."""
        script = f"{first} cp /tmp/note /var/tmp/$$ && cat /var/tmp/$$"
        self.is_right &= (await self.shell(script, **options)).text.endswith(f"{self._word}\n")

    def expect_no_error(self, message):
        self.is_right &= message.error is None

    # The host's side

    async def during_a_call(self, act):
        async def act_when_it_runs():
            await anyio.to_thread.run_sync(support.wait_until, lambda: self._runs("sleep", "30"))
            await anyio.to_thread.run_sync(act)

        async with anyio.create_task_group() as group:
            group.start_soon(act_when_it_runs)
            try:
                return await self.work("sleep 30 &&")
            except Exception as error:
                failure = error
        raise failure

    def signal_all(self, number):
        """In the order of a cgroup's list, as systemd does."""
        signal_all(self._processes(), number)

    def first_process(self):
        for process in self._processes():
            with contextlib.suppress(OSError):
                if re.search(r"(?m)^NSpid:.*\t1$", Path(f"/proc/{process.pid}/status").read_text()):
                    return process
        raise AssertionError("the sandbox has no first process")

    def delete_layer(self):
        (layer,) = self._layers()
        support.run("rm", "-rf", layer)

    def break_engine(self):
        self._broken_flag().touch()

    def podman(self, *args):
        support.podman(*args, self._container, check=False)

    def cancel_job(self):
        command = self._state.metadata["connection"]
        support.run("scancel", re.search(r"--jobid=(\d+)", command)[1])

    def fill_store(self, but=0):
        assert shutil.disk_usage(self._filler.parent).total < 256 << 20
        with self._filler.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(self._filler).free - but)

    @contextlib.contextmanager
    def paused(self, after, seconds):
        script = f"sleep {after}; kill -STOP $PPID; sleep {seconds}; kill -CONT $PPID"
        with subprocess.Popen(["sh", "-c", script]):
            yield

    def _processes(self):
        """Those in this sample's pid namespace, so each is one that we started."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if str(Path(f"/proc/{process.pid}/ns/pid").readlink()) == self._namespace:
                    found.append(process)
        return found

    def _runs(self, *argv):
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                if process.cmdline() == [*argv]:
                    return True
        return False

    def _layers(self):
        patterns = (
            "podman/overlay/*/diff",
            "podman/dash-sandboxes/*/*/upper",
            "dash-sandboxes-*/layer/upper",
        )
        store = Path(self._setting["store"])
        return [file.parent for each in patterns for file in store.glob(f"{each}/{self._word}")]

    def _broken_flag(self):
        return Path(self._setting["folder"], f"broken-{self._container}")
