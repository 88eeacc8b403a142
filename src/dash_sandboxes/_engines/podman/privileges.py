"""What a container may do and touch: capabilities, security options, devices and its runtime."""

import json
from pathlib import Path

from ..._errors import UnsupportedError
from ..._model.images import Image
from ..._model.linux import DOCKER_CAPABILITIES, capability_name
from ..._model.plan import ContainerSpec, is_root
from ..._model.project import Gpus, Mount, Project, Service
from ..._model.system_calls import ARCHITECTURES, seccomp_filter
from ..._runtime.logs import not_enforced
from ..._runtime.paths import read_if_there
from .cache_files import cached_file
from .host import Host, find_program

_CDI_KINDS = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu"}
_CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")
KEEP_HARDENING = "To keep it for a service, give that a `userns_mode`."
_STOCK_FILTER = "share/containers/seccomp.json"


def flags(service: Service, host: Host) -> list[str]:
    found = [
        *(["--privileged"] if service.privileged else []),
        *(f"--security-opt={_security_option(option)}" for option in service.security_opt),
        *(f"--device={device}" for device in service.devices),
        *(f"--device={device}" for gpus in service.gpus for device in _cdi_devices(gpus, host)),
    ]
    if service.device_cgroup_rules and host.rootless:
        not_enforced("`device_cgroup_rules` has no effect under rootless Podman.")
    else:
        found += [f"--device-cgroup-rule={rule}" for rule in service.device_cgroup_rules]
    if not service.userns_mode and (loss := lost_hardening(host)):
        not_enforced(f"{loss} {KEEP_HARDENING}")
    return found


def lost_hardening(host: Host) -> str | None:
    """These modes keep a container's root from being the account that started it."""
    mode = host.configured_userns
    if not mode.startswith(("auto", "nomap")):
        return None
    return f"Sandboxes set aside your `userns` setting, {mode}, to have the ids that Docker gives."


def capability_flags(spec: ContainerSpec[Image], host: Host) -> list[str]:
    """Podman, unlike Docker, gives a user other than root whatever --cap-add names.

    So the set goes in our settings as the default, and flags serve only for a remote server.
    """
    if not host.remote or spec.service.privileged:
        return []
    listed = host.info["host"]["security"]["capabilities"].split(",")
    wanted, given = spec.capabilities, set(map(capability_name, filter(None, listed)))
    added = wanted - given if is_root(spec.user) else wanted - given - DOCKER_CAPABILITIES
    return [
        *(f"--cap-add={name}" for name in sorted(added)),
        *(f"--cap-drop={name}" for name in sorted(given - wanted)),
    ]


def seccomp_flags(spec: ContainerSpec[Image], host: Host) -> list[str]:
    if not has_dockers_filter(spec.service, host):
        return []
    runtime = Path(spec.service.runtime or host.runtime).name
    rules = json.dumps(seccomp_filter(spec.capabilities, host.architecture, runtime))
    return [f"--security-opt=seccomp={cached_file('seccomp.json', rules)}"]


def has_dockers_filter(service: Service, host: Host) -> bool:
    """A remote server would look for the file on its own disk."""
    return (
        not (service.privileged or _sets("seccomp", service) or host.remote)
        and host.architecture in ARCHITECTURES
        and _has_stock_filter(host)
    )


def shares_keyring(service: Service, host: Host) -> bool:
    """A keyring of its own takes one of an account's 200 keys.

    Without one it has the user's, which is safe only under a filter that keeps it from using any.
    """
    return host.rootless and has_dockers_filter(service, host)


def _has_stock_filter(host: Host) -> bool:
    """One that the user or the site chose stays in force."""
    security = host.info["host"]["security"]
    path = security.get("seccompProfilePath", "")
    return bool(security.get("seccompEnabled")) and (
        not path
        or path.endswith(_STOCK_FILTER)
        or read_if_there(path) == (read_if_there(f"/usr/{_STOCK_FILTER}") or None)
    )


def selinux_flags(spec: ContainerSpec[Image], project: Project, host: Host) -> list[str]:
    """Docker confines no container with SELinux by default, so tasks do not label what they mount.

    A confined service could not use such files or devices, and relabelling would change the user's.
    """
    service = spec.service
    if not host.selinux or service.privileged or _sets("label", service):
        return []
    return ["--security-opt=label=disable"] if _uses_the_host(service, project) else []


def _uses_the_host(service: Service, project: Project) -> bool:
    lenders = [source.partition(":")[0] for source in service.volumes_from]
    return (
        bool(service.gpus or service.devices)
        or any(secret.file for secret in service.secrets)
        or any(_is_unlabelled(mount, project) for mount in service.mounts)
        or "container" in lenders
        or any(_uses_the_host(project.services[name], project) for name in lenders)
    )


def _is_unlabelled(mount: Mount, project: Project) -> bool:
    if {"z", "Z"} & set(mount.options):
        return False
    if mount.type == "volume" and mount.source:
        return "device" in project.volumes[mount.source].driver_opts
    return mount.type == "bind"


def _sets(name: str, service: Service) -> bool:
    return any(_security_option(each).startswith(f"{name}=") for each in service.security_opt)


def _security_option(option: str) -> str:
    """Docker also takes a colon after the name, and has one option that Podman calls otherwise."""
    if "=" not in option:
        option = option.replace(":", "=", 1)
    return "unmask=ALL" if option == "systempaths=unconfined" else option


def _cdi_devices(gpus: Gpus, host: Host) -> list[str]:
    folders = (*_CDI_FOLDERS, *host.engine_settings["cdi_spec_dirs"])
    if not host.remote and not any(any(Path(folder).glob("*")) for folder in folders):
        raise UnsupportedError(
            "A service asks for a GPU, but this host describes none to Podman: there is no CDI "
            "file in /etc/cdi or /var/run/cdi.",
            remedy="For NVIDIA, run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`.",
        )
    counted = ["all"] if gpus.count is None or gpus.count < 0 else range(gpus.count)
    return [f"{_CDI_KINDS[gpus.driver]}={device}" for device in gpus.ids or counted]


def runtime_flags(asked: str | None, host: Host) -> list[str]:
    """Flags that go before the subcommand. A container remembers its runtime."""
    runtime = host.runtime_for(asked)
    if runtime == host.default_runtime:
        return []
    if host.remote:
        raise UnsupportedError(
            f"A remote Podman runs everything with {host.default_runtime}, and not {runtime}.",
            remedy="Set `runtime` in containers.conf on the server.",
        )
    if runtime in host.engine_settings["runtimes"]:
        return [f"--runtime={runtime}"]
    if program := find_program(runtime):
        return [f"--runtime={program}"]
    raise UnsupportedError(
        f"The OCI runtime {runtime} is not installed.",
        remedy="Install it, or remove `runtime`. To ask for a GPU, use `gpus: all`.",
    )
