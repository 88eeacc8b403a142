"""Values that remember where they were written, and the faults that are found in them."""

from __future__ import annotations

import difflib
import functools
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from .._errors import ConfigError
from .._runtime.redact import printable

METADATA_PREFIX = "SAMPLE_METADATA_"
MAX_FAULTS = 100


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """A scalar, a list of nodes or a dict of nodes."""

    value: Any
    file: str | None = None
    line: int | None = None
    key: str = ""
    # The scalar before interpolation. Messages quote this, so no variable's value gets into them.
    written: str | None = None
    tag: str | None = None  # "!reset" or "!override"
    # One of its keys was faulty, so that key's absence is no news.
    incomplete: bool = False
    # In `check` with no sample: it names sample metadata, so it cannot be judged.
    awaits_sample: bool = False

    def holding(self, value: Any) -> Node:
        place = self.file, self.line, self.key
        return Node(value, *place, self.written, self.tag, self.incomplete, self.awaits_sample)

    def spelled_out(self, value: Any) -> Node:
        """The long form of this short one, from plain data."""
        if isinstance(value, dict):
            value = {name: self.spelled_out(item) for name, item in value.items()}
        elif isinstance(value, list):
            value = [self.spelled_out(item) for item in value]
        node = self.holding(value)
        node.tag = None
        return node

    def __contains__(self, name: str) -> bool:
        return name in self.value

    def __getitem__(self, name: str) -> Node:
        child: Node = self.value[name]
        return child

    def find(self, path: str) -> Node | None:
        node = self
        for name in path.split("."):
            if name not in node:
                return None
            node = node[name]
        return node

    def get(self, path: str, default: Any = None) -> Any:
        node = self.find(path)
        return default if node is None else node.plain()

    def entries(self, path: str) -> dict[str, Node]:
        node = self.find(path)
        return {} if node is None else node.value

    def items(self, path: str) -> list[Node]:
        node = self.find(path)
        return [] if node is None else node.value

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {name: child.plain() for name, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.plain() for child in self.value]
        return self.value

    def walk(self) -> Iterator[Node]:
        yield self
        if isinstance(self.value, dict | list):
            for child in self.value.values() if isinstance(self.value, dict) else self.value:
                yield from child.walk()

    @property
    def shown(self) -> str:
        return "this" if self.written is None else quoted(self.written)

    def fault(self, message: str, remedy: str) -> Fault:
        return Fault(self, message, remedy)


class Fault(Exception):
    """Something wrong, or doubtful, at one place in a file."""

    def __init__(self, node: Node, message: str, remedy: str) -> None:
        super().__init__(message)
        self.node = node
        self.message = message
        self.remedy = remedy

    def __str__(self) -> str:
        node = self.node
        place = f"{node.file}:{node.line}" if node.file and node.line else node.file
        return printable(": ".join(filter(None, (place, node.key, self.message))))


class FatalFault(Fault):
    """A limit was passed: reading on would only cost time."""


@dataclass(frozen=True)
class NeededPath:
    node: Node
    path: str
    what: str
    otherwise: str | None = None  # what happens without it, if that is not a failure


@dataclass
class Report:
    """Gathers faults, so that one run tells the user of them all."""

    without_sample: bool = False
    # A variable from a sample is taken to be set, so its default is not judged either.
    expects_metadata: bool = False
    keys_from_metadata: set[str] = field(default_factory=set)
    faults: list[Fault] = field(default_factory=list)
    warnings: list[Fault] = field(default_factory=list)
    # Warnings that strict mode turns into errors.
    unenforced: list[Fault] = field(default_factory=list)
    # A task may make these after it is loaded, so only `check` looks for them.
    needed_paths: list[NeededPath] = field(default_factory=list)
    _seen: set[tuple[object, ...]] = field(default_factory=set)

    def add(self, fault: Fault) -> None:
        if isinstance(fault, FatalFault):
            raise fault
        if fault.node.awaits_sample:
            return
        if self._add_new(self.faults, fault) and len(self.faults) >= MAX_FAULTS:
            raise FatalFault(
                Node(None, fault.node.file), f"stopped at {MAX_FAULTS} faults.", "Fix these first."
            )

    def error(self, node: Node, message: str, remedy: str) -> None:
        self.add(node.fault(message, remedy))

    def warn(self, node: Node, message: str, remedy: str) -> None:
        if len(self.warnings) < MAX_FAULTS and not node.awaits_sample:
            self._add_new(self.warnings, node.fault(message, remedy))

    def _add_new(self, found: list[Fault], fault: Fault) -> bool:
        """An anchor or a base service brings one line to many places. It is reported once."""
        node = fault.node
        key = node.key.rpartition(".")[2] if node.line else node.key
        identity = node.file, node.line, key, fault.message
        if is_new := identity not in self._seen:
            self._seen.add(identity)
            found.append(fault)
        return is_new

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            self.add(fault)

    def sort(self) -> None:
        for found in (self.faults, self.warnings):
            found.sort(key=lambda fault: (fault.node.file or "", fault.node.line or 0))

    def as_error(self) -> ConfigError:
        first, *others = self.faults
        rest = "".join(f"\n{fault}\n{printable(fault.remedy)}" for fault in others)
        return ConfigError(
            printable(first.message),
            remedy=printable(first.remedy) + rest,
            file=first.node.file,
            line=first.node.line,
            key=printable(first.node.key) or None,
        )


def quoted(text: str) -> str:
    return repr(text if len(text) <= 120 else text[:117] + "...")


def suggest(word: str, known: Iterable[str], otherwise: str) -> str:
    close = _closest(word[:100], tuple(itertools.islice(known, 200)))
    return f"Did you mean {close[0]!r}?" if close else otherwise


@functools.lru_cache(maxsize=2 * MAX_FAULTS)
def _closest(word: str, known: tuple[str, ...]) -> list[str]:
    by_lower_case = {name.lower(): name for name in known}
    return [by_lower_case[name] for name in difflib.get_close_matches(word.lower(), by_lower_case)]
