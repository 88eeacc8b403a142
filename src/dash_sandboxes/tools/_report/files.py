"""Writing reports into a folder that the caller named."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ..._errors import ConfigError
from ..._runtime.paths import write_whole


@contextlib.contextmanager
def writing_in(folder: Path, target: Path | None = None) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise ConfigError(
            f"Cannot write to {target or folder}: {error.strerror}.",
            remedy="Give a folder that you can write to.",
        ) from error


def save(path: Path, text: str) -> None:
    with writing_in(path.parent, path):
        write_whole(path, f"{text}\n".encode(), 0o666)
