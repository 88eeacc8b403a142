"""Commands, in the workspace and in environments."""

from .._context import Context
from .._detached import Detached
from .._folder import Folder
from .._refusals import Refusal, Reply, quoted
from .._registry import Arguments, Argv, EnvironmentName, tool


class Command(Arguments):
    argv: Argv


class EnvironmentCommand(Command):
    name: EnvironmentName


def _check_allowed(context: Context, argv: list[str]) -> None:
    # Exactly: by its base name, any file that the agent had named "echo" would pass.
    allowed = context.policy.allowed_commands
    if argv[0] not in allowed:
        raise Refusal(
            "command_not_allowlisted",
            f"{quoted(argv[0])} is not allowed. The policy allows: {', '.join(allowed) or 'none'}.",
        )


async def _run(context: Context, folder: Folder, argv: list[str]) -> Reply:
    policy = context.policy
    done = await folder.box.exec(
        argv, timeout=policy.cmd_timeout_s, truncate=True, output_limit=policy.max_output_bytes
    )
    output = {
        "returncode": done.returncode,
        "stdout": done.stdout,
        "stderr": done.stderr,
        "truncated": done.truncated,
    }
    if done.returncode:
        raise Refusal("command_failed", f"The command exited with {done.returncode}.", **output)
    return output


@tool("cmd.run")
async def run_in_workspace(context: Context, args: Command) -> Reply:
    """Run an allowed command in the workspace, and wait for its output."""
    _check_allowed(context, args.argv)
    return await _run(context, await context.workspace(), args.argv)


@tool("sandbox.env.run")
async def run_in_environment(context: Context, args: EnvironmentCommand) -> Reply:
    """Run an allowed command in an environment, and wait for its output."""
    _check_allowed(context, args.argv)
    with context.environments.use(args.name) as environment:
        return await _run(context, environment.folder, args.argv)


@tool("sandbox.env.run_detached")
async def run_detached(context: Context, args: EnvironmentCommand) -> Reply:
    """Start an allowed command in an environment, and return at once.

    It has no time limit, and ends when the environment stops. Its output goes to two files there.
    The dashboard shows its exit code.
    """
    _check_allowed(context, args.argv)
    limit = context.policy.max_detached
    with context.environments.use(args.name) as environment:
        async with environment.spawning:
            if sum(each.running for each in environment.detached) >= limit:
                raise Refusal(
                    "too_many_processes", f"The policy allows {limit} detached commands at once."
                )
            command = Detached(environment.folder, context.policy.max_output_bytes)
            await command.start(args.argv, environment.tasks)
            environment.detached.append(command)
    return {"result": {"name": args.name, **command.describe()}}
