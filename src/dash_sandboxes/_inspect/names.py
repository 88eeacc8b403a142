"""inspect-podman registers "podman" too, and Inspect silently takes whichever came first."""

from inspect_ai.util import registry_info

from .._runtime.logs import warn_once
from .private_names import first_provider_named, unqualified


def registered_name(provider: type, otherwise: str) -> str:
    try:
        return unqualified(registry_info(provider).name)
    except ValueError:  # it was imported and called, and Inspect has not loaded its plugins
        return otherwise


def name_to_write(name: str) -> str:
    """The name that leads to us in a command that we tell the user to run."""
    return "dash-podman" if name == "podman" and _rival() else name


def warn_if_name_is_taken() -> None:
    if package := _rival():
        warn_once(
            f'The sandbox type "podman" belongs to the package {package} here. '
            'Write "dash-podman" to use dash-sandboxes, or uninstall the other package.'
        )


def _rival() -> str | None:
    owner = first_provider_named("podman")
    package = owner.__module__.partition(".")[0] if owner else None
    return None if package == __name__.partition(".")[0] else package
