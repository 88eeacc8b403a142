"""What a container may do and see, as a runtime takes it."""

import functools
import json
import os
import re
import stat
from pathlib import Path
from typing import Any

from ..._errors import ConfigError
from ..._model.images import Image
from ..._model.linux import ALL_CAPABILITIES, CAPABILITY_ORDER
from ..._model.plan import ContainerSpec
from ..._model.project import Service
from ..._model.system_calls import ARCHITECTURES, seccomp_filter
from ..._runtime.logs import not_enforced
from ..podman import privileges
from ..podman.host import Host

_MASKED = (
    *(f"/proc/{name}" for name in ("acpi", "asound", "interrupts", "kcore", "keys", "scsi")),
    *(f"/proc/{name}" for name in ("latency_stats", "sched_debug", "timer_list", "timer_stats")),
    *("/sys/firmware", "/sys/devices/virtual/powercap"),
)
_READ_ONLY = tuple(f"/proc/{name}" for name in ("bus", "fs", "irq", "sys", "sysrq-trigger"))
_DEVICE_RULE = re.compile(r"([acb]) (\d+|\*):(\d+|\*) ([rwm]{1,3})")
# Every container has its own of these.
_OWN_DEVICES = {"null", "zero", "full", "random", "urandom", "tty", "console", "ptmx"}
_OWN_DEVICES |= {"pts", "shm", "mqueue", "hugepages"}

_dockers_filter = functools.cache(seccomp_filter)


def of_process(spec: ContainerSpec[Image]) -> dict[str, Any]:
    service = spec.service
    wanted = ALL_CAPABILITIES if service.privileged else spec.capabilities
    # The kernel takes the last two from a user other than root, as it does under Docker.
    sets = ("bounding", "effective", "permitted")
    found: dict[str, Any] = {
        "capabilities": dict.fromkeys(
            sets, tuple(f"CAP_{each}" for each in sorted(wanted & _ours()))
        ),
        "noNewPrivileges": _option(service, "no-new-privileges") in ("", "true"),
    }
    if (profile := _option(service, "apparmor")) and profile != "unconfined":
        found["apparmorProfile"] = profile
    return found


def of_container(spec: ContainerSpec[Image], host: Host, runtime: str) -> dict[str, Any]:
    service, found = spec.service, dict[str, Any]()
    if not service.privileged and _option(service, "systempaths") is None:
        found |= {"maskedPaths": _MASKED, "readonlyPaths": _READ_ONLY}
    profile = _option(service, "seccomp")
    if profile == "builtin" or privileges.has_dockers_filter(service, host):
        found["seccomp"] = _dockers_filter(spec.capabilities, host.architecture, runtime)
    elif profile is None and not service.privileged:  # the user or the site has chosen one
        profile = host.info["host"]["security"].get("seccompProfilePath")
    if profile and profile not in ("builtin", "unconfined"):
        found["seccomp"] = _filter_in(Path(profile), spec.capabilities, host.architecture)
    return found


def _option(service: Service, name: str) -> str | None:
    values = (re.fullmatch(f"{name}[=:]?(.*)", each) for each in reversed(service.security_opt))
    return next((value[1] for value in values if value), None)


@functools.cache
def _ours() -> frozenset[str]:
    """Real root may lack some, as inside another container. A user namespace has them all."""
    if os.geteuid():
        return ALL_CAPABILITIES
    bounding = re.findall(r"CapBnd:\s*(\w+)", Path("/proc/self/status").read_text())[0]
    return frozenset(
        name for bit, name in enumerate(CAPABILITY_ORDER) if int(bounding, 16) >> bit & 1
    )


def _filter_in(file: Path, capabilities: frozenset[str], architecture: str) -> dict[str, Any]:
    """A profile in Docker's format has conditions, which a runtime does not read."""
    held = {f"CAP_{each}" for each in capabilities}

    def applies(rule: dict[str, Any]) -> bool:
        wanted, unwanted = rule.get("includes") or {}, rule.get("excludes") or {}
        return (
            held >= set(wanted.get("caps") or ())
            and architecture in (wanted.get("arches") or [architecture])
            and not held & set(unwanted.get("caps") or ())
            and architecture not in (unwanted.get("arches") or ())
        )

    try:
        profile = json.loads(file.read_bytes())
        native = [f"SCMP_ARCH_{name}" for name in ARCHITECTURES.get(architecture, ())[:1]]
        mapped = [
            name
            for each in profile.get("archMap") or ()
            if each["architecture"] in native
            for name in (each["architecture"], *(each.get("subArchitectures") or ()))
        ]
        rules = [
            {"names": rule.get("names") or [rule["name"]], "action": rule["action"]}
            | {key: rule[key] for key in ("args", "errnoRet") if rule.get(key) is not None}
            for rule in filter(applies, profile.get("syscalls") or ())
        ]
        kept = {key: profile[key] for key in ("defaultErrnoRet", "flags") if key in profile}
        return {
            "defaultAction": profile["defaultAction"],
            "architectures": profile.get("architectures") or mapped,
            "syscalls": rules,
            **kept,
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise ConfigError(
            f"Cannot read the seccomp profile {file}: {error!r}.",
            remedy="Give a JSON file in Docker's format.",
        ) from error


def devices(service: Service) -> dict[str, tuple[str, str]]:
    """By the path inside: the host's, and what may be done with it."""
    found = {}
    if service.privileged:
        for path in Path("/dev").iterdir():
            if path.name not in _OWN_DEVICES and not path.is_symlink():
                found[str(path)] = str(path), "rwm"
    for device in service.devices:
        source, *rest = device.split(":")
        rights = rest.pop() if rest and re.fullmatch("[rwm]+", rest[-1]) else "rwm"
        if not Path(source).exists():
            raise ConfigError(
                f"Service {service.name!r} asks for the device {source}, which this host lacks.",
                remedy="Correct its `devices`.",
            )
        found[rest[0] if rest else source] = source, rights
    return found


def device_rules(service: Service, host: Host) -> list[dict[str, Any]]:
    """The runtime adds those for the devices that every container has."""
    if host.rootless:
        if service.device_cgroup_rules:
            not_enforced("`device_cgroup_rules` has no effect without root.")
        return []
    rules: list[dict[str, Any]] = [{"allow": service.privileged, "access": "rwm"}]
    written = list(service.device_cgroup_rules)
    for source, rights in () if service.privileged else devices(service).values():
        for status in (each.stat() for each in (Path(source), *Path(source).glob("*"))):
            if kind := {stat.S_IFCHR: "c", stat.S_IFBLK: "b"}.get(stat.S_IFMT(status.st_mode)):
                numbers = f"{os.major(status.st_rdev)}:{os.minor(status.st_rdev)}"
                written.append(f"{kind} {numbers} {rights}")
    for text in written:
        if not (rule := _DEVICE_RULE.fullmatch(text)):
            raise ConfigError(f"{text!r} is not a device rule.", remedy="Write it like c 1:3 rwm.")
        given = {"major": rule[2], "minor": rule[3]}
        ids = {key: int(number) for key, number in given.items() if number != "*"}
        rules.append({"allow": True, "type": rule[1], "access": rule[4], **ids})
    return rules
