"""Every key of the Compose specification, and what becomes of it.

To honour another key, give `Service` (or its sibling) a field and change the key's row here to
`copied(...)`. Then run `python -m tests.compose.key_reference docs/reference/compose-keys.md`.
"""

from . import allowing, conventions, forms, privileges
from .forms import only, settings
from .shapes import Items, Key, Named, Reader, Record, copied, honoured, no_effect, refused
from .values import (
    address,
    boolean,
    build_context,
    command,
    container_path,
    cpus,
    duration,
    file_mode,
    health_test,
    host_path,
    integer,
    label,
    local_file,
    matching,
    one_of,
    size,
    size_or_unlimited,
    subnet,
    text,
)

TEXTS = Items(text)
LABELS = settings(label)
SWARM = no_effect("Only Swarm reads it.")
WINDOWS = no_effect("Only Windows containers have it.")
BUILD_CACHE = no_effect("It changes how fast an image builds, not the image.")
ATTESTATION = no_effect("Attestations are not part of a container.")
HOOK = refused(
    "Lifecycle hooks are not run.", "Use the entrypoint, or the sample's `setup` script."
)
REALTIME = refused("Real-time scheduling needs root and cgroup v1.", unless=("0",))
REPLICAS = refused("A service is one container.", "Write a service for each.", unless=("1",))
MODELS = refused("It needs Docker Model Runner.", "Reach a model through an OutsideEndpoint.")
SUBPATH = refused("Only whole volumes are mounted.", "Mount the volume, or split it in two.")
STORED = "Only Swarm stores secrets and configs."


def _limit(reader: Reader, field: str, note: str = "") -> Key:
    return copied(reader, note, to=f"limits.{field}")


IMAGE = matching(
    r"|(?:(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d+)?/)?[a-z0-9][a-z0-9._/-]*(?::\w[\w.-]*)?"
    r"(?:@\w+:[0-9a-fA-F]+)?|/.+",
    "the name of an image",
    "Write it like python:3.12, with the name in lower case, and check that its variables are set.",
)

SECRET_USE = Record(
    {
        "source": honoured(text),
        "target": honoured(text),
        "uid": copied(integer(), "As under Docker, not for a `file`."),
        "gid": copied(integer(), "As under Docker, not for a `file`."),
        "mode": copied(file_mode, "As under Docker, not for a `file`."),
    },
    short=only("source"),
    required=("source",),
)

STORAGE_OPTIONS = honoured(
    Named(size, names="size", names_hint="Only `size` is supported."),
    "Only `size`. The writable layer is measured, and a service that passes it is stopped.",
)

BUILD = Record(
    {
        "context": copied(build_context),
        "dockerfile": honoured(text),
        "dockerfile_inline": copied(text),
        "additional_contexts": copied(settings(build_context), "Not `service:NAME`."),
        "args": honoured(forms.variables),
        "cache_from": BUILD_CACHE,
        "cache_to": BUILD_CACHE,
        "entitlements": refused("BuildKit's entitlements have no counterpart."),
        "extra_hosts": copied(forms.extra_hosts),
        "isolation": WINDOWS,
        "labels": copied(LABELS),
        "network": copied(text),
        "no_cache": copied(boolean),
        "no_cache_filter": honoured(Items(text, or_one=True), "Every stage is built afresh."),
        "platforms": honoured(TEXTS, "Only the one that the service runs on is built."),
        "privileged": refused("Builds are never privileged.", unless=("false",)),
        "provenance": ATTESTATION,
        "pull": copied(boolean),
        "sbom": ATTESTATION,
        "secrets": honoured(Items(SECRET_USE)),
        "shm_size": copied(size),
        "ssh": refused("Builds get no SSH agent.", "Pass the key as one of the build's `secrets`."),
        "tags": copied(TEXTS),
        "target": copied(text),
        "ulimits": refused("Builds keep the engine's limits.", "Run `ulimit` in the RUN step."),
    },
    short=only("context"),
)

HEALTHCHECK = Record(
    {
        "test": copied(health_test),
        "disable": honoured(boolean),
        "interval": copied(duration),
        "retries": copied(integer()),
        "start_interval": copied(duration),
        "start_period": copied(duration),
        "timeout": copied(duration),
    }
)

DEPENDENCY = Record(
    {
        "condition": copied(
            one_of("service_started", "service_healthy", "service_completed_successfully")
        ),
        "required": copied(boolean),
        "restart": no_effect("It applies when Compose updates a service."),
    }
)

