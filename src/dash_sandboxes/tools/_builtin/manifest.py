"""What a core offers."""

from typing import Any

from .._context import Context
from .._policy import SandboxToolPolicy
from .._refusals import Reply
from .._registry import TOOLS, Arguments, tool

FORMAT_VERSION = 1


def manifest(policy: SandboxToolPolicy) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "policy": policy.model_dump(mode="json"),
        "tools": {
            name: {"description": each.description, "input_schema": each.input_schema()}
            for name, each in sorted(TOOLS.items())
        },
    }


@tool("core.manifest")
async def describe(context: Context, args: Arguments) -> Reply:
    """List the policy's limits and allowed commands, and each tool with its arguments."""
    return {"result": manifest(context.policy)}
