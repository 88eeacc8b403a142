"""The tool core in Inspect tasks: a core for each sample, its tools, and its ledger."""

import contextvars
import difflib
import json
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from inspect_ai.agent import Agent, as_solver, is_agent
from inspect_ai.solver import Generate, Solver, TaskState, chain, solver
from inspect_ai.tool import Tool, ToolDef, ToolParams

from .._errors import ConfigError
from .._loading.resolve import Source
from .._runtime.tracebacks import briefly
from ._policy import SandboxToolPolicy
from ._registry import TOOLS
from ._tool_core import SandboxToolCore
from ._verify import read_ledger

__all__ = ["core_tools", "sample_ledger", "sample_workspace", "with_tool_core"]

_STORE_KEY = "dash_sandboxes:tool_core"
_STORE_VERSION = 1
_current: contextvars.ContextVar[SandboxToolCore] = contextvars.ContextVar("tool_core")


@solver
def with_tool_core(
    solver: Solver | Agent | list[Solver],
    *,
    policy: SandboxToolPolicy | dict[str, Any] | None = None,
    config: Source = None,
    directory: str | os.PathLike[str] = "tool-core",
) -> Solver:
    """Run a solver or an agent with a tool core of the sample's own, which `core_tools` call.

    The containers go when it returns. The workspace and the ledger stay for the scorers.

    Args:
        solver: What to run.
        policy: The limits on calls.
        config: What `Sandbox` takes. By default `DASH_SANDBOXES_IMAGE`.
        directory: Where each sample gets a new folder for its workspace and its ledger.
    """
    inner = as_solver(solver) if is_agent(solver) else chain(solver)
    # A policy comes back from an eval log as a dict.
    checked = SandboxToolPolicy.model_validate(policy or {})
    parent = Path(directory).resolve()

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        parent.mkdir(parents=True, exist_ok=True)
        sample = re.sub(r"[^A-Za-z0-9_-]+", "_", str(state.sample_id))[:60]
        folder = Path(tempfile.mkdtemp(prefix=f"{sample}-epoch{state.epoch}-", dir=parent))
        core = SandboxToolCore(folder / "workspace", checked, config=config)
        token = _current.set(core)
        try:
            async with core:
                return await inner(state, generate)
        finally:
            # Also when a limit ends the sample, since that sample is still scored.
            _current.reset(token)
            state.store.set(
                _STORE_KEY,
                {
                    "format_version": _STORE_VERSION,
                    "root": str(core.root),
                    "ledger_path": str(core.ledger_path),
                    "ledger_head": core.ledger_head,
                },
            )

    return solve


def core_tools(
    names: Sequence[str] | None = None, *, core: SandboxToolCore | None = None
) -> list[Tool]:
    """The core's tools as Inspect tools. Model APIs forbid dots, so `fs.write` is `fs_write`.

    The model reads each reply as JSON, refusals too. A failure of the host fails the sample.

    Args:
        names: The tools to offer, such as `["fs.read", "lua.eval"]`. By default all.
        core: The core to call. By default the one that `with_tool_core` made for the sample.
    """
    if isinstance(names, str):
        names = [names]
    for name in names or ():
        if name not in TOOLS:
            close = difflib.get_close_matches(name, TOOLS, n=1)
            raise ConfigError(
                f"The tool core has no tool {name!r}.",
                remedy=f"Did you mean {close[0]!r}?" if close else f"It has: {', '.join(TOOLS)}.",
            )
    return [_inspect_tool(name, core) for name in (sorted(TOOLS) if names is None else names)]


def _inspect_tool(name: str, core: SandboxToolCore | None) -> Tool:
    # Inspect passes the arguments through untouched only for exactly this signature.
    async def execute(**kwargs: Any) -> str:
        target = core or _current.get(None)
        if target is None:
            raise ConfigError(
                f"{name} was called in a sample that has no tool core.",
                remedy="Wrap the solver in with_tool_core(...), or give core_tools a core.",
            )
        with briefly():
            return json.dumps(await target.call_async(name, kwargs), ensure_ascii=False)

    schema = _types_only(TOOLS[name].input_schema())
    return ToolDef(
        execute,
        name=TOOLS[name].model_name,
        description=TOOLS[name].description,
        parameters=ToolParams(properties=schema["properties"], required=schema.get("required", [])),
    ).as_tool()


def _types_only(schema: Any) -> Any:
    """Drop lengths and patterns: Inspect would enforce them, and the call would go unrecorded."""
    if isinstance(schema, list):
        return [_types_only(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {key: schema[key] for key in ("type", "description", "required") if key in schema}
    for key in schema.keys() & {"items", "anyOf", "additionalProperties"}:
        kept[key] = _types_only(schema[key])
    if "properties" in schema:
        kept["properties"] = {k: _types_only(each) for k, each in schema["properties"].items()}
    return kept


def sample_ledger(state: TaskState) -> list[dict[str, Any]]:
    """For a scorer: the sample's ledger entries, verified against the head in the eval log."""
    stored = _stored(state)
    return list(read_ledger(stored["ledger_path"], head=stored["ledger_head"]))


def sample_workspace(state: TaskState) -> Path:
    """For a scorer: the sample's workspace on the host. Do not follow links that you find there."""
    return Path(_stored(state)["root"])


def _stored(state: TaskState) -> dict[str, Any]:
    stored: dict[str, Any] | None = state.store.get(_STORE_KEY)
    if stored is None:
        raise ConfigError(
            "This sample had no tool core.", remedy="Wrap the solver in with_tool_core(...)."
        )
    if stored["format_version"] > _STORE_VERSION:
        raise ConfigError("A later release wrote this log.", remedy="Upgrade dash-sandboxes.")
    return stored
