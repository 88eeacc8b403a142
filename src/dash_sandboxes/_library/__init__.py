"""The library's classes, over the core's running sandbox."""

from .process import Process, SyncProcess
from .sandbox import Sandbox, cgroup_stats, temporary_snapshot
from .sync import SyncSandbox

__all__ = ["Process", "Sandbox", "SyncProcess", "SyncSandbox", "cgroup_stats", "temporary_snapshot"]
