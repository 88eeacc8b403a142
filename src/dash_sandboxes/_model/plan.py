"""What a container is to be, by Docker's rules. An engine turns that into a launch."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from .._errors import ConfigError
from .images import Image
from .linux import ALL_CAPABILITIES, DOCKER_CAPABILITIES, capability_name
from .project import Mount, Project, Secret, Service

AnyImage = TypeVar("AnyImage", bound=Image, covariant=True)

_STAY_UP = ("tail", "-f", "/dev/null")
_WAITS_FOR_EVER = re.compile(r"(\S*/)?(tail -f /dev/null|sleep (inf|infinity|\d{4,}|[1-9]\d*[hd]))")
_SHM_SIZE = 64 * 1024**2
_STOP_GRACE = 10.0


@dataclass(frozen=True)
class ContainerSpec(Generic[AnyImage]):
    """A service on its image. Where Docker has a default or a rule, engines read it from here."""

    service: Service
    image: AnyImage

    @property
    def argv(self) -> tuple[str, ...]:
        """The main process. Empty if the container only has to stay up."""
        service, image = self.service, self.image
        entrypoint = image.entrypoint if service.entrypoint is None else service.entrypoint
        if entrypoint == ("",):
            entrypoint = ()
        if service.idle:
            return (*entrypoint, *_STAY_UP) if entrypoint else ()
        # Any entrypoint of the service's, even [""], sets the image's command aside.
        return (*entrypoint, *(service.command or (() if service.entrypoint else image.command)))

    @property
    def runs_nothing(self) -> bool:
        """It only waits, so it cannot fail later, and does not care when it was started."""
        return not self.argv or bool(_WAITS_FOR_EVER.fullmatch(" ".join(self.argv)))

    @property
    def user(self) -> str:
        """Who runs a command that names no user; "" is root."""
        return self.service.user or self.image.user

    def identity(self, user: str | None) -> str | None:
        """What `guest as` needs to become `user` as `docker exec` would. None if it may not."""
        service = self.service
        if not ({"SETUID", "SETGID"} <= self.capabilities and service.has_usual_ids):
            return None
        if "keep-groups" in service.group_add:  # Podman's word for the host account's own
            return None
        name, group, *_ = f"{user or self.user}:".split(":")
        variables = {**self.image.environment, **service.environment}
        keeps_home = variables.get("HOME") and "HOME" not in service.unset_environment
        added = ",".join(service.group_add)
        return f"{name or 0}:{group}:{added}:{'' if keeps_home else 'home'}"

    @property
    def working_dir(self) -> str:
        service = self.service
        return service.working_dir or self.image.working_dir or service.fallback_working_dir

    @property
    def owns_working_dir(self) -> bool:
        """Whether `user` gets it, if it has to be made. Under Docker's rules root does."""
        return self.service.fallback_working_dir != "/"

    @property
    def capabilities(self) -> frozenset[str]:
        """The bounding set."""
        added = frozenset(map(capability_name, self.service.cap_add))
        dropped = frozenset(map(capability_name, self.service.cap_drop))
        if "ALL" in added:
            return ALL_CAPABILITIES - dropped
        return added if "ALL" in dropped else (DOCKER_CAPABILITIES - dropped) | added

    @property
    def has_own_pids(self) -> bool:
        return self.service.pid in (None, "private")

    @property
    def shm_size(self) -> int | None:
        has_its_own = self.service.ipc in (None, "private", "shareable")
        return (self.service.shm_size or _SHM_SIZE) if has_its_own else None

    @property
    def stop_grace_period(self) -> float:
        given = self.service.stop_grace_period
        return _STOP_GRACE if given is None else given

    def restarts_after(self, exit_code: int | None, restarts_so_far: int) -> bool:
        policy, _, most = self.service.restart.partition(":")
        if policy == "on-failure":
            return exit_code != 0 and not 0 < int(most or 0) <= restarts_so_far
        return policy != "no"

    @property
    def mounts(self) -> tuple[Mount, ...]:
        """A secret that is a file is mounted too, with its own owner and mode."""
        files = (
            Mount(type="bind", source=secret.file, target=secret.target, read_only=True)
            for secret in self.service.secrets
            if secret.file is not None
        )
        return (*self.service.mounts, *files)

    @property
    def written_secrets(self) -> list[tuple[Secret, bytes, int]]:
        """Those that are no file on the host, each with its contents and mode."""
        return [
            (
                secret,
                (secret.content or "").encode(errors="surrogateescape"),
                0o444 if secret.mode is None else secret.mode,
            )
            for secret in self.service.secrets
            if secret.file is None
        ]


@dataclass(frozen=True)
class Plan(Generic[AnyImage]):
    """What `prepare` found out, and all that `deploy` needs. An engine may add to it."""

    project: Project
    containers: Mapping[str, ContainerSpec[AnyImage]]


def specify(project: Project, images: Mapping[str, AnyImage]) -> dict[str, ContainerSpec[AnyImage]]:
    specs = {name: ContainerSpec(each, images[name]) for name, each in project.services.items()}
    for name, spec in specs.items():
        if not spec.argv and not spec.service.idle:
            raise ConfigError(
                f"Service {name!r} has no command, and neither has its image.",
                remedy="Give it one, such as `command: tail -f /dev/null`.",
            )
    return specs


def random_hostname() -> str:
    """Like Docker's, never all digits: a resolver would take that for an address."""
    while (name := secrets.token_hex(6)).isdecimal():
        pass
    return name


def is_root(user: str) -> bool:
    return user.partition(":")[0] in ("", "0", "root")
