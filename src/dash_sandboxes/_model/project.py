"""What every engine is given: a resolved project, with absolute paths, bytes and seconds.

`None` and empty values mean "not set": the image or Docker's default decides.
"""

import graphlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

Condition = Literal["service_started", "service_healthy", "service_completed_successfully"]


@dataclass(frozen=True, kw_only=True)
class Secret:
    """A secret or config. It holds a host `file` or its `content`."""

    name: str
    target: str = ""
    file: str | None = None
    content: str | None = field(default=None, repr=False)
    uid: int | None = None
    gid: int | None = None
    mode: int | None = None


@dataclass(frozen=True, kw_only=True)
class Build:
    context: str
    dockerfile: str | None = None
    dockerfile_inline: str | None = None
    args: Mapping[str, str] = field(default_factory=dict, repr=False)
    target: str | None = None
    network: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    tags: tuple[str, ...] = ()
    extra_hosts: tuple[tuple[str, str], ...] = ()
    additional_contexts: Mapping[str, str] = field(default_factory=dict)
    secrets: tuple[Secret, ...] = ()
    shm_size: int | None = None
    no_cache: bool = False
    pull: bool = False


@dataclass(frozen=True, kw_only=True)
class Mount:
    """`source` is a host path, the key of a project's volume, or None (anonymous, tmpfs)."""

    type: Literal["bind", "volume", "tmpfs"]
    target: str
    source: str | None = None
    read_only: bool = False
    create_host_path: bool = False
    # In mount(8) spelling: "size=1024", "mode=1777", "exec", "z", "rshared", "nocopy".
    options: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Port:
    target: int
    published: str | None = None  # a port, or None for any free one
    host_ip: str | None = None
    protocol: str = "tcp"


@dataclass(frozen=True, kw_only=True)
class Healthcheck:
    """Unset fields come from the image's check, then from Docker's defaults."""

    test: tuple[str, ...] | None = None  # begins with "CMD", "CMD-SHELL" or "NONE"
    interval: float | None = None
    timeout: float | None = None
    retries: int | None = None
    start_period: float | None = None
    start_interval: float | None = None


@dataclass(frozen=True, kw_only=True)
class Dependency:
    condition: Condition = "service_started"
    required: bool = True


@dataclass(frozen=True, kw_only=True)
class Attachment:
    """A service's place on one network."""

    aliases: tuple[str, ...] = ()
    ipv4_address: str | None = None
    ipv6_address: str | None = None
    mac_address: str | None = None


@dataclass(frozen=True, kw_only=True)
class Gpus:
    """Some of a vendor's devices: those in `ids`, else `count` of them, else all."""

    driver: str = "nvidia"
    count: int | None = None
    ids: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Limits:
    memory: int | None = None
    memory_reservation: int | None = None
    memory_swap: int | None = None  # -1 is unlimited
    memory_swappiness: int | None = None
    cpus: float | None = None
    cpu_shares: int | None = None
    cpu_period: int | None = None  # microseconds
    cpu_quota: int | None = None  # microseconds
    cpuset: str | None = None
    pids: int | None = None  # -1 is unlimited
    disk: int | None = None  # the core keeps it, on every engine


