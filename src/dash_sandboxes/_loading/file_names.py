"""What the name of a file, or of a build context, says about it."""

from __future__ import annotations

import re
from pathlib import Path

# In the order of Inspect's Docker provider.
CONFIG_FILES = (
    "compose.yaml",
    "compose.yml",
    "docker-compose.yaml",
    "docker-compose.yml",
    "Dockerfile",
    "Containerfile",
)
_DOCKERFILE = re.compile(r"(Docker|Container)file(\..+)?|.+\.([Dd]ocker|[Cc]ontainer)file")


def config_in(folder: Path) -> Path | None:
    return next((folder / name for name in CONFIG_FILES if (folder / name).is_file()), None)


def is_dockerfile(path: str | Path) -> bool:
    return bool(_DOCKERFILE.fullmatch(Path(path).name))


def is_remote(location: str) -> bool:
    return bool(re.match(r"[a-z][a-z0-9+-]*://|git@|github\.com/", location))
