"""Where a container's files lie on its host."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..._model.images import Image
from ..._model.plan import ContainerSpec
from ..._runtime.processes import Result

# The clock that stamps files lags by up to a tick.
_TICK_NS = 20_000_000


@dataclass(frozen=True, kw_only=True)
class Files:
    spec: ContainerSpec[Image]
    # What it writes to, and the layers below, the top one first. With none, it is a whole copy.
    own: Path
    below: Sequence[Path]
    # The layers of the task's image. They are not those below a fork that runs on a saved image.
    image: Sequence[Path]
    # The folders of the sample's own volumes, by target.
    volumes: Mapping[str, Path]
    # The targets of those that are only folders in `own`.
    volumes_in_layer: Sequence[str] = ()
    is_fork: bool
    # Runs a command that can read the files of all the container's users.
    as_root: Callable[..., Awaitable[Result]]
    started_ns: int = field(default_factory=lambda: time.time_ns() - _TICK_NS)
