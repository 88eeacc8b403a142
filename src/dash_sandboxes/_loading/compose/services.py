"""One service, from its merged and checked node."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._model.project import Build, Healthcheck, Service
from ..dockerfiles.reading import dockerfile_path
from ..file_names import is_remote
from ..nodes import NeededPath, Node
from . import keys, networking, resources, storage
from .env_files import read_raw_variables, read_variables
from .inputs import Scope
from .references import Definitions


def service(name: str, node: Node, definitions: Definitions, scope: Scope) -> Service:
    """All but `depends_on`, which needs the other services."""
    report = scope.report
    fields = keys.SERVICE.fields(node)
    limits = {
        key.removeprefix("limits."): fields.pop(key) for key in list(fields) if "limits." in key
    }
    if "image" not in fields and "build" not in node and not node.incomplete:
        report.error(
            node.find("image") or node,
            "the service has no image.",
            "Give `image` or `build`, and check that their variables are set.",
        )
    if node.get("x-local") and fields.get("pull_policy", "missing") == "missing":
        fields["pull_policy"] = "never"
    if "deploy" in node and "restart_policy" in node["deploy"]:
        fields["restart"] = _restart_policy(node["deploy"]["restart_policy"])
    if len(platforms := node.get("build.platforms", ())) == 1:
        fields.setdefault("platform", platforms[0])
    if "dns" in fields:
        fields["dns"] = tuple(filter(None, fields["dns"]))
    fields["labels"] = _file_labels(node, scope) | fields.get("labels", {})
    environment = _environment(node, scope)
    return Service(
        name=name,
        **fields,
        build=_build(node, definitions, scope) if "build" in node else None,
        environment={key: value for key, value in environment.items() if value is not None},
        unset_environment=tuple(key for key, value in environment.items() if value is None),
        healthcheck=_healthcheck(node["healthcheck"]) if "healthcheck" in node else None,
        networks=networking.attachments(node, definitions, report),
        ports=networking.ports(node, scope),
        mounts=storage.mounts(node, definitions, report),
        secrets=storage.secrets(node, "secrets", "/run/secrets", definitions, report)
        + storage.secrets(node, "configs", "/", definitions, report),
        limits=resources.limits(node, limits, report),
        ulimits=resources.ulimits(node, report),
        gpus=resources.gpus(node, report),
        devices=resources.devices(node) + resources.cdi_devices(node),
    )


def _build(service: Node, definitions: Definitions, scope: Scope) -> Build:
    node = service["build"]
    fields: dict[str, Any] = {"context": ""} | keys.BUILD.fields(node)
    dockerfile = node.get("dockerfile")
    if dockerfile and "dockerfile_inline" in fields:
        scope.report.error(node["dockerfile"], "`dockerfile_inline` is given too.", "Keep one.")
    if dockerfile and not is_remote(fields["context"]):
        dockerfile = os.path.normpath(Path(fields["context"], dockerfile))
    if node.get("no_cache_filter"):
        fields["no_cache"] = True
    args = {name: value for name, value in node.get("args", {}).items() if value is not None}
    build = Build(**fields, dockerfile=dockerfile or None, args=args)
    if "context" in node and not is_remote(build.context):
        otherwise = "Only --sandbox-prebuilt can run this." if service.get("image") else None
        needed = [NeededPath(node["context"], build.context, "the build context", otherwise)]
        if path := dockerfile_path(build):
            place = node.find("dockerfile") or node["context"]
            needed.append(NeededPath(place, str(path), "the Dockerfile", otherwise))
        scope.report.needed_paths += needed
    return replace(build, secrets=storage.secrets(node, "secrets", None, definitions, scope.report))


def _healthcheck(node: Node) -> Healthcheck:
    if node.get("disable"):
        return Healthcheck(test=("NONE",))
    # To Docker, 0 means that the value is not set.
    return Healthcheck(**{k: value for k, value in keys.HEALTHCHECK.fields(node).items() if value})


def _restart_policy(node: Node) -> str:
    condition, attempts = node.get("condition", "none"), node.get("max_attempts")
    if condition == "on-failure":
        return f"on-failure:{attempts}" if attempts else "on-failure"
    return str({"any": "always", "none": "no"}.get(condition, condition))


def _environment(node: Node, scope: Scope) -> dict[str, str | None]:
    own: dict[str, str | None] = node.get("environment", {})

    def lookup(name: str) -> str | None:
        value = scope.variable(name)
        return own.get(name) if value is None else value

    found: dict[str, str] = {}
    for entry in {entry.get("path"): entry for entry in node.items("env_file")}.values():
        with scope.report.catching():
            path = Path(entry.get("path"))
            read = scope.inputs.text if entry.get("required", True) else scope.inputs.optional_text
            parse = read_raw_variables if entry.get("format") else read_variables
            parse(read(path, entry["path"]) or "", path, scope, lookup, found)
    environment = found | own
    for name, value in environment.items():
        if value and "\0" in value:
            scope.report.error(node, f"the variable {name} holds a NUL character.", "Remove it.")
    return environment


def _file_labels(node: Node, scope: Scope) -> dict[str, str]:
    found: dict[str, str] = {}
    for file in node.items("label_file"):
        with scope.report.catching():
            path = Path(file.value)
            read_variables(scope.inputs.text(path, file), path, scope, lambda name: None, found)
    return found
