"""The way into an engine's user namespace."""

import os
from dataclasses import dataclass, field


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
