"""What `dash-sandboxes check` adds to a load: it finds a start's files, and reads Dockerfiles."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from .._errors import ConfigError
from .._model.project import Build, Project
from .compose import Examination, examine
from .compose.inputs import Inputs
from .dockerfiles.judging import UNREAD, review
from .dockerfiles.reading import config_errors, dockerfile_of, dockerfile_path, read_text
from .dockerfiles.words import UNKNOWN
from .file_names import is_remote
from .nodes import METADATA_PREFIX, Fault, Node, Report


def check_compose_file(path: Path, metadata: Mapping[str, str] | None) -> Examination:
    """With no `metadata`, whatever depends on it is let through with a warning."""
    examined = examine(path, metadata=metadata, without_sample=metadata is None)
    report = examined.report
    try:
        _look_for_paths(report)
        if examined.project:
            _review_builds(examined.project, path, report)
    except Fault as fault:
        report.faults.append(fault)
    report.sort()
    return replace(examined, project=None) if report.faults else examined


def _look_for_paths(report: Report) -> None:
    missing: list[str] = []
    for needed in report.needed_paths:
        node = needed.node
        if _awaits_sample(needed.path):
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
    path, report = path.absolute(), Report()
    file = Node(None, str(path))
    with _noting_errors(report, file):
        read_text(path)
        project = as_project(path)
        _review_builds(project, path, report)
        report.sort()
        return Examination(None if report.faults else project, report, Inputs())
    return Examination(None, report, Inputs())


def _review_builds(project: Project, path: Path, report: Report) -> None:
    for name, service in project.services.items():
        place = Node(None, str(path.absolute()), key=f"services.{name}.build")
        if (build := service.build) and _can_be_judged(build):
            known = {k: UNKNOWN if _awaits_sample(v) else v for k, v in build.args.items()}
            with _noting_errors(report, place), config_errors(build):
                _review(replace(build, args=known), place, report)


def _can_be_judged(build: Build) -> bool:
    """A context or a Dockerfile that is missing has been reported already."""
    named = (build.context, build.dockerfile, build.dockerfile_inline, build.target)
    if any(_awaits_sample(each or "") for each in (*named, *build.additional_contexts.values())):
        return False
    return is_remote(build.context) or os.path.exists(dockerfile_path(build) or build.context)  # noqa: PTH110


def _awaits_sample(text: str) -> bool:
    return "${" + METADATA_PREFIX in text


def _review(build: Build, place: Node, report: Report) -> None:
    text, file = dockerfile_of(build)
    if text is None:
        return report.warn(place, *UNREAD)
    inline = Node(None, place.file, key=f"{place.key}.dockerfile_inline")
    verdict = review(text, file if file.file else inline, build)
    for warning in (*verdict.report.warnings, *(need.fault for need in verdict.needs)):
        report.warn(warning.node, warning.message, warning.remedy)
    for fault in verdict.report.faults:
        report.add(fault)


@contextlib.contextmanager
def _noting_errors(report: Report, place: Node) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        node = Node(None, error.file, error.line, error.key or "") if error.file else place
        report.faults.append(node.fault(error.problem, error.remedy or ""))
