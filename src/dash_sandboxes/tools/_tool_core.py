"""The front of the tool core: each call is checked, run and written to the ledger."""

import asyncio
import atexit
import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import anyio

from .._errors import ConfigError, EngineError, NotRunningError, SandboxError
from .._library import Sandbox, SyncSandbox
from .._loading.resolve import Source
from .._runtime.loop import call, call_sync, clean_up, clean_up_sync
from .._runtime.once import Once
from .._runtime.tasks import Tasks
from ._builtin.manifest import manifest
from ._context import Context
from ._launcher import Launcher
from ._ledger import Ledger
from ._policy import SandboxToolPolicy, without_containers
from ._record import CallRecord
from ._refusals import AGENT_ERRORS, Refusal, Reply, quoted, refusal_for
from ._registry import TOOLS, Arguments, Tool
from ._workspace import GivenWorkspace, MountedWorkspace, Workspace, bound_folders


class SandboxToolCore:
    """A fixed set of tools that run in containers, under a policy, with a ledger of every call.

    Nothing starts until a call needs it. Leaving a `with` or `async with` block removes all
    containers and snapshots, as do `close` and the end of the process. `root` and the ledger stay.

    A host folder is mounted at the config's working directory, or else at /workspace, and is
    relabelled on SELinux hosts. Calls there run as root, whatever the image's USER, unless the
    config names a user. In a running sandbox, calls run as that sandbox's user, and if its working
    directory is "/", the file tools reach the whole container.

    Args:
        root: The workspace: a folder on the host, made if missing, and mounted into the sandbox.
            Or a running sandbox, for its working directory. That stays its owner's to stop, needs
            a `ledger_path`, and comes with environments only if there is a `config` for them.
        policy: The limits on calls.
        config: What `Sandbox` takes, with one service. By default `DASH_SANDBOXES_IMAGE`.
        ledger_path: By default `ROOT.ledger.jsonl`, beside `root`. An existing one is continued.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | Sandbox | SyncSandbox,
        policy: SandboxToolPolicy | None = None,
        *,
        config: Source = None,
        ledger_path: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(policy, SandboxToolPolicy | None):
            raise ConfigError(f"policy must be a SandboxToolPolicy, not {type(policy).__name__}.")
        policy = policy or SandboxToolPolicy()
        workspace: Workspace
        if isinstance(root, Sandbox | SyncSandbox):
            workspace = GivenWorkspace(root)
            if config is None:
                policy = without_containers(policy)
            launcher = Launcher(config, policy)
            if not ledger_path:
                raise ConfigError(
                    "A sandbox has no folder on the host for the ledger to lie beside.",
                    remedy="Give a ledger_path.",
                )
        else:
            launcher = Launcher(config, policy)
            workspace = MountedWorkspace(root, launcher)
        ledger = Path(ledger_path or f"{workspace.root}.ledger.jsonl").resolve()
        for folder in (*workspace.host_folders(), *bound_folders(launcher.service)):
            if ledger.is_relative_to(folder):
                raise ConfigError(
                    f"The ledger {ledger} would lie in {folder}, where the agent can reach it.",
                    remedy="Give a ledger_path outside that folder.",
                )
        workspace.make()
        self._ledger = Ledger(ledger)
        self._context = Context(workspace, launcher, policy)
        self._calls = Tasks()
        self._closed = False
        self._removal: Once[None] = Once()
        self._owner = os.getpid()
        atexit.register(self.close)

    @property
    def root(self) -> Path:
        return self._context.source.root

    @property
    def policy(self) -> SandboxToolPolicy:
        return self._context.policy

    @property
    def ledger_path(self) -> Path:
        return self._ledger.path

    @property
    def ledger_head(self) -> str:
        """The hash of the ledger's last line. Kept elsewhere, it shows any later change."""
        return self._ledger.head

    def manifest(self) -> dict[str, Any]:
        """The policy, and each tool with its arguments' JSON schema. Writes no ledger line."""
        return manifest(self.policy)

    def call(self, name: str, args: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Call a tool, from any thread. A refusal is a reply with `ok` false and an `error` code.

        Raises:
            SandboxError: The host or the config failed, which is not the agent's doing. The call
                still has its ledger line, with the code `host_failure`.
        """
        self._ledger.catch_up()  # nothing may run that could not be recorded
        try:
            with self._recorded(name, args) as (record, args):
                record.reply = call_sync(self._run(*self._check(record, args)))
        finally:
            self._ledger.catch_up()
        return record.reply

    async def call_async(self, name: str, args: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """`call`, for asyncio or trio. Cancelling it ends the command, and is recorded.

        A call that is cancelled while it waits for the ledger's lock to begin has run nothing, and
        has no line.
        """
        await self._ledger.catch_up_async()
        try:
            with self._recorded(name, args) as (record, args):
                record.reply = await call(self._run(*self._check(record, args)))
        finally:
            with anyio.CancelScope(shield=True):
                await self._ledger.catch_up_async()
        return record.reply

    def close(self) -> None:
        """Remove every container and snapshot, and flush the ledger to disk. Repeatable."""
        if os.getpid() == self._owner:
            clean_up_sync(self._close)

    async def close_async(self) -> None:
        """`close`, for asyncio or trio. It runs to its end even in a cancelled task."""
        await clean_up(self._close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close_async()

    async def _close(self) -> None:
        self._closed = True
        atexit.unregister(self.close)
        # First, or a call that is still starting a container would leave it behind.
        await self._calls.close()
        await self._removal.get(None, self._context.close)
        await asyncio.to_thread(self._ledger.flush)

    async def _run(self, tool: Tool, args: Arguments) -> Reply:
        self._check_open()
        try:
            return {"ok": True, **await self._calls.start(tool.run(self._context, args))}
        except AGENT_ERRORS as error:
            return refusal_for(error).reply
        except asyncio.CancelledError:
            self._check_open()
            raise

    def _check_open(self) -> None:
        if self._closed:
            raise NotRunningError("This tool core is closed.", remedy="Make a new one.")

    def _check(self, record: CallRecord, args: object) -> tuple[Tool, Arguments]:
        self._check_open()
        if record.name not in TOOLS:
            raise Refusal(
                "unknown_tool", f"No tool is named {quoted(record.name)}. See core.manifest."
            )
        if not record.is_json:
            raise Refusal("invalid_arguments", "The arguments must be JSON values.")
        return TOOLS[record.name], TOOLS[record.name].parse(args)

    @contextlib.contextmanager
    def _recorded(self, name: object, args: object) -> Iterator[tuple[CallRecord, Any]]:
        """However the block ends, the ledger is owed exactly one line."""
        args = {} if args is None else dict(args) if isinstance(args, Mapping) else args
        record = CallRecord(name, args)
        try:
            yield record, args
        except Refusal as refusal:
            record.reply = refusal.reply
        except Exception as error:
            record.reply = {"ok": False, "error": "host_failure"}
            if isinstance(error, SandboxError):
                raise
            # As itself, Inspect might take it for the agent's failure and score the sample.
            raise EngineError(f"The tool core failed: {error!r}") from error
        except BaseException:
            record.reply = {"ok": False, "error": "cancelled"}
            raise
        finally:
            self._ledger.owe(record.finish())
