"""Compares a Project with what `docker compose config` makes of the same file.

Compose prints long forms with absolute paths, so its output is translated here, with none of the
loader's code.
"""

import dataclasses
import json
import os
import re
from pathlib import Path

from dash_sandboxes._model.project import Service
from tests import support

PROJECT = "oracle"
SAME_NAME = """image platform runtime init working_dir user tty stdin_open labels annotations
    stop_signal network_mode hostname dns dns_search dns_opt read_only oom_score_adj privileged
    cap_add cap_drop security_opt sysctls pid ipc uts userns_mode cgroup group_add restart
    device_cgroup_rules volumes_from pull_policy""".split()  # noqa: SIM905
LIMITS = {
    "memory": ("mem_limit", "limits", "memory"),
    "memory_reservation": ("mem_reservation", "reservations", "memory"),
    "cpus": ("cpus", "limits", "cpus"),
    "pids": ("pids_limit", "limits", "pids"),
    "memory_swap": ("memswap_limit", None, None),
    "memory_swappiness": ("mem_swappiness", None, None),
    "cpu_shares": ("cpu_shares", None, None),
    "cpu_period": ("cpu_period", None, None),
    "cpu_quota": ("cpu_quota", None, None),
}


def compose_config(path, env=None):
    """Compose's project, or None if it refuses the file."""
    tool = support.conda_tool("compose", "docker-compose")
    argv = [tool, "-p", PROJECT, "-f", path, "config", "--format", "json"]
    done = support.run(*argv, check=False, env=env, cwd=path.parent)
    # It escapes dollar signs, so that its output can be read again.
    print(done.stderr, end="")
    return None if done.returncode else json.loads(done.stdout.replace("$$", "$"))


def assert_agrees(project, config):
    ours = plain(dataclasses.asdict(project))
    assert ours["services"].keys() == config["services"].keys()
    for name, given in config["services"].items():
        service = ours["services"][name]
        # Extensions are not in Compose's JSON, and x-local shows as a pull policy.
        if service["pull_policy"] == "never" and "pull_policy" not in given:
            service["pull_policy"] = "missing"
        service["unset_environment"].sort()
        service["extra_hosts"].sort()
        if (build := service["build"]) and build["dockerfile"] == f"{build['context']}/Dockerfile":
            build["dockerfile"] = None
        defaults = plain(dataclasses.asdict(Service(name=name)))
        found, wanted = pruned(service), pruned(defaults | _service(given, config))
        for key in found.keys() | wanted.keys():
            ours_has, theirs = found.get(key), wanted.get(key)
            assert ours_has == theirs, f"{name}.{key}: {ours_has} here, {theirs} under Compose"
    assert pruned(ours["networks"]) == pruned(_each(config.get("networks", {}), _network))
    assert ours["networks"].keys() == config.get("networks", {}).keys()
    assert pruned(ours["volumes"]) == pruned(_each(config.get("volumes", {}), _shared))
    assert ours["volumes"].keys() == config.get("volumes", {}).keys()


def plain(value):
    return json.loads(json.dumps(value))


def pruned(value, key=None):
    """Without the fields that are not set. What the user named is kept, however empty."""
    if isinstance(value, list):
        return [pruned(item) for item in value]
    if not isinstance(value, dict) or key in ("environment", "args", "labels"):
        return value
    items = ((name, pruned(item, name)) for name, item in value.items())
    keep_empty = {"command", "entrypoint", *(value if key == "networks" else ())}
    return {name: item for name, item in items if item or (name in keep_empty and item is not None)}


def _each(mapping, translate):
    return {name: translate(value or {}) for name, value in mapping.items()}


