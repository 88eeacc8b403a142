"""inspect-podman registers "podman" too, and Inspect silently takes whichever came first."""

from __future__ import annotations

from .._runtime.logs import warn_once
from .private_names import providers_named


def warn_if_name_is_taken() -> None:
    package = providers_named("podman")[0].__module__.partition(".")[0]
    if package != __name__.partition(".")[0]:
        warn_once(
            f'The sandbox type "podman" belongs to the package {package} here. '
            'Write "dash-podman" to use dash-sandboxes, or uninstall the other package.'
        )
