"""Turns what a case found into Markdown."""

import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

import psutil


def hardware():
    """One sentence on the machine and the versions that a run used."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    podman = subprocess.run(["podman", "--version"], capture_output=True, text=True, check=True)
    return (
        f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()}), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.freedesktop_os_release()['PRETTY_NAME']}, "
        f"Podman {podman.stdout.split()[-1]}, "
        f"Python {platform.python_version()}, Inspect {version('inspect-ai')}"
    )


def table(rows):
    header, *body = rows
    lines = [f"| {' | '.join(row)} |" for row in (header, *body)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def figures(findings):
    parts = [table(rows) for rows in findings["tables"]]
    parts += [f"![{plot['title']}]({plot['name']})" for plot in findings["plots"]]
    return "\n\n".join(parts + findings["notes"])


def targets(findings):
    """For the terminal alone: the manual says what is, not what was hoped for."""
    rows = findings["targets"]
    return table([["Target", "Goal", "Measured", ""], *rows]) if rows else ""
