"""A service's mounts, secrets and configs, and the project's volumes."""

import posixpath
import re

from ..._model.project import Mount, Secret, Volume
from ..nodes import NeededPath, Node, Report
from . import keys
from .references import Definitions, external_name


def distinct_mounts(service: Node) -> list[Node]:
    """Of those with one target, the last."""
    return list({mount.get("target"): mount for mount in service.items("volumes")}.values())


def mounts(service: Node, definitions: Definitions, report: Report) -> tuple[Mount, ...]:
    found: dict[str, Mount] = {}
    for node in distinct_mounts(service):
        with report.catching():
            found[node.get("target")] = _mount(node, definitions, report)
    for target, node in {node.value[0]: node for node in service.items("tmpfs")}.items():
        if target in found:
            report.error(node, "`volumes` mounts something there too.", "Remove one of them.")
        options = tuple(option for option in node.value[1] if option not in ("ro", "rw"))
        found[target] = Mount(
            type="tmpfs", target=target, read_only="ro" in node.value[1], options=options
        )
    return tuple(found.values())


def _mount(node: Node, definitions: Definitions, report: Report) -> Mount:
    kind = node.get("type")
    name, path = node.get("source", ("", ""))
    source = None
    create = kind == "bind" and node.get("bind.create_host_path", "bind" in node)
    if kind == "bind":
        if not name:
            raise node.fault("a bind mount needs a `source`.", "Give the path on the host.")
        source = path
        otherwise = "An empty folder is mounted." if create else None
        report.needed_paths.append(NeededPath(node["source"], path, "the source", otherwise))
        options = [node.get("bind.selinux"), node.get("bind.propagation")]
    elif kind == "volume":
        if name:
            source = name
            definitions.use("volumes", name, node["source"])
        options = [node.get("bind.selinux"), node.get("volume.nocopy") and "nocopy"]
    else:
        size, mode = node.get("tmpfs.size"), node.get("tmpfs.mode")
        options = [size and f"size={size}", mode and f"mode={mode:o}"]
    return Mount(
        type=kind,
        source=source,
        target=node.get("target"),
        read_only=node.get("read_only", False),
        create_host_path=create,
        options=tuple(filter(None, options)),
    )


def volume(name: str, node: Node, unsafe: bool, report: Report) -> Volume:
    external = external_name(name, node)
    if unsafe and (fixed := node.get("name")) and not external:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]+", fixed, re.ASCII):
            remedy = "Use letters, digits, dots, dashes and underscores."
            report.error(node["name"], "this is not the name of a volume.", remedy)
        return Volume(**keys.VOLUME.fields(node), external=fixed, is_made_if_missing=True)
    return Volume(**keys.VOLUME.fields(node), external=external)


def secrets(
    holder: Node, section: str, folder: str | None, definitions: Definitions, report: Report
) -> tuple[Secret, ...]:
    """A service's go under `folder`. A build's have no folder: their target is an id."""
    found = {}
    for use in holder.items(section):
        with report.catching():
            name = use.get("source")
            definition = definitions.use(section, name, use["source"])
            target = use.get("target") or name
            target = target if folder is None else posixpath.join(folder, target)
            file, content = _source(definition)
            ownership = keys.SECRET_USE.fields(use)
            if file:
                report.needed_paths.append(NeededPath(definition["file"], file, "the file"))
            if file and ownership:
                report.warn(
                    use,
                    "as under Docker, a `file` keeps its own owner and mode.",
                    "Remove uid, gid and mode, and change the file itself.",
                )
                ownership = {}
            found[target] = Secret(
                name=name, target=target, file=file, content=content, **ownership
            )
    return tuple(found.values())


def _source(definition: Node) -> tuple[str | None, str | None]:
    given = [key for key in ("file", "environment", "content") if key in definition]
    if len(given) != 1 and not definition.incomplete:
        raise definition.fault(
            "this needs exactly one source.",
            "Give `file`, `environment` or, in a config, `content`.",
        )
    if given == ["environment"] and definition.get("environment") is None:
        raise definition["environment"].fault(
            f"the variable {definition['environment'].shown} is not set.",
            "Set it in the environment, or in a .env file beside the Compose file.",
        )
    return definition.get("file"), definition.get("content", definition.get("environment"))