ATTACHMENT = Record(
    {
        "aliases": copied(TEXTS),
        "driver_opts": refused("An attachment takes no driver options."),
        "gw_priority": refused("The engine chooses the default route.", unless=("0",)),
        "interface_name": refused("The engine names the interfaces."),
        "ipv4_address": copied(address),
        "ipv6_address": copied(address),
        "link_local_ips": refused("Link-local addresses are not assigned."),
        "mac_address": copied(text),
        "priority": honoured(integer(-(2**31))),
    }
)

PORT = Record(
    {
        "target": honoured(forms.port_range),
        "app_protocol": no_effect("It only describes the port."),
        "host_ip": honoured(address),
        "mode": SWARM,
        "name": no_effect("It only describes the port."),
        "protocol": honoured(one_of("tcp", "udp", "sctp")),
        "published": honoured(
            forms.port_range, "One for each target. Two samples cannot hold one at once."
        ),
    },
    short=forms.port,
    required=("target",),
)

MOUNT = Record(
    {
        "type": honoured(
            one_of("bind", "volume", "tmpfs", refusing=("image", "npipe", "cluster")),
            "`bind`, `volume` or `tmpfs`.",
        ),
        "source": honoured(forms.mount_source),
        "target": honoured(container_path),
        "read_only": honoured(boolean),
        "consistency": no_effect("Docker ignores it too."),
        "bind": honoured(
            Record(
                {
                    "create_host_path": honoured(boolean),
                    "propagation": honoured(one_of(*forms.PROPAGATIONS)),
                    "recursive": refused("Binds are always recursive.", unless=("enabled",)),
                    "selinux": honoured(one_of("z", "Z")),
                }
            )
        ),
        "image": refused("Images are not mounted.", "Use COPY --from in a Dockerfile."),
        "tmpfs": honoured(Record({"mode": honoured(file_mode), "size": honoured(size)})),
        "volume": honoured(
            Record(
                {
                    "labels": no_effect("Nothing in a sample can see them."),
                    "nocopy": honoured(boolean),
                    "subpath": SUBPATH,
                }
            )
        ),
    },
    short=forms.mount,
    required=("type", "target"),
)

DEVICE = Record(
    {"source": honoured(text), "target": honoured(text), "permissions": honoured(text)},
    short=forms.device,
    required=("source",),
)

GPU_REQUESTS = Items(
    Record(
        {
            "capabilities": honoured(TEXTS, "It must ask for a GPU."),
            "count": honoured(forms.device_count),
            "device_ids": honoured(TEXTS),
            "driver": honoured(
                one_of("nvidia", "amd", "cdi"), "`nvidia`, `amd`, or `cdi` with `device_ids`."
            ),
            "options": refused("CDI devices take no options."),
        }
    )
)

RESOURCES = Record(
    {
        "limits": honoured(
            Record(
                {"cpus": honoured(cpus), "memory": honoured(size), "pids": honoured(integer(-1))}
            )
        ),
        "reservations": honoured(
            Record(
                {
                    "cpus": SWARM,
                    "devices": honoured(GPU_REQUESTS, "As CDI devices."),
                    "generic_resources": SWARM,
                    "memory": honoured(size),
                }
            )
        ),
    }
)

DEPLOY = Record(
    {
        "resources": honoured(RESOURCES),
        "endpoint_mode": SWARM,
        "labels": SWARM,
        "mode": SWARM,
        "placement": SWARM,
        "replicas": REPLICAS,
        "restart_policy": honoured(
            Record(
                {
                    "condition": honoured(
                        one_of("none", "on-failure", "any", "no", "always", "unless-stopped")
                    ),
                    "delay": SWARM,
                    "max_attempts": honoured(integer()),
                    "window": SWARM,
                }
            )
        ),
        "rollback_config": SWARM,
        "update_config": SWARM,
    }
)

ENV_FILE = Record(
    {"path": honoured(host_path), "format": honoured(one_of("raw")), "required": honoured(boolean)},
    short=only("path"),
    required=("path",),
)

EXTENDS = Record(
    {"service": honoured(text), "file": honoured(local_file)},
    short=only("service"),
    required=("service",),
)

ULIMITS = Named(
    Record(
        {"soft": honoured(integer(-1)), "hard": honoured(integer(-1))},
        short=forms.ulimit,
        required=("soft", "hard"),
    ),
    names="as|core|cpu|data|fsize|locks|memlock|msgqueue|nice|nofile|nproc|rss|rtprio|rttime"
    "|sigpending|stack",
    names_hint="Use the name of a resource limit, such as nofile, nproc, stack or memlock.",
)

