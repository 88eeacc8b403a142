"""A running project, and the library's classes over it."""

from .process import Process, SyncProcess
from .sandbox import ExecResult, Sandbox, temporary_snapshot
from .sync import SyncSandbox, session_of

__all__ = [
    "ExecResult",
    "Process",
    "Sandbox",
    "SyncProcess",
    "SyncSandbox",
    "session_of",
    "temporary_snapshot",
]
