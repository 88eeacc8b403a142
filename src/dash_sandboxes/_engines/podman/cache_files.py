"""Files that we write for Podman to read, perhaps after we have gone."""

from pathlib import Path

from ..._errors import host_errors
from ..._runtime.paths import CACHE_REMEDY, cache_dir, write_whole
from ..host_files import key_of


def cached_file(name: str, text: str, mode: int = 0o600) -> Path:
    """It is alone in a folder that is named by its contents."""
    path = cache_dir("podman") / key_of(name, text) / name
    if not path.exists():
        with host_errors(f"write {path}", CACHE_REMEDY):
            path.parent.mkdir(mode=0o700, exist_ok=True)
            write_whole(path, text.encode(), mode)
    return path
