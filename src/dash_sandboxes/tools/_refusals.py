"""The replies that say no, and their codes."""

import errno
from typing import Any, Literal

from .._errors import CommandTimeoutError, OutputLimitError, SandboxLostError

# Ledgers store these: add codes, never rename one.
Code = Literal[
    "unknown_tool",
    "invalid_arguments",
    "path_escape",
    "command_not_allowlisted",
    "write_too_large",
    "too_many_files",
    "output_too_large",
    "too_many_environments",
    "too_many_snapshots",
    "too_many_processes",
    "not_found",
    "already_exists",
    "not_text",
    "permission_denied",
    "file_error",
    "unknown_environment",
    "unknown_snapshot",
    "environment_stopped",
    "command_failed",
    "timeout",
    "lua_missing",
    "lua_error",
    "sandbox_lost",
]

Reply = dict[str, Any]


class Refusal(Exception):
    """Raised by a tool, and returned to the caller as a reply with `ok` false."""

    def __init__(self, code: Code, message: str, **details: object) -> None:
        super().__init__(message)
        self.reply: Reply = {"ok": False, "error": code, "message": message, **details}


# What a sandbox raises when the cause is the call or the sandbox's contents, never the host.
AGENT_ERRORS = (SandboxLostError, OutputLimitError, OSError)

_FILE_CODES: dict[int | None, Code] = {
    errno.ENOENT: "not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
}


def refusal_for(error: SandboxLostError | OutputLimitError | OSError) -> Refusal:
    if isinstance(error, CommandTimeoutError):
        return Refusal("timeout", error.problem, stdout=error.stdout, stderr=error.stderr)
    if isinstance(error, OutputLimitError):
        return Refusal("output_too_large", f"A reply holds at most {error.limit} bytes.")
    if isinstance(error, SandboxLostError):
        return Refusal("sandbox_lost", error.problem)
    subject = f": {quoted(str(error.filename))}" if error.filename else ""
    code = _FILE_CODES.get(error.errno, "file_error")
    return Refusal(code, f"{error.strerror or error}{subject}.")


def quoted(text: str) -> str:
    """An agent's text for a message: short, on one line, with no control characters."""
    return repr(text[:120]) + ("..." if len(text) > 120 else "")
