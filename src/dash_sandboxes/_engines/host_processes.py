"""This user's processes, by which a sandbox can be found when no file of ours leads to it."""

import contextlib
import os
import re

import psutil


def find_processes(pattern: str) -> list[tuple[re.Match[str], psutil.Process]]:
    """Those whose whole command line matches. This blocks."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            is_ours = process.uids().real == os.getuid()
            if is_ours and (match := re.fullmatch(pattern, " ".join(process.cmdline()).strip())):
                found.append((match, process))
    return found


def is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
