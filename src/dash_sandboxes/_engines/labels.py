"""What says whose a sandbox is. Podman keeps these labels itself; other engines use a `Record`."""

import json
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from .._errors import host_errors
from .._model.engine import Identity
from .._model.inventory import HANDED_OVER, Resource
from .._runtime import reaper
from .._runtime.paths import write_whole
from .._runtime.reaper import tickets

FORMAT = "1"


def labels_of(
    identity: Identity, service: str = "", *, default: bool = False, working_dir: str = ""
) -> dict[str, str]:
    """For each resource of a sandbox. All keys are set, to override any that an image has."""
    values = {
        "format": FORMAT,
        "project": identity.name,
        "run": reaper.run_id(),
        "task": identity.task,
        "sample": identity.sample,
        "epoch": identity.epoch,
        "keep": "true" if identity.keep else "",
        "service": service,
        "default": "true" if default else "",
    }
    return {key: label_text(value) for key, value in values.items()} | {"workdir": working_dir}


def label_text(text: str) -> str:
    # Podman 4 parses a network's or a volume's --label as a line of CSV.
    return "".join(c if c.isprintable() and c not in ',"' else "_" for c in text[:200])


def labels_without_record(name: str) -> dict[str, str]:
    """The first release wrote none. A run holds a ticket for each sandbox that it has not kept."""
    run = tickets.run_that_lists(name)
    kept = {} if run else {"keep": "true", HANDED_OVER: "true"}
    return {"project": name, "run": run, "service": "default", "default": "true", **kept}


class Record:
    """A file with the labels of some containers."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._created = time.time()
        self._containers: dict[str, Mapping[str, str]] = {}

    def add(self, container: str, labels: Mapping[str, str]) -> None:
        self._containers[container] = labels
        stored = {"format": FORMAT, "created": self._created, "containers": self._containers}
        with host_errors(f"write {self.path}"):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_whole(self.path, json.dumps(stored).encode())

    def hand_over(self) -> None:
        for container, labels in self._containers.items():
            self.add(container, {**labels, "keep": "true", HANDED_OVER: "true"})

    def read(self, state: str) -> list[Resource]:
        """Empty if it is missing or damaged."""
        try:
            stored = json.loads(self.path.read_bytes())
            created = datetime.fromtimestamp(stored["created"], UTC)
            return [
                Resource(kind="container", name=name, labels=labels, created=created, state=state)
                for name, labels in stored["containers"].items()
            ]
        except (OSError, ValueError, LookupError, TypeError):
            return []
