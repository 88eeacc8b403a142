"""`BridgeServer`: the public face of the server."""

import math
import os
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

from ..._core.sandbox import HasSession, session_of
from ..._errors import ConfigError
from ..._runtime.loop import call, call_sync, clean_up, clean_up_sync
from ..._runtime.once import per_process
from .._protocol.binding import binding_path
from .serving import serving


class BridgeServer:
    """Serves a running `Sandbox` or `SyncSandbox` inside `async with`, or `with`.

    It publishes `<binding_dir>/<user_id>.json`; the folder defaults to `STELLA_EVAL_BRIDGE_DIR`.
    Each call adds a line to `ledger`, by default `<user_id>.ledger.jsonl` in that folder. A
    command is stopped `budget` seconds after the server's start, but always gets 1 s. The sandbox
    stays the caller's to stop. For another compose service, pass `box.service(name)`.

    The binding, the socket and a new ledger have mode 0600. A binding whose server is dead is
    replaced, and a live one is a `BindingInUseError`. If a line could not be written to the ledger,
    leaving the context raises `BridgeError`.
    """

    def __init__(
        self,
        box: HasSession,
        *,
        binding_dir: str | os.PathLike[str] | None = None,
        user_id: str,
        ledger: str | os.PathLike[str] | None = None,
        budget: float | None = None,
    ) -> None:
        if budget is not None and not 0 < budget < math.inf:
            raise ConfigError(f"A bridge's budget is a positive number of seconds, not {budget}.")
        self._box = box
        self._budget = budget
        self._binding_path = binding_path(binding_dir, user_id)
        beside = self._binding_path.with_name(f"{user_id}.ledger.jsonl")
        self._ledger_path = beside if ledger is None else Path(ledger).absolute()
        # A forked child finds this empty, and so leaves its parent's server alone.
        self._serving: Callable[[], AsyncExitStack] = per_process(AsyncExitStack)

    @property
    def binding_path(self) -> Path:
        return self._binding_path

    @property
    def ledger_path(self) -> Path:
        return self._ledger_path

    async def __aenter__(self) -> Self:
        await call(self._start(), lambda _: self._serving().aclose())
        return self

    async def __aexit__(self, *exception: object) -> None:
        await clean_up(self._serving().aclose())

    def __enter__(self) -> Self:
        call_sync(self._start(), lambda _: self._serving().aclose())
        return self

    def __exit__(self, *exception: object) -> None:
        clean_up_sync(self._serving().aclose)

    async def _start(self) -> None:
        await self._serving().enter_async_context(
            serving(session_of(self._box), self._binding_path, self._ledger_path, self._budget)
        )