@dataclass(frozen=True, kw_only=True)
class Service:
    name: str
    image: str | None = None
    build: Build | None = None
    # "never" also stands for `x-local: true`.
    pull_policy: Literal["missing", "always", "never", "build"] = "missing"
    platform: str | None = None
    runtime: str | None = None

    entrypoint: tuple[str, ...] | None = None  # () clears the image's
    command: tuple[str, ...] | None = None
    # Runs nothing and stays up. An entrypoint, if there is one, is given `tail -f /dev/null`.
    idle: bool = False
    init: bool = False
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Variables that the file names with no value: the image's own are dropped, as under Docker.
    unset_environment: tuple[str, ...] = ()
    working_dir: str | None = None
    # For an image with no WORKDIR. Unless it is "/", it is made and given to the service's user.
    fallback_working_dir: str = "/"
    user: str | None = None
    group_add: tuple[str, ...] = ()
    tty: bool = False
    stdin_open: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)

    # Includes those implied by `links`, `volumes_from` and "service:" modes.
    depends_on: Mapping[str, Dependency] = field(default_factory=dict)
    healthcheck: Healthcheck | None = None
    restart: str = "no"  # "no", "always", "unless-stopped" or "on-failure[:N]"
    stop_signal: str | None = None
    stop_grace_period: float | None = None

    # "none", "host", "bridge", "service:NAME" or "container:NAME"; None means `networks`.
    network_mode: str | None = None
    networks: Mapping[str, Attachment] = field(default_factory=dict)
    hostname: str | None = None
    ports: tuple[Port, ...] = ()
    dns: tuple[str, ...] = ()
    dns_search: tuple[str, ...] = ()
    dns_opt: tuple[str, ...] = ()
    extra_hosts: tuple[tuple[str, str], ...] = ()  # (name, address or "host-gateway")

    mounts: tuple[Mount, ...] = ()
    volumes_from: tuple[str, ...] = ()  # "SERVICE[:ro]" or "container:NAME[:ro]"
    secrets: tuple[Secret, ...] = ()  # configs too; each target is absolute
    read_only: bool = False
    shm_size: int | None = None

    limits: Limits = Limits()
    ulimits: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # soft, hard; -1: none
    oom_score_adj: int | None = None
    gpus: tuple[Gpus, ...] = ()
    devices: tuple[str, ...] = ()  # "HOST:CONTAINER:PERMISSIONS" or a CDI name
    device_cgroup_rules: tuple[str, ...] = ()
    privileged: bool = False
    cap_add: tuple[str, ...] = ()
    cap_drop: tuple[str, ...] = ()
    security_opt: tuple[str, ...] = ()
    sysctls: Mapping[str, str] = field(default_factory=dict)
    # Namespace modes in Compose's spelling, "service:NAME" included.
    pid: str | None = None
    ipc: str | None = None
    uts: str | None = None
    userns_mode: str | None = None
    cgroup: str | None = None

    @property
    def has_usual_ids(self) -> bool:
        """Otherwise the task has asked the engine for a mapping, and perhaps a user, of its own."""
        return self.userns_mode in (None, "host")

    @property
    def title(self) -> str:
        """What to call its image."""
        context = self.build.context if self.build else ""
        # Not a URL, which may hold a password.
        folder = "/".join(context.split("/")[-2:]) if context.startswith("/") else ""
        return self.image or f"service {self.name!r}{folder and f' from {folder}'}"

    @property
    def built_names(self) -> tuple[str, ...]:
        """Those by which another service can use what this one builds."""
        return tuple(filter(None, (self.image, *self.build.tags))) if self.build else ()

    @property
    def image_key(self) -> str:
        """Alike for services that get their image in the same way. It may hold secrets."""
        return repr(
            (self.image, self.platform, self.pull_policy, self.build and asdict(self.build))
        )

    def on_image(self, image: str) -> Self:
        """The same service on an image that is at hand."""
        return replace(self, image=image, build=None, pull_policy="never")


@dataclass(frozen=True, kw_only=True)
class Subnet:
    subnet: str
    gateway: str | None = None
    ip_range: str | None = None


@dataclass(frozen=True, kw_only=True)
class Network:
    """Each sample gets its own, unless `external` names one that exists already."""

    internal: bool = False
    enable_ipv6: bool = False
    subnets: tuple[Subnet, ...] = ()
    driver_opts: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    external: str | None = None


@dataclass(frozen=True, kw_only=True)
class Volume:
    """Each sample gets its own, unless `external` names one that exists already."""

    driver_opts: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    external: str | None = None
    # For a fixed `name`, which `external` then holds.
    is_made_if_missing: bool = False

    @property
    def is_shared(self) -> bool:
        """Its files may be the host's, or other samples'."""
        return bool(self.external or self.driver_opts)

    @property
    def is_own_folder(self) -> bool:
        """Then a fork gets a copy."""
        return not (self.external or self.driver_opts.keys() & {"type", "device"})


@dataclass(frozen=True, kw_only=True)
class Project:
    """`networks` and `volumes` hold only those that a service uses, "default" included."""

    services: Mapping[str, Service]
    default: str = "default"
    networks: Mapping[str, Network] = field(default_factory=dict)
    volumes: Mapping[str, Volume] = field(default_factory=dict)
    name_prefix: str | None = None  # Inspect's `project_prefix`
    # What the services that would be online may reach. With None they are not filtered.
    allow_hosts: tuple[str, ...] | None = None
    allow_hosts_from: Literal["file", "config", "variable"] | None = None
    warnings: tuple[str, ...] = ()
    # Warnings that strict mode turns into errors.
    unenforced: tuple[str, ...] = ()

    @property
    def builds(self) -> list[Service]:
        """The services that have a `build`, each after those that it depends on."""
        needs = {name: list(service.depends_on) for name, service in self.services.items()}
        ordered = map(self.services.get, graphlib.TopologicalSorter(needs).static_order())
        return [service for service in ordered if service and service.build]

    def with_default_service(self, **changes: Any) -> Self:
        service = replace(self.services[self.default], **changes)
        return replace(self, services={**self.services, self.default: service})

    def secret_values(self) -> list[tuple[str, str]]:
        """Its variables and build arguments, whose values no message may show."""
        services = self.services.values()
        tables = [each.environment for each in services]
        tables += [each.build.args for each in services if each.build]
        return [item for table in tables for item in table.items()]
