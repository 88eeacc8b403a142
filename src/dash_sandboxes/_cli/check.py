"""`dash-sandboxes check`: whether Compose files will run here. It needs no engine."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._engines import ENGINES, require_support
from .._errors import UnsupportedError
from .._loading.file_names import config_in, is_dockerfile
from .._model.reach import describe
from .._runtime.logs import is_strict
from .._runtime.redact import printable
from .output import counted, json_option, metadata_option, no_config_in, print_json

if TYPE_CHECKING:
    from .._loading.compose import Examination
    from .._loading.nodes import Fault

FORMAT_VERSION = 1


@click.command("check")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@metadata_option
@click.option(
    "--provider",
    type=click.Choice(ENGINES),
    help="Also judge each file by what this provider can do, on any host.",
)
@json_option
def command(
    files: tuple[Path, ...], metadata: dict[str, str] | None, provider: str | None, as_json: bool
) -> None:
    """Say whether Compose files and Dockerfiles are supported, with nothing started.

    A folder stands for the file that Inspect would find in it. The exit status is 1 if any file
    has an error; warnings do not change it. --json adds each resolved project, with the values of
    its variables: keep that out of shared logs.
    """
    paths = map(_discovered, files)
    results = [(path, _as_run(_check(path, metadata), provider)) for path in paths]
    if as_json:
        print_json(FORMAT_VERSION, files=[_as_data(path, result) for path, result in results])
    else:
        for path, result in results:
            _print(path, result)
    if any(result.project is None for _, result in results):
        raise click.exceptions.Exit(1)


def _check(path: Path, metadata: dict[str, str] | None) -> Examination:
    from .._loading.checking import check_compose_file, check_dockerfile
    from .._loading.compose import Examination
    from .._loading.compose.inputs import Inputs
    from .._loading.nodes import Node, Report
    from .._loading.resolve import resolve

    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        error, report = no_config_in(path), Report()
        report.error(Node(None), error.problem, str(error.remedy))
        return Examination(None, report, Inputs())
    if is_dockerfile(path):
        return check_dockerfile(path, lambda file: resolve(file).project)
    return check_compose_file(path, metadata)


def _as_run(result: Examination, provider: str | None) -> Examination:
    """With the allow-list that a run would choose, and what the provider would refuse."""
    from .._loading.allowing import unfiltered_error, why_unfiltered, with_allow_list
    from .._loading.nodes import Node
    from .._model.configs import PodmanConfig

    if not result.project:
        return result
    project, report = with_allow_list(result.project, PodmanConfig()), result.report
    if project.unenforced:
        (report.faults if is_strict() else report.warnings).extend(report.unenforced)
    for why in why_unfiltered(project):
        is_fatal = is_strict() or project.allow_hosts_from != "file"
        refusal = unfiltered_error(project, why)
        (report.error if is_fatal else report.warn)(
            Node(None), refusal.problem, str(refusal.remedy)
        )
    try:
        if provider:
            require_support(provider, project)
    except UnsupportedError as error:
        report.error(Node(None), _on_one_line(error.problem), error.remedy or "")
    report.sort()
    return dataclasses.replace(result, project=None if report.faults else project)


def _on_one_line(listing: str) -> str:
    return listing.replace(":\n- ", ": ").replace("\n- ", ", ").replace("\n", ". ") + "."


def _discovered(path: Path) -> Path:
    try:
        return config_in(path) or path
    except OSError:
        return path


def _print(path: Path, result: Examination) -> None:
    faults, warnings = result.report.faults, result.report.warnings
    for level, colour, found in (("error", "red", faults), ("warning", "yellow", warnings)):
        for fault in found:
            node = fault.node
            place = _nearby(node.file or str(path)) + (f":{node.line}" if node.line else "")
            text = ": ".join(filter(None, (node.key, fault.message)))
            click.echo(f"{printable(place)}: {click.style(level, fg=colour)}: {printable(text)}")
            click.echo(f"    {printable(fault.remedy)}")
    if result.project:
        verdict = f"supported, {counted(len(result.project.services), 'service')}"
    else:
        verdict = f"not supported, {counted(len(faults), 'error')}"
    tail = f", {counted(len(warnings), 'warning')}" if warnings else ""
    click.echo(f"{printable(str(path))}: {verdict}{tail}")
    if result.project:
        click.echo(f"    The agent's network: {printable(describe(result.project))}")


def _nearby(file: str) -> str:
    return file.removeprefix(f"{Path.cwd()}/")


def _as_data(path: Path, result: Examination) -> dict[str, Any]:
    def fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {
            name: "(hidden)" if name == "content" and value is not None else value
            for name, value in pairs
            if name not in ("warnings", "unenforced")
        }

    project = result.project
    return {
        "file": str(path),
        "supported": project is not None,
        "errors": [_fault_data(fault) for fault in result.report.faults],
        "warnings": [_fault_data(fault) for fault in result.report.warnings],
        "network": describe(project) if project else None,
        "project": dataclasses.asdict(project, dict_factory=fields) if project else None,
    }


def _fault_data(fault: Fault) -> dict[str, Any]:
    return {
        "file": fault.node.file,
        "line": fault.node.line,
        "key": fault.node.key or None,
        "message": fault.message,
        "suggestion": fault.remedy,
    }
