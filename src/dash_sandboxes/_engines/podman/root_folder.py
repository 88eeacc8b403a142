"""Makes a container's `/` as Docker's is, before its first process runs.

Podman's has mode 555, so root cannot write there without DAC_OVERRIDE, and it lacks /.dockerenv,
by which programs tell that they are in a container. No flag changes either. A hook can, whatever
the service's user and capabilities, and even if its root is to be read-only.
"""

import contextlib
import json
import os
from pathlib import Path

from ..._errors import EngineError
from . import conf_files
from .cache_files import cached_file
from .host import Host

# Podman's `precreate` stage passes the runtime's config through it, once the root is mounted.
# Nothing runs in the container yet, so what we test for cannot change before we act.
_SCRIPT = r"""
config=$(cat)
printf %s "$config"
root=$(printf %s "$config" | LC_ALL=C sed -n 's/.*"root":{"path":"\([^"]*\)".*/\1/p')
[ -d "$root" ] || exit 0
mark=$root/.dockerenv
if [ ! -e "$mark" ] && [ ! -L "$mark" ] && true >"$mark"; then set -- "$mark"; fi
chmod 755 "$root" "$@"
exit 0
"""
_HOOK = {
    "version": "1.0.0",
    "hook": {"path": "/bin/sh", "args": ["sh", "-c", _SCRIPT]},
    "when": {"always": True},
    "stages": ["precreate"],
}
_PODMANS_FOLDER = "/usr/share/containers/oci/hooks.d"


def hook_flags(host: Host) -> list[str]:
    """Flags that go before the subcommand. A remote server runs only its own hooks."""
    if host.remote:
        return []
    ours = cached_file("dash-sandboxes.json", json.dumps(_HOOK)).parent
    return [f"--hooks-dir={folder}" for folder in (*_users_folders(host), ours)]


def _users_folders(host: Host) -> list[str]:
    """The flag replaces the setting, so we name these again."""
    folders = [_PODMANS_FOLDER]
    override = filter(None, [os.environ.get(conf_files.OVERRIDE)])
    for path in (*conf_files.read_before_4_5(host.rootless), *map(Path, override)):
        with contextlib.suppress(EngineError):
            if listed := conf_files.load(path).get("engine", {}).get("hooks_dir"):
                appends = {"append": True} in listed
                folders = [*(folders if appends else ()), *filter(_is_text, listed)]
    return folders


def _is_text(value: object) -> bool:
    return isinstance(value, str)
