"""Writes the server's ledger: a JSON line for each call, refusals included."""

import os
import time
from pathlib import Path

from ..._runtime.logs import logger
from .._protocol import wire
from .._protocol.errors import BridgeError

FORMAT_VERSION = 1


class CallLog:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path = path
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._count = 0
        self._failure: OSError | None = None

    def record(self, request: wire.Message, reply: wire.Message, seconds: float) -> None:
        def text(name: str) -> str | None:
            value = request.get(name)
            return value[:4096] if isinstance(value, str) else None

        self._count += 1
        entry = {
            "format_version": FORMAT_VERSION,
            "seq": self._count,
            "ts": time.time(),
            "op": text("op"),
            "path": text("path"),
            "command": (text("command") or "")[:200],
            "ok": reply["ok"],
            "code": reply.get("code"),
            "return_code": reply.get("return_code"),
            "elapsed_ms": round(seconds * 1000),
            "verifier": request.get("verifier") is True,
        }
        line = wire.encode(entry, ascii_only=True) + b"\n"
        try:
            while line:
                line = line[os.write(self._descriptor, line) :]
        except OSError as error:
            if not self._failure:
                logger.error("Cannot write the bridge ledger %s: %s", self._path, error.strerror)
            self._failure = error

    def close(self) -> None:
        """A ledger is evidence, so one with holes is an error."""
        os.close(self._descriptor)
        if self._failure:
            raise BridgeError(
                f"The bridge ledger {self._path} lacks some calls: {self._failure.strerror}.",
                remedy="Put the ledger on a disk with room.",
            )
