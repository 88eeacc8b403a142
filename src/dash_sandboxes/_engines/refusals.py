"""How an engine says, by name, what of a project it cannot honour."""

from collections.abc import Callable, Iterator

from .._errors import UnsupportedError
from .._model.project import Project, Service
from .._model.reach import network_of

Problems = Callable[[Project, Service], Iterator[str]]


def refuse(engine: str, project: Project, problems_of: Problems, remedy: str) -> None:
    refusals = [
        f"{engine} cannot honour these settings of service {service.name!r}:\n"
        + "\n".join(f"- {problem}" for problem in problems)
        for service in project.services.values()
        if (problems := list(problems_of(project, service)))
    ]
    if refusals:
        raise UnsupportedError("\n".join(refusals), remedy=remedy)


def network_problems(project: Project, service: Service) -> Iterator[str]:
    """For an engine whose networks are all ours."""
    if (service.network_mode or "").startswith("container:"):
        yield f"network_mode: {service.network_mode}"
    for name in service.networks:
        if network_of(project, name).external:
            yield f"networks: {name} (it is external)"
