"""The options of `RUN --mount`."""

import csv
import posixpath
import re
from collections.abc import Callable

from ..nodes import quoted, suggest
from .patterns import absolute, clean
from .steps import Mount, Origin
from .syntax import Instruction
from .words import UNKNOWN

_SPELLINGS = {
    "src": "source",
    "dst": "target",
    "destination": "target",
    "readonly": "ro",
    "readwrite": "rw",
}
_OWNERSHIP = ("mode", "uid", "gid")
_KEYS = {
    "bind": ("from", "source"),
    "cache": ("from", "source", "id", "sharing", *_OWNERSHIP),
    "tmpfs": ("size",),
    "secret": ("source", "id", "required", "env", *_OWNERSHIP),
    "ssh": ("id", "required", *_OWNERSHIP),
}
_TRUE, _FALSE = ("1", "t", "true"), ("0", "f", "false")
_FORMS = {
    **dict.fromkeys(("ro", "rw", "required"), "|".join(_TRUE + _FALSE)),
    **dict.fromkeys(("uid", "gid"), "[0-9]+"),
    "mode": "[0-7]+",
    "size": r"[0-9.]+ ?[kmgtp]?i?b?",
    "sharing": "shared|private|locked",
}


def read_mount(
    text: str,
    at: Instruction,
    working_dir: str,
    expand: Callable[[str], str],
    origin: Callable[[str], Origin],
) -> Mount:
    options = {}
    for item in next(csv.reader([text[: csv.field_size_limit()].replace("\r", "")]), []):
        key, has_value, value = item.partition("=")
        key = _SPELLINGS.get(key.lower(), key.lower())
        if not has_value and key not in ("ro", "rw", "required"):
            raise at.fault(f"--mount has no switch {quoted(key)}.", "Write it as KEY=VALUE.")
        options[key] = value if key == "from" else expand(value) if has_value else "true"
    kind = options.pop("type", "bind").lower()
    _require_known(kind, options, at)

    def switch(key: str) -> bool:
        return options.pop(key, "").lower() in _TRUE

    if "ro" in options:
        options["rw"] = str(not switch("ro"))
    writable = switch("rw") if "rw" in options else kind in ("cache", "tmpfs")
    target, source, name = (options.pop(key, "") for key in ("target", "source", "from"))
    if switch("required"):
        options["required"] = "true"
    if kind == "secret":
        options["id"] = source or options.get("id") or posixpath.basename(target)
        target = target or (options["id"] and f"/run/secrets/{posixpath.basename(options['id'])}")
    if kind != "ssh" and (not target or absolute(working_dir, target) == "/"):
        raise at.fault(f"--mount=type={kind} has no target.", "Add target=PATH, other than /.")
    return Mount(
        type=kind,
        target=absolute(working_dir, target),
        origin=origin(name) if name or kind == "bind" else None,
        source=clean(source),
        writable=writable,
        options=options,
    )


def _require_known(kind: str, options: dict[str, str], at: Instruction) -> None:
    if kind not in _KEYS:
        raise at.fault("--mount has no such type.", f"Use one of {', '.join(_KEYS)}.")
    known = ("target", "ro", "rw", *_KEYS[kind])
    for key, value in options.items():
        if key not in known:
            remedy = suggest(key, known, "Remove it.")
            raise at.fault(f"--mount=type={kind} has no option {quoted(key)}.", remedy)
        if key in _FORMS and UNKNOWN not in value and not re.fullmatch(_FORMS[key], value.lower()):
            raise at.fault(f"--mount has a malformed `{key}`.", "Correct its value.")
