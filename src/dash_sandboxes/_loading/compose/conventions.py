"""The rules that Inspect's Docker provider adds to Compose."""

import re
from collections.abc import Mapping
from pathlib import Path

from ..._model.linux import capability_name
from ..nodes import Node, Report
from .inputs import Scope
from .shapes import BOOLEANS

SETTINGS = "x-inspect_docker_sandbox"
UNSAFE_MOUNTS = "unsafe_allow_writable_host_mounts"

_OPT_OUT = (
    f"To accept the risk to the host, set `{UNSAFE_MOUNTS}: true` under a top-level {SETTINGS}."
)
_REMOUNT = "a service with `privileged` or SYS_ADMIN could remount this as writable."


def extension_flag(node: Node, scope: Scope) -> bool:
    """Inspect takes any text as true, "false" too, and a task must mean the same here."""
    if isinstance(node.value, str) and BOOLEANS.get(node.value.lower()) is False:
        scope.report.warn(
            node, "this is text, which Inspect takes as true.", "Write false with no quotes."
        )
    return bool(node.value)


def project_prefix(node: Node, scope: Scope) -> str:
    pattern = r"[a-z0-9]([a-z0-9_-]{0,18}[a-z0-9])?"
    if not isinstance(node.value, str) or not re.fullmatch(pattern, node.written or ""):
        raise node.fault(
            f"{node.shown} is not a project prefix.",
            "Write up to 20 lower-case letters, digits, '-' and '_', with a letter or digit at "
            "each end, and no variables.",
        )
    return node.value


def literal_boolean(node: Node, scope: Scope) -> bool:
    if not isinstance(node.value, bool):
        raise node.fault(
            "this must be a literal boolean.", "Write true or false, with no quotes or variables."
        )
    return node.value


def default_service(root: Node, services: Mapping[str, Node], report: Report) -> str:
    # Inspect takes the last of them, and Compose lists them by name.
    marked = sorted(name for name, service in services.items() if service.get("x-default"))
    if len(marked) > 1:
        report.warn(
            services[marked[-1]]["x-default"],
            f"{len(marked)} services are marked as the default. This one is used.",
            "Mark only one.",
        )
    if marked:
        return marked[-1]
    if "default" not in services and not root.incomplete:
        report.error(
            root.find("services") or root,
            "there is no default service.",
            "Name one service `default`, or give it `x-default: true`. It must be in no profile.",
        )
    return "default"


def warn_of_unnamed_metadata(main_file: Path, scope: Scope) -> None:
    text = scope.inputs.files[main_file] or b""
    for name in scope.inputs.variables:
        if name in scope.inputs.metadata and name.encode() not in text:
            scope.report.warn(
                Node(None, str(main_file)),
                f"{name} is set here, but not under Docker, as this file does not name it.",
                "Name it in this file, if only in a comment, and the two will agree.",
            )


def lifts_mount_policy(root: Node) -> bool:
    return bool(root.get(f"{SETTINGS}.{UNSAFE_MOUNTS}"))


def check_mount_policy(root: Node, service: Node, mounts: list[Node], report: Report) -> None:
    """Unless the file opts out, nothing in a sandbox may be able to write to the host."""
    if lifts_mount_policy(root):
        return

    def refuse(node: Node, why: str, remedy: str) -> None:
        report.error(node, f"Inspect's mount policy forbids this: {why}", f"{remedy} {_OPT_OUT}")

    capabilities = set(map(capability_name, service.get("cap_add", ())))
    can_remount = service.get("privileged") or capabilities & {"SYS_ADMIN", "ALL"}
    copy_in = "Copy the files in with Sample.files."
    for name in ("secrets", "configs"):
        if can_remount and service.get(name):
            refuse(service[name], _REMOUNT, copy_in)
    if service.get("volumes_from"):
        refuse(service["volumes_from"], "it may bring host folders.", "Share a named volume.")
    for mount in mounts:
        if mount.get("type") == "bind":
            if not mount.get("read_only"):
                refuse(mount, "the host folder is writable.", "Add :ro, or use Sample.files.")
            elif can_remount:
                refuse(mount, _REMOUNT, copy_in)
            elif mount.get("bind.propagation", "private") not in ("private", "rprivate"):
                refuse(mount, "propagation may bring writable mounts.", "Remove the option.")
        elif mount.get("type") == "volume" and "source" in mount:
            volume = root.entries("volumes").get(mount.get("source")[0])
            for key in ("external", "driver_opts", "name"):
                if volume is not None and volume.get(key):
                    refuse(volume[key], "the volume may reach the host.", f"Remove `{key}`.")
