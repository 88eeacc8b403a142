"""Reads Inspect's log files as plain data, one sample at a time.

Inspect's own reader holds all of a `.json` log at once, and parses the index of an `.eval` log
again for each sample.
"""

import contextlib
import json
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import ijson
from inspect_ai.log import list_eval_logs  # importing it also teaches `zipfile` Zstandard

from .._errors import ConfigError

_LOG_VERSION = 2
_HEADERS = ("header.json", "_journal/start.json")  # the first is written when the run ends
_SAMPLE = re.compile(r"samples/.*_epoch_\d+\.json", re.DOTALL)
_CHUNK_BYTES = 64 * 1024
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_THROUGH_LAST_STRING = re.compile(rb'(?:[^"]*+%b)*+' % _STRING, re.DOTALL)
_STRING_OR_CONSTANT = re.compile(rb"%b|(NaN|-?Infinity)" % _STRING, re.DOTALL)


class UnreadableLog(Exception):
    """Its text completes "The file ..."."""


@dataclass(frozen=True)
class Header:
    task: str
    model: str
    task_args: str  # those that were given, as in "a=1, b=x"
    task_id: str  # a retry keeps it
    created: str
    status: str


def logs_in(folder: Path) -> list[Path]:
    """Those that `inspect log list` finds, the last written first."""
    root = folder.resolve()
    try:
        names = [each.name.removeprefix("file://") for each in list_eval_logs(str(root))]
    except Exception as error:
        raise ConfigError(f"Cannot list the logs in {folder}: {error}") from error
    return [folder / Path(name).relative_to(root) for name in names]


def header_of(path: Path) -> Header:
    with _opened(path, "is not an Inspect log, or is cut short") as file:
        if _is_zip(file):
            with zipfile.ZipFile(file) as archive:
                name = next(each for each in _HEADERS if each in archive.NameToInfo)
                fields = {"status": "started", **json.loads(archive.read(name))}
        else:
            fields = {key: next(_items(file, key)) for key in ("version", "status", "eval")}
        named = {key: str(fields["eval"][key]) for key in ("task", "task_id", "created")}
        given = sorted((fields["eval"].get("task_args_passed") or {}).items())
        named["task_args"] = ", ".join(f"{name}={value}" for name, value in given)
        named["model"] = str(fields["eval"].get("model", ""))
        if fields["version"] > _LOG_VERSION:
            raise UnreadableLog("is in a later format of Inspect's; upgrade dash-sandboxes")
        return Header(**named, status=str(fields["status"]))


def samples_of(path: Path) -> Iterator[Any]:
    """NaN and the infinities come as strings, and other fractions may come as `Decimal`."""
    with _opened(path, "is cut short or damaged") as file:
        if not _is_zip(file):
            yield from _items(file, "samples.item")
            return
        with zipfile.ZipFile(file) as archive:
            # A sample that was run again is there twice, and this has the later one.
            for name, member in archive.NameToInfo.items():
                if _SAMPLE.fullmatch(name):
                    yield json.loads(archive.read(member), parse_constant=str)
                elif name.startswith("samples/") and not member.is_dir():
                    raise UnreadableLog("has its samples in pieces; give the log it was made from")


@contextlib.contextmanager
def _opened(path: Path, otherwise: str) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file:
            yield file
    except UnreadableLog:
        raise
    except PermissionError as error:
        raise UnreadableLog(f"cannot be opened: {error.strerror}") from error
    except Exception as error:  # each parser and decompressor has errors of its own
        raise UnreadableLog(otherwise) from error


def _is_zip(file: IO[bytes]) -> bool:
    return file.read(2) == b"PK"


def _items(file: IO[bytes], prefix: str) -> Iterator[Any]:
    file.seek(0)
    items: Iterator[Any] = ijson.items(_StrictJson(file), prefix)
    return items


class _StrictJson:
    """Quotes the NaN that Inspect writes for a sample with no score, since ijson refuses it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._rest = b""  # it never begins inside a string

    def read(self, size: int) -> bytes:
        text = b""
        while size and not text:
            more = self._file.read(max(_CHUNK_BYTES, len(self._rest)))
            text = self._rest + more
            whole = _THROUGH_LAST_STRING.match(text)
            end = whole.end() if whole and more else len(text)
            text, self._rest = text[:end], text[end:]
            if not more:
                break
        if b"NaN" not in text and b"Infinity" not in text:
            return text
        return _STRING_OR_CONSTANT.sub(lambda m: b'"%b"' % m[1] if m[1] else m[0], text)
