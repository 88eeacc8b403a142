"""Files, in the workspace and in environments."""

from pathlib import PurePosixPath

from pydantic import Field

from .._context import Context
from .._folder import relative_path
from .._refusals import Refusal, Reply, quoted
from .._registry import Arguments, EnvironmentName, FilePath, RelativePath, Text, tool


class Read(Arguments):
    path: FilePath


class Write(Read):
    content: Text = Field(description="The file's whole text.")


class Get(Read):
    name: EnvironmentName


class Put(Write):
    name: EnvironmentName


class Project(Arguments):
    name: RelativePath = Field(description="The new folder's name.")
    files: dict[RelativePath, Text] = Field(
        description="Each file's path within the folder, and its text."
    )


def _allowed_write(context: Context, path: str, content: str) -> bytes:
    relative_path(path)
    data, limit = content.encode(), context.policy.max_write_bytes
    if len(data) > limit:
        raise Refusal(
            "write_too_large", f"{quoted(path)} has {len(data)} bytes; the policy allows {limit}."
        )
    return data


@tool("fs.write")
async def write(context: Context, args: Write) -> Reply:
    """Write a text file in the workspace, replacing any that is there. Parent folders are made."""
    data = _allowed_write(context, args.path, args.content)
    await (await context.workspace()).write(args.path, data)
    return {"result": {"path": args.path, "bytes": len(data)}}


@tool("fs.read")
async def read(context: Context, args: Read) -> Reply:
    """Read a text file in the workspace."""
    relative_path(args.path)
    workspace = await context.workspace()
    return {"result": await workspace.read(args.path, context.policy.max_output_bytes)}


@tool("project.create")
async def create_project(context: Context, args: Project) -> Reply:
    """Make a new folder in the workspace with these files: all of them, or none."""
    relative_path(args.name)
    limit = context.policy.max_files_per_project
    if len(args.files) > limit:
        raise Refusal("too_many_files", f"{len(args.files)} files; the policy allows {limit}.")
    files: dict[PurePosixPath, bytes] = {}
    for path, content in args.files.items():
        file = relative_path(path)
        if file in files or not file.parts or path.endswith("/"):
            raise Refusal("invalid_arguments", f"{quoted(path)} does not name a file of its own.")
        files[file] = _allowed_write(context, path, content)
    await (await context.workspace()).create_tree(args.name, files)
    return {"result": {"name": args.name, "files": sorted(map(str, files))}}


@tool("sandbox.env.file_put")
async def put(context: Context, args: Put) -> Reply:
    """Write a text file in an environment, replacing any that is there. Parent folders are made."""
    data = _allowed_write(context, args.path, args.content)
    # In an image's layer, ".wh.NAME" means that NAME was deleted. A command can still make such a
    # name, which spoils the snapshot.
    if any(part.startswith(".wh.") for part in PurePosixPath(args.path).parts):
        raise Refusal("invalid_arguments", "No name may start with '.wh.': snapshots reserve it.")
    with context.environments.use(args.name) as environment:
        await environment.folder.write(args.path, data)
    return {"result": {"name": args.name, "path": args.path, "bytes": len(data)}}


@tool("sandbox.env.file_get")
async def get(context: Context, args: Get) -> Reply:
    """Read a text file in an environment."""
    relative_path(args.path)
    with context.environments.use(args.name) as environment:
        content = await environment.folder.read(args.path, context.policy.max_output_bytes)
    return {"result": {"name": args.name, "path": args.path, "content": content}}
