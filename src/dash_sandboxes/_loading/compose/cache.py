"""Loaded projects, kept for as long as all that they were made from stays the same."""

import functools
import os
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..._model.project import Project
from .inputs import Inputs, host_variable, read_bytes


@dataclass(frozen=True)
class _Entry:
    project: Project
    variables: Mapping[str, str | None]
    files: Mapping[Path, bytes | None]


@functools.lru_cache(maxsize=1024)
def _entries(source: object) -> deque[_Entry]:
    """One for each set of values that samples have given the source's variables."""
    return deque(maxlen=256)


def find(source: object, metadata: Mapping[str, object]) -> Project | None:
    variable = functools.cache(lambda name: host_variable(name, metadata))
    # Contents, not times: a file can be written twice within one tick of the clock.
    contents = functools.cache(_contents)
    for entry in _entries(source).copy():
        if all(variable(name) == value for name, value in entry.variables.items()) and all(
            contents(path) == data for path, data in entry.files.items()
        ):
            return entry.project
    return None


def keep(source: object, inputs: Inputs, project: Project) -> None:
    _entries(source).appendleft(_Entry(project, inputs.variables, inputs.files))


def clear() -> None:
    _entries.cache_clear()


def _contents(path: Path) -> bytes | OSError | None:
    try:
        return read_bytes(path)
    except OSError as error:
        return error if os.path.isfile(path) else None  # noqa: PTH113
