"""How to reach one Podman store, in a form that can be left to the reaper."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from ...._errors import EngineError
from ...._runtime import reaper
from . import login

INSTALL = (
    "Install Podman 4.3 or later: `dnf install podman`, `brew install podman`, or `apt install "
    "podman` on Debian 12, Ubuntu 24.04 and later. Older releases such as Ubuntu 22.04 have none "
    "that will do; there, use `conda install -c conda-forge podman` or the apptainer provider."
)

QUIET = {"PODMAN_IGNORE_CGROUPSV1_WARNING": "1"}

# The variables that decide which store podman opens, and how. They are written to tickets, so
# each is named: a prefix would also take secrets such as STORAGE_ACCOUNT_KEY.
_VARIABLES = (
    *("HOME", "PATH", "TMPDIR", "DBUS_SESSION_BUS_ADDRESS"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"),
    *("CONTAINER_CONNECTION", "CONTAINER_HOST", "CONTAINER_PROXY", "CONTAINER_SSHKEY"),
    *("CONTAINERS_CONF", "CONTAINERS_CONF_OVERRIDE", "CONTAINERS_HELPER_BINARY_DIR"),
    *("CONTAINERS_MACHINE_PROVIDER", "CONTAINERS_REGISTRIES_CONF", "CONTAINERS_SSH_CONF"),
    *("CONTAINERS_STORAGE_CONF", "PODMAN_CONNECTIONS_CONF", "STORAGE_DRIVER", "STORAGE_OPTS"),
)


class StoreAddress:
    def __init__(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        """`argv` is the command before its subcommand."""
        self.argv = tuple(argv)
        env = login.mended({name: env[name] for name in _VARIABLES if name in env})
        self.env = dict(sorted(env.items()))

    @classmethod
    def current(cls) -> Self:
        if not (program := shutil.which("podman")):
            raise EngineError("Podman is not installed, or not on PATH.", remedy=INSTALL)
        return cls([str(Path(program).absolute())], os.environ)

    def whole_environment(self) -> dict[str, str]:
        """Ours, but for the store: a reaper may have inherited the settings of another."""
        return {k: v for k, v in os.environ.items() if k not in _VARIABLES} | self.env

    def watch(self) -> reaper.Ticket:
        """Call before making a sandbox or an image; release once it is removed, kept or done.

        While a ticket is out, our death ends the commands in flight and removes every sandbox of
        this run that is not kept.
        """
        return reaper.register("podman", argv=list(self.argv), env=self.env)

    def watch_image(self, image: str) -> reaper.Ticket:
        """Call before making a temporary image; release once it is removed."""
        return self.watch_with([*self.argv, "rmi", image])

    def watch_with(self, command: Sequence[str]) -> reaper.Ticket:
        """While the ticket is out, our death runs that command on this store."""
        unset = [word for name in _VARIABLES if name not in self.env for word in ("-u", name)]
        return reaper.run_command(["/usr/bin/env", *unset, *command], self.env)
