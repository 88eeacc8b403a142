"""What `dash-sandboxes check` adds to a load: it looks for the files that a start would need."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from ..._model.project import Project
from . import Examination, examine
from .inputs import Inputs
from .nodes import METADATA_PREFIX, Fault, Node, Report


def check_compose_file(path: Path, metadata: Mapping[str, str] | None) -> Examination:
    """With no `metadata`, whatever depends on it is let through with a warning."""
    examined = examine(path, metadata=metadata, without_sample=metadata is None)
    report = examined.report
    try:
        _look_for_paths(report)
    except Fault as fault:
        report.faults.append(fault)
    report.sort()
    return replace(examined, project=None) if report.faults else examined


def _look_for_paths(report: Report) -> None:
    missing: list[str] = []
    for needed in report.needed_paths:
        node = needed.node
        if "${" + METADATA_PREFIX in needed.path:
            continue
        if os.path.exists(needed.path) or any(needed.path.startswith(f"{m}/") for m in missing):  # noqa: PTH110
            continue
        missing.append(needed.path)
        name = f"at {node.shown}" if _from_variables(needed.path, report) else needed.path
        message, remedy = f"{needed.what} is missing: {name}.", "Correct the path, or create it."
        if needed.otherwise:
            report.warn(node, f"{message} {needed.otherwise}", remedy)
        else:
            report.error(node, message, remedy)


def _from_variables(path: str, report: Report) -> bool:
    return any(
        path.startswith(other.path) and "$" in (other.node.written or "")
        for other in report.needed_paths
    )


def check_dockerfile(path: Path, as_project: Callable[[Path], Project]) -> Examination:
    path = path.absolute()
    inputs, report, node = Inputs(), Report(), Node(None, str(path))
    try:
        if not re.search(r"(?im)^[ \t]*FROM\s", inputs.text(path, node)):
            raise node.fault("the Dockerfile has no FROM line.", "Begin it with FROM and an image.")
    except Fault as fault:
        return Examination(None, Report(faults=[fault]), inputs)
    return Examination(as_project(path), report, inputs)
