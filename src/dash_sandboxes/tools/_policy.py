"""What an agent may ask of a tool core."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from .._errors import ConfigError
from .._model.configs import Positive, Text

Count = Annotated[int, Field(ge=0, strict=True)]

# None of these writes a file or starts another program.
DEFAULT_COMMANDS = ("cat", "echo", "grep", "head", "ls", "pwd", "sleep", "tail", "true", "wc")


class SandboxToolPolicy(BaseModel):
    """Limits that are checked on each call.

    The container is the security boundary. The allow-list is not one: it checks a command's first
    word, so allowing a shell or an interpreter allows everything that it can do in the container.

    Attributes:
        max_write_bytes: The largest file that a tool may write.
        max_files_per_project: The most files in one `project.create`.
        cmd_timeout_s: Seconds that a command or Lua code may run. Detached commands are exempt.
        allowed_commands: What `argv[0]` may be, compared exactly.
        max_output_bytes: The largest file or Lua value in a reply, and the tail kept of a stream.
        max_environments: The most environments that may run at once.
        max_snapshots: The most snapshots that may be asked for. Stops and forks do not count.
        max_detached: The most detached commands that may run at once in one environment.
        memory_mb: MiB of memory for each container whose config sets no limit; None for no limit.
        lua_system_access: Whether Lua code gets `io`, `os`, `require` and `debug` in full, and
            with them a way round the allow-list and the write limits.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    max_write_bytes: Count = 1024**2
    max_files_per_project: Count = 64
    cmd_timeout_s: Positive = 30.0
    allowed_commands: tuple[Text, ...] = DEFAULT_COMMANDS
    max_output_bytes: Annotated[Count, Field(ge=1)] = 1024**2
    max_environments: Count = 4
    max_snapshots: Count = 16
    max_detached: Count = 8
    memory_mb: Annotated[Count, Field(ge=16)] | None = 1024
    lua_system_access: bool = False


def without_containers(policy: SandboxToolPolicy) -> SandboxToolPolicy:
    """For a core that can start none, so that its manifest promises only what holds."""
    in_effect = {"memory_mb": None, "max_environments": 0}
    for name, value in in_effect.items():
        if name in policy.model_fields_set and getattr(policy, name) != value:
            raise ConfigError(
                f"The policy's {name} is for containers that the core starts. It was given a "
                "running sandbox, and no config to start others from.",
                remedy=f"Leave {name} out, or give a config for environments. A sandbox's own "
                "limits go in the config that it is started with.",
            )
    return policy.model_copy(update=in_effect)
