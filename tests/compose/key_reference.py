"""Writes the tables of docs/compose-keys.md from the table of keys."""

from __future__ import annotations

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


def tables() -> str:
    rows: dict[str, list[str]] = {prefix: [] for prefix in _SECTIONS}
    for path, key in all_keys():
        prefix = next(prefix for prefix in _SECTIONS if path.startswith(prefix))
        rows[prefix].append(f"| `{path.removeprefix(prefix)}` | {key.status} | {key.note} |\n")
    order = sorted(_SECTIONS, key=lambda p: (p != "", not p.startswith("services"), p))
    head = "| Key | Status | Note |\n|---|---|---|\n"
    return "".join(f"\n## {_SECTIONS[prefix]}\n\n{head}{''.join(rows[prefix])}" for prefix in order)


def refreshed(page: str) -> str:
    return page[: page.index(MARKER)] + MARKER + tables()


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_text(refreshed(file.read_text(encoding="utf-8")), encoding="utf-8")
