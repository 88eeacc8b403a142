"""Finds and reads a build's Dockerfile and its ignore file."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from ..._errors import ConfigError
from ..._model.project import Build
from ..file_names import is_remote
from ..nodes import Fault, Node, Report
from .steps import Context

_MOST_BYTES = 16 << 20  # as under Docker


def dockerfile_path(build: Build) -> Path | None:
    if build.dockerfile_inline is not None or is_remote(build.context):
        return None
    path = Path(build.context, build.dockerfile or "Dockerfile")
    others = [] if build.dockerfile else [Path(build.context, "Containerfile")]
    return next(filter(os.path.exists, [path, *others]), path)


def dockerfile_of(build: Build) -> tuple[str | None, Node]:
    """Its text and its place. One in a remote context has no text that we can read."""
    if path := dockerfile_path(build):
        return read_text(path), Node(None, str(path))
    return build.dockerfile_inline, Node(None, key="dockerfile_inline")


def ignore_file(build: Build, context: Context) -> Path | None:
    dockerfile = None if context.name else dockerfile_path(build)
    candidates = [Path(context.location, ".dockerignore")]
    if dockerfile:
        # Docker knows nothing of this file, so it counts only beside Podman's own kind of name.
        if "containerfile" in dockerfile.name.lower():
            candidates.insert(0, Path(context.location, ".containerignore"))
        candidates.insert(0, Path(f"{dockerfile}.dockerignore"))
    return next(filter(os.path.exists, candidates), None)


def read_text(path: Path) -> str:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # opening a FIFO would wait for its writer
            raise OSError(errno.EINVAL, "it is not a regular file")
        if status.st_size > _MOST_BYTES:
            raise OSError(errno.EFBIG, f"it is larger than {_MOST_BYTES >> 20} MiB")
        # Docker takes any bytes in a comment.
        text = path.read_bytes().decode("utf-8-sig", "surrogateescape")
    except OSError as error:
        raise _unreadable(error, path) from error
    if "\0" in text:
        raise ConfigError("this is not UTF-8 text.", remedy="Save it as UTF-8.", file=str(path))
    if "\r" in text.strip() and "\n" not in text.strip():
        problem = "its lines end in a carriage return alone."
        raise ConfigError(problem, remedy="Save it with LF endings.", file=str(path))
    return text


@contextlib.contextmanager
def config_errors(build: Build) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _unreadable(error, build.context) from error
    except Fault as fault:
        raise Report(faults=[fault]).as_error() from None


def _unreadable(error: OSError, path: Path | str) -> ConfigError:
    return ConfigError(
        f"Cannot read {error.filename or path}: {error.strerror}.",
        remedy="Check `build.context` and `build.dockerfile`.",
    )
