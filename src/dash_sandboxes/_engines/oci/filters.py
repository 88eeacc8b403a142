"""Spares crun the compiling of a seccomp filter, which takes most of a start.

It leaves the result among a container's records, and takes such a one back in an annotation. A
runtime that does neither compiles the filter, which is still in the config.
"""

import base64
import contextlib
import json
from pathlib import Path
from typing import Any

from .folders import Launch

_ANNOTATION = "run.oci.seccomp_bpf_data"


class CompiledFilters:
    def __init__(self) -> None:
        self._known: dict[str, str] = {}

    def annotations_for(self, launch: Launch) -> dict[str, Any]:
        compiled = self._known.get(_key_of(launch))
        return {**launch.config["annotations"], **({_ANNOTATION: compiled} if compiled else {})}

    def learn_from(self, container: Path, launch: Launch) -> None:
        """Once it has started."""
        key, file = _key_of(launch), Path(launch.runtime_root, container.name, "seccomp.bpf")
        if key not in self._known:
            with contextlib.suppress(OSError):
                self._known[key] = base64.b64encode(file.read_bytes()).decode()


def _key_of(launch: Launch) -> str:
    """A task's own annotations can change what is compiled."""
    config = launch.config
    return json.dumps([launch.runtime, config["linux"].get("seccomp"), config["annotations"]])
