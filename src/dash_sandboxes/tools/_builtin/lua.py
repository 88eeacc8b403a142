"""Lua, run by the image's own interpreter."""

import json
import math
from pathlib import Path
from typing import Any

from pydantic import Field

from ..._errors import CommandTimeoutError
from ..._library import Sandbox
from .._context import Context
from .._record import is_shallow
from .._refusals import Refusal, Reply
from .._registry import Arguments, Text, tool

CONTAINERFILE = Path(__file__).parents[1] / "image" / "Containerfile"

_DRIVER = Path(__file__).with_name("eval.lua").read_text()
_INTERPRETERS = ("lua5.4", "lua5.3", "lua")
# Room in stderr for what the driver writes around a value, or for its error message.
_ENVELOPE_BYTES = 8192
_PROBE_SECONDS = 60


class Evaluate(Arguments):
    code: Text = Field(max_length=1024**2, description="A Lua chunk. `return` gives the result.")


@tool("lua.eval")
async def evaluate(context: Context, args: Evaluate) -> Reply:
    """Run Lua code, and give back what it returns, as JSON, and what it prints.

    No state is kept between calls. Unless the policy has lua_system_access, the code cannot reach
    files, commands or modules.
    """
    policy, box = context.policy, (await context.workspace()).box
    context.lua = context.lua or await _find_interpreter(box)
    limit, access = policy.max_output_bytes, json.dumps(policy.lua_system_access)
    try:
        done = await box.exec(
            [context.lua, "-E", "-e", f"local LIMIT, SYSTEM_ACCESS = {limit}, {access} {_DRIVER}"],
            input=args.code.encode(),
            timeout=policy.cmd_timeout_s,
            truncate=True,
            output_limit=limit + _ENVELOPE_BYTES,
        )
    except CommandTimeoutError as error:
        raise Refusal("timeout", error.problem, **_printed(error.stdout.encode(), limit)) from None
    printed = _printed(done.stdout_bytes, limit)
    outcome = _outcome(done.stderr.rpartition("\n")[2]) if done.success else {}
    if "result" in outcome:
        return {"result": outcome["result"], **printed}
    if "too_large" in outcome:
        raise Refusal("output_too_large", f"A reply holds at most {limit} bytes.", **printed)
    ended = f"Lua exited with {done.returncode} and no result. {done.stderr[-1000:]}".strip()
    raise Refusal("lua_error", str(outcome.get("error", ended)), **printed)


def _printed(stdout: bytes, limit: int) -> dict[str, Any]:
    return {"stdout": stdout[-limit:].decode(errors="replace"), "truncated": len(stdout) > limit}


async def _find_interpreter(box: Sandbox) -> str:
    for name in _INTERPRETERS:
        probe = await box.exec([name, "-E", "-e", "assert(math.type)"], timeout=_PROBE_SECONDS)
        if probe.success:
            return name
    raise Refusal(
        "lua_missing",
        "The image has no Lua 5.3 or later. Install it there (`apt-get install lua5.4` or "
        "`apk add lua5.4`), or give the core `config=dash_sandboxes.tools.CONTAINERFILE`.",
    )


def _outcome(line: str) -> dict[str, Any]:
    """The code shares the driver's process, so the line may be anything at all."""
    try:
        outcome = json.loads(line, parse_float=_finite, parse_constant=_finite)
        json.dumps(outcome, ensure_ascii=False).encode()  # a lone surrogate could not be sent on
    except (ValueError, RecursionError):
        return {}
    return outcome if isinstance(outcome, dict) and is_shallow(outcome, 40) else {}


def _finite(digits: str) -> float:
    if not math.isfinite(number := float(digits)):
        raise ValueError(digits)
    return number
