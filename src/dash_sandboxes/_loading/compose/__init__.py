"""Turns a Compose file into a `Project`. Nothing here starts anything, or imports Inspect.

A file is parsed (`documents`), has its variables expanded (`interpolation`), is checked against the
table of keys (`keys`), is joined with the files that it names (`assembly`), and is built
(`projects`). Faults are gathered along the way, so that one run reports them all.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..._model.project import Project, Service
from ..._runtime.redact import printable
from ..nodes import METADATA_PREFIX, Fault, Node, Report
from . import cache
from .assembly import assemble, documents_of, with_dotenv
from .conventions import SETTINGS, UNSAFE_MOUNTS, warn_of_unnamed_metadata
from .documents import from_python
from .inputs import Inputs, Scope, metadata_variables
from .projects import project

# Where metadata may decide which services there are, or reach values that do not name it.
_DECIDES_STRUCTURE = re.compile(
    r"^(?!services\.|networks\.|volumes\.|x-)|\.(extends|profiles|x-default)\b"
)
_DECIDES_IMAGE = re.compile(r"services\.(.+?)\.(image|build|platform|pull_policy|x-local)\b")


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


def metadata_decides_images(path: Path) -> bool:
    """For a file that `needs_metadata`: whether `images_of_every_sample` may leave any out."""
    examined = _examine_file(path, None, Report(without_sample=True, expects_metadata=True))
    keys = examined.report.keys_from_metadata
    return not examined.project or any(
        _DECIDES_STRUCTURE.search(key) or _DECIDES_IMAGE.match(key) for key in keys
    )


def images_of_every_sample(path: Path) -> dict[str, Service]:
    """For a file that `needs_metadata`: the services whose image is the same whatever the sample.

    Raises `ConfigError` for the faults that it has both with its variables set and with none.
    """
    examined = _examine_file(path, None, Report(without_sample=True, expects_metadata=True))
    keys = examined.report.keys_from_metadata
    if any(map(_DECIDES_STRUCTURE.search, keys)):
        return {}
    with_none_set = set(map(str, examine(path).report.faults))
    certain = [
        fault
        for fault in examined.report.faults
        if str(fault) in with_none_set and not any(key.startswith(fault.node.key) for key in keys)
    ]
    if certain:
        raise Report(faults=certain).as_error()
    varying = {found.groups() for found in map(_DECIDES_IMAGE.match, keys) if found}
    # One service may use what another builds, or inherit its image.
    may_inherit = any(b"extends" in (data or b"") for data in examined.inputs.files.values())
    if not examined.project or any(may_inherit or part == "build" for _, part in varying):
        return {}
    left_out = {name for name, _ in varying}
    return {name: each for name, each in examined.project.services.items() if name not in left_out}


def examine(
    path: Path, *, metadata: Mapping[str, object] | None = None, without_sample: bool = False
) -> Examination:
    """Load a file afresh, and return its faults instead of raising them."""
    return _examine_file(path, metadata, Report(without_sample))


def _examine_file(path: Path, metadata: Mapping[str, object] | None, report: Report) -> Examination:
    # As Inspect does, follow a link: relative paths start beside the real file.
    file = os.path.realpath(path)
    scope = Scope(Path(file).parent, Inputs(metadata_variables(metadata)), report)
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
    warnings, unenforced = _as_text(report.warnings), _as_text(report.unenforced)
    result = replace(result, warnings=warnings, unenforced=unenforced)
    return Examination(result, report, scope.inputs)


def _as_text(warnings: list[Fault]) -> tuple[str, ...]:
    return tuple(f"{warning} {printable(warning.remedy)}" for warning in warnings)


def _kept(source: object, examined: Examination) -> Project:
    if examined.project is None:
        raise examined.report.as_error()
    cache.keep(source, examined.inputs, examined.project)
    return examined.project