def _service(given, config):
    environment = given.get("environment", {})
    resources = given.get("deploy", {}).get("resources", {})
    gpus = given.get("gpus", []) + resources.get("reservations", {}).get("devices", [])
    return {name: given[name] for name in SAME_NAME if name in given} | {
        "command": given["command"],
        "entrypoint": given["entrypoint"],
        "build": "build" in given and _build(given["build"], config),
        "environment": {name: value for name, value in environment.items() if value is not None},
        "unset_environment": sorted(name for name, value in environment.items() if value is None),
        "depends_on": _each(
            given.get("depends_on", {}), lambda one: _pick(one, "condition", "required")
        ),
        "healthcheck": "healthcheck" in given and _healthcheck(given["healthcheck"]),
        "stop_grace_period": _seconds(given.get("stop_grace_period")),
        "networks": _each(given.get("networks", {}), lambda one: one | {"priority": None}),
        "ports": [
            _pick(port, "target", "published", "host_ip", "protocol")
            for port in given.get("ports", [])
        ],
        "extra_hosts": _hosts(given),
        "mounts": [_mount(mount) for mount in given.get("volumes", [])]
        + [_tmpfs(entry) for entry in given.get("tmpfs", [])],
        "secrets": _secrets(given, config, "secrets", "/run/secrets")
        + _secrets(given, config, "configs", "/"),
        "shm_size": int(given.get("shm_size", 0)),
        "limits": {"cpuset": given.get("cpuset")}
        | {
            field: float(given.get(key) or resources.get(section, {}).get(inner, 0))
            for field, (key, section, inner) in LIMITS.items()
        },
        "ulimits": {
            name: [limit["soft"], limit["hard"]] if isinstance(limit, dict) else [limit, limit]
            for name, limit in given.get("ulimits", {}).items()
        },
        "gpus": [
            {
                "driver": gpu.get("driver", "nvidia"),
                "count": max(gpu.get("count", 0), 0),
                "ids": gpu.get("device_ids"),
            }
            for gpu in gpus
        ],
        "devices": [
            "{source}:{target}:{permissions}".format(**d) for d in given.get("devices", [])
        ],
    }


def _pick(given, *names):
    return {name: given.get(name) for name in names}


def _hosts(given):
    return sorted(host.split("=", 1) for host in given.get("extra_hosts", []))


def _build(given, config):
    dockerfile = os.path.normpath(Path(given["context"], given.get("dockerfile", "Dockerfile")))
    return given | {
        "dockerfile": dockerfile != f"{given['context']}/Dockerfile" and dockerfile,
        "extra_hosts": _hosts(given),
        "shm_size": int(given.get("shm_size", 0)),
        "secrets": _secrets(given, config, "secrets", ""),
    }


def _healthcheck(given):
    if given.get("disable"):
        return {"test": ["NONE"]}
    times = ("interval", "timeout", "start_period", "start_interval")
    return given | {name: _seconds(given.get(name)) for name in times}


def _seconds(duration):
    units = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
    spans = re.findall(r"([\d.]+)(ms|s|m|h)", duration or "")
    return round(sum(float(number) * units[unit] for number, unit in spans), 9)


def _mount(given):
    bind, tmpfs = given.get("bind", {}), given.get("tmpfs", {})
    options = [
        bind.get("selinux"),
        bind.get("propagation"),
        given.get("volume", {}).get("nocopy") and "nocopy",
        "size" in tmpfs and f"size={tmpfs['size']}",
        "mode" in tmpfs and f"mode={tmpfs['mode']:o}",
    ]
    return _pick(given, "type", "source", "target", "read_only") | {
        "create_host_path": given["type"] == "bind"
        and bind.get("create_host_path", "bind" in given),
        "options": [option for option in options if option],
    }


def _tmpfs(entry):
    target, _, options = entry.partition(":")
    return {"type": "tmpfs", "target": target, "options": options and options.split(",")}


def _secrets(given, config, section, folder):
    found = []
    for use in given.get(section, []):
        definition = config[section][use["source"]]
        if "file" in definition:  # `up` ignores the owner and mode of a file
            use = {name: use[name] for name in use.keys() - {"uid", "gid", "mode"}}
        found.append(
            {
                "name": use["source"],
                "target": str(Path(folder, use.get("target", use["source"]))),
                "file": definition.get("file"),
                "content": definition.get("content")
                or os.environ.get(definition.get("environment", "")),
                "uid": int(use.get("uid", 0)),
                "gid": int(use.get("gid", 0)),
                "mode": int(use.get("mode", "0"), 8),
            }
        )
    return list({secret["target"]: secret for secret in found}.values())


def _shared(given):
    return _pick(given, "driver_opts", "labels") | {
        "external": given.get("external") and given["name"]
    }


def _network(given):
    subnets = {"subnets": given.get("ipam", {}).get("config")}
    return _shared(given) | _pick(given, "internal", "enable_ipv6") | subnets
