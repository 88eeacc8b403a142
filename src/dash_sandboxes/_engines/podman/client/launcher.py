"""How a program becomes root of the user namespace that Podman's containers and files are in."""

from ...worker.launcher import Launcher
from . import login
from .address import QUIET, StoreAddress
from .failures import DOCTOR


def launcher_of(rootless: bool) -> Launcher:
    if not rootless:
        return Launcher(remedy=DOCTOR)
    store = StoreAddress.current()
    prefix = (*login.command_prefix(), *store.argv, "unshare")
    return Launcher(prefix, (*store.env.items(), *QUIET.items()), DOCTOR)
