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
        f"{'rootful' if os.geteuid() == 0 else 'rootless'} Podman {podman.stdout.split()[-1]}, "
        f"Python {platform.python_version()}, Inspect {version('inspect-ai')}"
    )


def table(rows):
    header, *body = rows
    lines = [f"| {' | '.join(row)} |" for row in (header, *body)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def section(findings):
    parts = [table(rows) for rows in findings["tables"]]
    parts += [f"![{plot['title']}]({plot['name']})" for plot in findings["plots"]]
    parts += findings["notes"]
    if findings["targets"]:
        parts.append(table([["Target", "Goal", "Measured", ""], *findings["targets"]]))
    return "\n\n".join(parts)
