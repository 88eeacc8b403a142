"""The settings of an image, which every engine gets in Docker's format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from .project import Healthcheck

# Docker's, for an image that sets none.
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True, kw_only=True)
class Image:
    """An engine adds what else it needs to know. `id` is what it finds this very image by."""

    id: str = ""
    digest: str = ""  # of its config, which Docker and Podman show as its id
    architecture: str = ""
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    user: str = ""
    working_dir: str = ""
    healthcheck: Healthcheck | None = None
    volumes: tuple[str, ...] = ()
    stop_signal: str = ""

    @classmethod
    def from_config(cls, config: Mapping[str, Any], **more: Any) -> Self:
        """From the `config` object of an OCI image."""
        return cls(
            entrypoint=tuple(config.get("Entrypoint") or ()),
            command=tuple(config.get("Cmd") or ()),
            environment=variables_of(config),
            user=config.get("User") or "",
            working_dir=config.get("WorkingDir") or "",
            healthcheck=_healthcheck_of(config.get("Healthcheck") or {}),
            volumes=tuple(config.get("Volumes") or ()),
            stop_signal=config.get("StopSignal") or "",
            **more,
        )


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A saved file system. Give it, or its `image`, as the config of a later sandbox."""

    name: str
    image: str
    created: datetime


def variables_of(config: Mapping[str, Any]) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in config.get("Env") or ())


def _healthcheck_of(check: Mapping[str, Any]) -> Healthcheck | None:
    def seconds(key: str) -> float | None:
        return (check.get(key) or 0) / 1e9 or None

    if not check.get("Test"):
        return None
    return Healthcheck(
        test=tuple(check["Test"]),
        interval=seconds("Interval"),
        timeout=seconds("Timeout"),
        retries=check.get("Retries") or None,
        start_period=seconds("StartPeriod"),
        start_interval=seconds("StartInterval"),
    )
