"""What a build must know of a base image, some of which `podman image inspect` leaves out."""

import base64
import json
import re
from pathlib import Path

from ..._errors import EngineError
from ..._loading.dockerfiles.steps import DEFAULT_SHELL, Base
from ..._loading.dockerfiles.syntax import Instruction
from .client import Podman
from .client.failures import step_in
from .host import Host
from .images import PodmanImage


async def base_of(image: PodmanImage, host: Host, at: Instruction, folder: Path) -> Base:
    name = "=" + base64.b64encode(f"sha256:{image.id}".encode()).decode()
    path = host.folder_of("images") / image.id / name
    if host.remote or not path.exists():
        return await _out_of_reach(image, at, folder / f"probe-{image.id}")
    config = json.loads(path.read_bytes()).get("config") or {}
    return Base(
        image=image,
        shell=tuple(config.get("Shell") or DEFAULT_SHELL),
        triggers=tuple(config.get("OnBuild") or ()),
        labels=image.labels,
        ports=tuple(config.get("ExposedPorts") or ()),
    )


async def _out_of_reach(image: PodmanImage, at: Instruction, probe: Path) -> Base:
    """For an image on a server or in a shared store, whose triggers show only in a build."""
    probe.mkdir(exist_ok=True)
    (probe / "Dockerfile").write_text(f"FROM {image.id}\n")
    said: list[str] = []
    try:
        await Podman().build(str(probe), ["--format=docker", "--pull-never"], said.append)
    except EngineError:
        if not _ran_triggers(said):
            raise
    if _ran_triggers(said):
        raise at.fault(
            "the image has ONBUILD triggers, which we can read only in this user's own store.",
            "Build on the machine that holds the image, or use a base image without them.",
        )
    [found] = await Podman().inspect_images([image.id])
    made_by = (step.get("created_by", "") for step in found.get("History") or ())
    has_shell = any(re.search(r"(^|\) +)SHELL \[", line) for line in made_by)
    return Base(
        image=image,
        shell=None if has_shell else DEFAULT_SHELL,
        labels=image.labels,
        ports=tuple((found.get("Config") or {}).get("ExposedPorts") or ()),
    )


def _ran_triggers(log: list[str]) -> bool:
    return any(number.startswith("2") for number, _ in filter(None, map(step_in, log)))
