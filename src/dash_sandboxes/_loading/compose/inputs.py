"""All that a load reads from outside. It is recorded, so we can tell when a result still holds."""

import codecs
import errno
import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .. import limits
from ..nodes import METADATA_PREFIX, FatalFault, Node, Report


def metadata_variables(metadata: Mapping[str, object] | None) -> dict[str, object]:
    return {
        METADATA_PREFIX + str(key).replace(" ", "_").upper(): value
        for key, value in (metadata or {}).items()
    }


def host_variable(name: str, metadata: Mapping[str, object]) -> str | None:
    if name in metadata:
        return str(metadata[name])
    try:
        return os.environ.get(name)
    except UnicodeError:
        return None


def read_bytes(path: Path) -> bytes:
    # Opening a FIFO would wait for its writer.
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, "it is a folder")
    if not stat.S_ISREG(mode) and str(path) != os.devnull:
        raise OSError(errno.EINVAL, "it is not a regular file")
    with path.open("rb") as file:
        return file.read(limits.FILE_BYTES + 1)


@dataclass
class Inputs:
    metadata: Mapping[str, object] = field(default_factory=dict)
    variables: dict[str, str | None] = field(default_factory=dict)
    files: dict[Path, bytes | None] = field(default_factory=dict)
    reads: int = 0
    values: int = 0
    characters: int = 0

    def variable(self, name: str) -> str | None:
        if name not in self.variables:
            self.variables[name] = host_variable(name, self.metadata)
        return self.variables[name]

    def optional_text(self, path: Path, named_by: Node) -> str | None:
        """None if there is no such file. A folder is none: virtualenvs are often called `.env`."""
        if not os.path.exists(path) or os.path.isdir(path):  # noqa: PTH110, PTH112
            self.files[path] = None
            return None
        return self.text(path, named_by)

    def text(self, path: Path, named_by: Node) -> str:
        self.reads += 1
        if self.reads > limits.FILES:
            raise FatalFault(
                named_by,
                f"the project reads more than {limits.FILES} files.",
                "Look for files that include each other many times over.",
            )
        try:
            data = self.files[path] = read_bytes(path)
        except OSError as error:
            interpolated = "$" in (named_by.written or "")
            name = named_by.shown if interpolated else path if named_by.written else "the file"
            raise named_by.fault(
                f"cannot read {name}: {(error.strerror or '').lower()}.",
                "Correct the path, or create the file. "
                "A relative path starts at the folder of the file that holds it.",
            ) from None
        if len(data) > limits.FILE_BYTES:
            raise FatalFault(
                Node(None, str(path)),
                f"the file is larger than {limits.FILE_BYTES >> 20} MiB.",
                "Keep data in files of its own, and mount or copy those.",
            )
        self.spend(len(data), named_by)
        return _decode(data, path)

    def spend(self, characters: int, node: Node) -> None:
        self.characters += characters
        if self.characters > limits.TEXT_CHARACTERS:
            raise FatalFault(
                node,
                "with its aliases and variables expanded, the project holds more than "
                f"{limits.TEXT_CHARACTERS >> 20} MiB of text.",
                "Look for aliases or variables that multiply each other.",
            )


def _decode(data: bytes, path: Path) -> str:
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
        bad = data.find(b"\0") if "\0" in text else None
    except UnicodeDecodeError as error:
        bad = error.start
    if bad is not None:
        raise Node(None, str(path), data.count(b"\n", 0, bad) + 1).fault(
            "this is not UTF-8 text.", "Save the file as UTF-8."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


@dataclass(frozen=True)
class Scope:
    """What a file is read against: the folder of its relative paths, and its variables."""

    folder: Path
    inputs: Inputs
    report: Report
    # From `.env` files. The process's environment and the sample's metadata come first.
    defaults: Mapping[str, str] = field(default_factory=dict)

    def variable(self, name: str) -> str | None:
        value = self.inputs.variable(name)
        return self.defaults.get(name) if value is None else value
