"""Turns one call, whatever it holds and however it ends, into its ledger record."""

import json
import time
from datetime import UTC, datetime
from typing import Any

from ._ledger import canonical, sha256
from ._refusals import Reply

_MAX_NAME = 120
_MAX_ARGUMENT_BYTES = 4096
_MAX_ARGUMENTS = 8
# No tool takes more levels, and a line must stay readable within any reader's recursion limit.
_MAX_DEPTH = 8


class CallRecord:
    """Made as the call begins, so that it is true even if the caller then changes `args`."""

    reply: Reply

    def __init__(self, name: object, args: object) -> None:
        self._began = time.perf_counter()
        self._time = datetime.now(UTC).isoformat(timespec="microseconds")
        self.name = name if isinstance(name, str) else f"<{type(name).__name__}>"
        try:
            request = canonical({"tool": self.name, "args": args})
            self.is_json = True
        except (TypeError, ValueError, RecursionError):
            request = canonical({"tool": self.name, "args": None})
            self.is_json = False
        self._input_sha256 = sha256(request)
        self._args, self._args_complete = {}, False
        if self.is_json and isinstance(args, dict):
            self._args = _short_arguments(args)
            self._args_complete = len(self._args) == len(args)

    def finish(self) -> dict[str, object]:
        return {
            "time": self._time,
            "duration_ms": round((time.perf_counter() - self._began) * 1000, 3),
            "tool": self.name[:_MAX_NAME],
            "args": self._args,
            "args_complete": self._args_complete,
            "ok": self.reply["ok"],
            "error": self.reply.get("error"),
            "input_sha256": self._input_sha256,
            "output_sha256": sha256(canonical(self.reply)),
        }


def _short_arguments(args: dict[Any, Any]) -> dict[str, Any]:
    """Copies of the arguments that fit on a line. `input_sha256` covers the rest."""
    kept: dict[str, Any] = {}
    for name, value in args.items():
        if len(kept) == _MAX_ARGUMENTS:
            break
        if is_shallow(value, _MAX_DEPTH):
            text = canonical({name: value})
            if len(text) <= _MAX_ARGUMENT_BYTES:
                kept |= json.loads(text)
    return kept


def is_shallow(value: object, depth: int) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return True
    return depth > 0 and all(is_shallow(item, depth - 1) for item in value)
