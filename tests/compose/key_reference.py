"""Writes the tables of docs/reference/compose-keys.md from the table of keys."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from dash_sandboxes._loading.compose import keys
from dash_sandboxes._loading.compose.shapes import Items, Key, Named, Reader, Record

MARKER = "<!-- The rest is generated: python -m tests.compose.key_reference FILE -->\n"

_SECTIONS = {
    "services.*.build.": "Keys of `build`",
    "services.*.deploy.": "Keys of `deploy`",
    "services.*.": "Keys of a service",
    "networks.*.": "Keys of a network",
    "volumes.*.": "Keys of a volume",
    "secrets.*.": "Keys of a secret",
    "configs.*.": "Keys of a config",
    "": "Top-level keys",
}


def all_keys(reader: Reader = keys.PROJECT, path: str = "") -> Iterator[tuple[str, Key]]:
    """`*` stands for a name, and `[]` for an item of a list."""
    if isinstance(reader, Record):
        for name, key in sorted(reader.keys.items()):
            inner = f"{path}.{name}" if path else name
            yield inner, key
            yield from all_keys(key.reader, inner)
    elif isinstance(reader, Items):
        yield from all_keys(reader.item, f"{path}[]")
    elif isinstance(reader, Named):
        yield from all_keys(reader.item, f"{path}.*")


def worth_listing() -> Iterator[tuple[str, Key]]:
    """An inner key that only shares its parent's status goes without saying."""
    statuses = {}
    for path, key in all_keys():
        statuses[path] = key.status
        parent = re.sub(r"(\.\*|\[\])?\.[^.]+$", "", path)
        heads_a_section = "." not in path.removeprefix(_section_of(path))
        if heads_a_section or key.note or key.status != statuses[parent]:
            yield path, key


def _section_of(path: str) -> str:
    return next(prefix for prefix in _SECTIONS if path.startswith(prefix))


def tables() -> str:
    """Keys with the same status and note share a row."""
    sections: dict[str, dict[tuple[str, str], list[str]]] = {prefix: {} for prefix in _SECTIONS}
    for path, key in worth_listing():
        prefix = _section_of(path)
        row = sections[prefix].setdefault((key.status, key.note), [])
        row.append(f"`{path.removeprefix(prefix)}`")
    text = ""
    for prefix in sorted(_SECTIONS, key=lambda p: (p != "", not p.startswith("services"), p)):
        text += f"\n### {_SECTIONS[prefix]}\n\n| Keys | Status |\n|---|---|\n"
        for (status, note), names in sorted(sections[prefix].items()):
            said = f"{status.capitalize()}. {note}".strip()
            text += f"| {', '.join(names)} | {said} |\n"
    return text


def refreshed(page: str) -> str:
    return page[: page.index(MARKER)] + MARKER + tables()


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_text(refreshed(file.read_text(encoding="utf-8")), encoding="utf-8")
