"""Turns a Compose file into a `Project`. Nothing here starts anything, or imports Inspect.

A file is parsed (`documents`), has its variables expanded (`interpolation`), is checked against the
table of keys (`keys`), is joined with the files that it names (`assembly`), and is built
(`projects`). Faults are gathered along the way, so that one run reports them all.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..._model.project import Project
from ..._runtime.redact import printable
from . import cache
from .assembly import assemble, documents_of, with_dotenv
from .conventions import SETTINGS, UNSAFE_MOUNTS, warn_of_unnamed_metadata
from .documents import from_python
from .inputs import Inputs, Scope, metadata_variables
from .nodes import METADATA_PREFIX, Fault, Node, Report
from .projects import project

__all__ = ["Examination", "examine", "load_file", "load_files", "load_mapping", "needs_metadata"]


@dataclass(frozen=True)
class Examination:
    project: Project | None  # None if there are faults
    report: Report
    inputs: Inputs


def load_file(path: Path, *, metadata: Mapping[str, object] | None = None) -> Project:
    """Samples that would get the same project get the same object. Raises `ConfigError`."""
    path = Path(os.path.realpath(path))
    found = cache.find(path, metadata_variables(metadata))
    return found or _kept(path, examine(path, metadata=metadata))


def load_mapping(data: Mapping[str, object], *, base: Path) -> Project:
    """Relative paths start at `base`. As for a ComposeConfig under Docker, no `.env` is read."""
    base = Path(os.path.realpath(base))
    scope = Scope(base, Inputs(), Report())
    try:
        document = from_python(data)
    except Fault as fault:
        raise Report(faults=[fault]).as_error() from None
    source = base, repr(document.plain())
    return cache.find(source, {}) or _kept(source, _examine(lambda: [document], scope))


def load_files(paths: Sequence[Path], *, base: Path, variables: Mapping[str, str]) -> Project:
    """As `docker compose --project-directory BASE -f ... -f ...`, for harnesses other than Inspect.

    `variables` win over the environment, and Inspect's mount policy does not apply.
    """
    files = [os.path.realpath(path) for path in paths]
    scope = Scope(Path(os.path.realpath(base)), Inputs(variables), Report())
    source = tuple(files), scope.folder

    def documents() -> list[Node]:
        given = [found for file in files for found in documents_of(Node(file, file), scope)]
        return [*given, from_python({SETTINGS: {UNSAFE_MOUNTS: True}})]

    return cache.find(source, variables) or _kept(source, _examine(documents, scope))


def needs_metadata(path: Path) -> bool:
    """Whether samples may get different projects, so that none can be prepared beforehand."""
    inputs = examine(path, without_sample=True).inputs
    return any(name.startswith(METADATA_PREFIX) for name in inputs.variables)


def examine(
    path: Path, *, metadata: Mapping[str, object] | None = None, without_sample: bool = False
) -> Examination:
    """Load a file afresh, and return its faults instead of raising them."""
    # As Inspect does, follow a link: relative paths start beside the real file.
    file = os.path.realpath(path)
    scope = Scope(Path(file).parent, Inputs(metadata_variables(metadata)), Report(without_sample))
    return _examine(lambda: documents_of(Node(file, file), scope), scope, main_file=Path(file))


def _examine(
    documents: Callable[[], list[Node]], scope: Scope, main_file: Path | None = None
) -> Examination:
    report, result = scope.report, None
    try:
        given = documents()
        scope = with_dotenv(scope) if given[0].file else scope
        result = project(assemble(given, scope), scope)
        if main_file:
            warn_of_unnamed_metadata(main_file, scope)
    except Fault as fault:
        report.faults.append(fault)
    report.sort()
    if result is None or report.faults:
        return Examination(None, report, scope.inputs)
    warnings = tuple(f"{warning} {printable(warning.remedy)}" for warning in report.warnings)
    return Examination(replace(result, warnings=warnings), report, scope.inputs)


def _kept(source: object, examined: Examination) -> Project:
    if examined.project is None:
        raise examined.report.as_error()
    cache.keep(source, examined.inputs, examined.project)
    return examined.project
