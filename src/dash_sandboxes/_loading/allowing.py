"""Chooses a project's allow-list: the config's, else the variable's, else the compose file's."""

import os
from dataclasses import replace

from .._errors import ConfigError, UnsupportedError
from .._model.allow_list import checked_entries
from .._model.configs import ContainerConfig
from .._model.project import Project
from .._model.reach import ALLOW_HOSTS_VARIABLE, UNFILTERED, obstacle, reach_of, source_of_list
from .._runtime.logs import not_enforced


def with_allow_list(project: Project, config: ContainerConfig) -> Project:
    text = os.environ.get(ALLOW_HOSTS_VARIABLE, "").strip()
    if config.allow_hosts is not None:
        return replace(project, allow_hosts=tuple(config.allow_hosts), allow_hosts_from="config")
    if text.lower() == UNFILTERED:
        return replace(project, allow_hosts=None, allow_hosts_from=None, unenforced=())
    if text:
        return replace(project, allow_hosts=_entries(text), allow_hosts_from="variable")
    return project


def _entries(text: str) -> tuple[str, ...]:
    try:
        hosts = checked_entries([each for each in text.split(",") if each.strip()])
    except ConfigError as error:
        remedy = f"{error.remedy} Put commas between entries."
        raise ConfigError(error.problem, remedy=remedy, key=ALLOW_HOSTS_VARIABLE) from None
    if UNFILTERED in hosts:
        raise ConfigError(
            f"{UNFILTERED!r} cannot be one of several entries.",
            remedy="Give it alone, or leave it out.",
            key=ALLOW_HOSTS_VARIABLE,
        )
    return hosts


def unfiltered_error(project: Project, why: str) -> UnsupportedError:
    return UnsupportedError(
        f"The allow-list from {source_of_list(project)} cannot be enforced: {why}.",
        remedy="Change that, or run without the list.",
    )


def cannot_filter(project: Project, why: str) -> None:
    """A list that the user gave is never dropped. One that the task's file holds is, aloud."""
    if project.allow_hosts_from != "file":
        raise unfiltered_error(project, why)
    not_enforced(f"{unfiltered_error(project, why).problem} What is online can reach any host.")


def require_filtering(project: Project) -> None:
    for message in project.unenforced:
        not_enforced(message)
    for why in why_unfiltered(project):
        cannot_filter(project, why)


def why_unfiltered(project: Project) -> list[str]:
    """What no engine can do about its list."""
    if project.allow_hosts is None:
        return []
    found = {each.name: reach_of(project, each) for each in project.services.values()}
    if "online" in found.values():
        return [str(obstacle(project))]
    shared = [name for name, reach in found.items() if reach == "shared"]
    return [f"service {name!r} is on a network that is not its own" for name in shared]