SERVICE = Record(
    {
        "image": copied(IMAGE),
        "annotations": copied(LABELS),
        "attach": no_effect("It only chooses whose logs Compose prints."),
        "blkio_config": refused("Disk bandwidth is not limited."),
        "build": honoured(BUILD),
        "cap_add": copied(Items(privileges.capability)),
        "cap_drop": copied(Items(privileges.capability)),
        "cgroup": copied(one_of("host", "private")),
        "cgroup_parent": refused("Containers stay in the engine's default cgroup."),
        "command": copied(command),
        "configs": honoured(Items(SECRET_USE)),
        "container_name": refused(
            "Each sample needs a container of its own, so Inspect refuses it too.",
            "Remove the key. Other services reach this one by its name or its `aliases`.",
        ),
        "cpu_count": WINDOWS,
        "cpu_percent": WINDOWS,
        "cpu_period": _limit(integer(), "cpu_period"),
        "cpu_quota": _limit(integer(-1), "cpu_quota"),
        "cpu_rt_period": REALTIME,
        "cpu_rt_runtime": REALTIME,
        "cpu_shares": _limit(integer(), "cpu_shares"),
        "cpus": _limit(cpus, "cpus"),
        "cpuset": _limit(
            matching(r"|\d+(-\d+)?(,\d+(-\d+)?)*", "a set of CPUs", 'Write it like "0-3,6".'),
            "cpuset",
        ),
        "credential_spec": WINDOWS,
        "depends_on": honoured(Named(DEPENDENCY, forms.dependency)),
        "deploy": honoured(DEPLOY),
        "develop": no_effect("Only `docker compose watch` reads it."),
        "device_cgroup_rules": copied(TEXTS),
        "devices": honoured(Items(DEVICE)),
        "dns": copied(Items(address, or_one=True)),
        "dns_opt": copied(TEXTS),
        "dns_search": copied(Items(text, or_one=True)),
        "domainname": refused("The NIS domain is not set.", "Give `hostname` the full name."),
        "entrypoint": copied(command),
        "env_file": honoured(Items(ENV_FILE, or_one=True)),
        "environment": honoured(forms.variables),
        "expose": no_effect("Services on one network reach all of each other's ports."),
        "extends": honoured(EXTENDS),
        "external_links": refused("Samples are kept apart.", "Use an OutsideEndpoint."),
        "extra_hosts": copied(forms.extra_hosts),
        "gpus": honoured(forms.AllOr(GPU_REQUESTS.item), "As CDI devices."),
        "group_add": copied(TEXTS),
        "healthcheck": honoured(HEALTHCHECK),
        "hostname": copied(text),
        "init": copied(boolean),
        "ipc": copied(privileges.namespace("host", "private", "shareable", "none")),
        "isolation": WINDOWS,
        "label_file": honoured(Items(host_path, or_one=True)),
        "labels": copied(LABELS),
        "links": honoured(TEXTS, "The alias is one that the whole network sees."),
        "logging": no_effect("Logs are only kept to explain a failure."),
        "mac_address": honoured(text, "On the service's first network."),
        "mem_limit": _limit(size, "memory"),
        "mem_reservation": _limit(size, "memory_reservation"),
        "mem_swappiness": _limit(integer(0, 100), "memory_swappiness"),
        "memswap_limit": _limit(size_or_unlimited, "memory_swap"),
        "models": MODELS,
        "network_mode": copied(privileges.network_mode),
        "networks": honoured(Named(ATTACHMENT, forms.bare_name)),
        "oom_kill_disable": refused("cgroup v2 cannot do it.", unless=("false",)),
        "oom_score_adj": copied(integer(-1000, 1000)),
        "pid": copied(privileges.namespace("host", "private")),
        "pids_limit": _limit(integer(-1), "pids"),
        "platform": copied(text),
        "ports": honoured(Items(PORT)),
        "post_start": HOOK,
        "pre_start": HOOK,
        "pre_stop": HOOK,
        "privileged": copied(boolean),
        "profiles": honoured(TEXTS, "`COMPOSE_PROFILES` turns them on."),
        "provider": refused("It needs a Docker plugin.", "Run the service from an image."),
        "pull_policy": copied(forms.pull_policy, "`daily`, `weekly` and `every_*` mean `always`."),
        "pull_refresh_after": no_effect("`pull_policy: refresh` means `always`."),
        "read_only": copied(boolean),
        "restart": copied(forms.restart),
        "runtime": copied(text),
        "scale": REPLICAS,
        "secrets": honoured(Items(SECRET_USE)),
        "security_opt": copied(Items(privileges.security_option)),
        "shm_size": copied(size),
        "stdin_open": copied(boolean),
        "stop_grace_period": copied(duration),
        "stop_signal": copied(text),
        "storage_opt": STORAGE_OPTIONS,
        "sysctls": copied(LABELS),
        "tmpfs": honoured(Items(forms.tmpfs, or_one=True)),
        "tty": copied(boolean),
        "ulimits": honoured(ULIMITS),
        "use_api_socket": refused("It would give the sandbox the host.", unless=("false",)),
        "user": copied(text),
        "userns_mode": copied(text),
        "uts": copied(privileges.namespace("host", "private")),
        "volumes": honoured(Items(MOUNT), "Within [the mount policy](#the-mount-policy)."),
        "volumes_from": copied(TEXTS, "Within [the mount policy](#the-mount-policy)."),
        "working_dir": copied(matching(r"|/.*", "an absolute path", "Begin it with '/'.")),
        "x-default": honoured(conventions.extension_flag, "Makes this the default service."),
        "x-local": honoured(conventions.extension_flag, "The image is never pulled."),
        **dict.fromkeys(
            allowing.EXTENSIONS,
            Key("no effect", allowing.on_a_service, "An allow-list here gives a warning."),
        ),
    }
)

