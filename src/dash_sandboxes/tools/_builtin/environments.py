"""The life of an environment."""

from pydantic import Field

from .._context import Context
from .._refusals import Reply
from .._registry import NAME_PATTERN, Arguments, EnvironmentName, Name, tool


class Named(Arguments):
    name: EnvironmentName


class Create(Named):
    snapshot: str | None = Field(
        default=None, pattern=f"^{NAME_PATTERN}(@stop)?$", description="A snapshot to start from."
    )


class Save(Named):
    snapshot: Name = Field(description="A new name for the snapshot.")


class Fork(Arguments):
    source: Name = Field(description="The environment to copy.")
    child: Name = Field(description="A new name for the copy.")


@tool("sandbox.env.create")
async def create(context: Context, args: Create) -> Reply:
    """Start an environment: a container of its own, which does not see the workspace.

    The name of a stopped environment brings it back with its files.
    """
    snapshot = await context.environments.create(args.name, args.snapshot)
    return {"result": {"name": args.name, "restored_from": snapshot}}


@tool("sandbox.env.snapshot")
async def snapshot(context: Context, args: Save) -> Reply:
    """Save an environment's files under a name, to create other environments from."""
    await context.environments.snapshot(args.name, args.snapshot)
    return {"result": {"name": args.name, "snapshot": args.snapshot}}


@tool("sandbox.env.fork")
async def fork(context: Context, args: Fork) -> Reply:
    """Start an independent environment with a copy of another's files, but not its processes."""
    await context.environments.fork(args.source, args.child)
    return {"result": {"source": args.source, "child": args.child}}


@tool("sandbox.env.stop")
async def stop(context: Context, args: Named) -> Reply:
    """Snapshot an environment, then stop it. Creating it again brings its files back."""
    saved = await context.environments.stop(args.name)
    return {"result": {"name": args.name, "auto_snapshot": {"ok": True, "snapshot": saved}}}
