"""The way into an engine's user namespace."""

import os
from dataclasses import dataclass, field

from ..._runtime.processes import Result, run_process


@dataclass(frozen=True)
class Launcher:
    """How a program comes to be root of the user namespace that an engine's containers are in."""

    prefix: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    # For when it cannot start.
    remedy: str | None = None

    @property
    def environment(self) -> dict[str, str]:
        return {**os.environ, **dict(self.env)}

    async def run(self, *command: str) -> Result:
        """For as long as it takes."""
        return await run_process(
            *self.prefix, *command, env=self.environment, timeout=None, ends_with_us=True
        )