SUBNET = Record(
    {
        "subnet": copied(subnet),
        "aux_addresses": refused("Addresses cannot be set aside.", "Narrow `ip_range` instead."),
        "gateway": copied(address),
        "ip_range": copied(subnet),
    },
    required=("subnet",),
)

NETWORK = Record(
    {
        "internal": copied(boolean),
        "attachable": SWARM,
        "driver": refused("Each sample gets bridges of its own.", unless=("bridge",)),
        "driver_opts": copied(forms.network_options, "Only the MTU."),
        "enable_ipv4": refused("Every network has IPv4.", unless=("true",)),
        "enable_ipv6": copied(boolean),
        "external": honoured(forms.external, "Samples then share the network."),
        "ipam": honoured(
            Record(
                {
                    "config": honoured(Items(SUBNET)),
                    "driver": refused("The engine assigns addresses.", unless=("default",)),
                    "options": refused("The engine assigns addresses."),
                }
            )
        ),
        "labels": copied(LABELS),
        "name": honoured(text, "Only with `external`; otherwise each sample gets its own."),
    }
)

VOLUME = Record(
    {
        "driver": refused("Volume plugins are not used.", unless=("local",)),
        "driver_opts": copied(
            forms.volume_options, "Within [the mount policy](#the-mount-policy)."
        ),
        "external": honoured(forms.external, "Within [the mount policy](#the-mount-policy)."),
        "labels": copied(LABELS),
        "name": honoured(
            text,
            "Within [the mount policy](#the-mount-policy). Samples that run at the same time share "
            "it. The last of them removes it, unless you made it.",
        ),
    }
)

_SECRET_OR_CONFIG = {
    "file": honoured(host_path),
    "environment": honoured(forms.variable_content),
    "external": refused(STORED, "Give `file` or `environment`.", unless=("false",)),
    "labels": SWARM,
    "name": SWARM,
    "template_driver": refused(STORED),
}
SECRET = Record(_SECRET_OR_CONFIG | {"driver": refused(STORED), "driver_opts": refused(STORED)})
CONFIG = Record(_SECRET_OR_CONFIG | {"content": honoured(text)})

INCLUDE = Record(
    {
        "path": honoured(Items(local_file, or_one=True), "Local files only."),
        "env_file": honoured(Items(host_path, or_one=True)),
        "project_directory": honoured(host_path),
    },
    short=only("path"),
    required=("path",),
)

INSPECT_SETTINGS = Record(
    {
        "project_prefix": honoured(
            conventions.project_prefix, "Replaces `inspect-<task>` in names."
        ),
        "unsafe_allow_writable_host_mounts": honoured(
            conventions.literal_boolean, "Lifts [the mount policy](#the-mount-policy)."
        ),
    }
)

KUBERNETES_SETTINGS = Record(
    {
        "allow_domains": honoured(
            Items(allowing.entry, or_one=True), "The [allow-list](../guides/network.md)."
        ),
        "allow_entities": honoured(
            Items(text, or_one=True), "`world` or `all` lifts the list. Others give a warning."
        ),
    },
    is_open=True,
)

PROJECT = Record(
    {
        "services": honoured(Named(SERVICE)),
        "configs": honoured(Named(CONFIG)),
        "include": honoured(Items(INCLUDE)),
        "models": no_effect("Only a service's `models` would use it."),
        "name": no_effect("Each sample's project has a name of its own."),
        "networks": honoured(Named(NETWORK)),
        "secrets": honoured(Named(SECRET)),
        "version": no_effect("Compose ignores it too."),
        "volumes": honoured(Named(VOLUME)),
        "x-inspect_docker_sandbox": honoured(INSPECT_SETTINGS),
        **dict.fromkeys(allowing.EXTENSIONS, honoured(KUBERNETES_SETTINGS)),
    }
)
