"""Every podman command line, and every match on Podman's text.

The rest of the engine makes flags, calls a method of `Podman`, and tells failures apart by `Cause`.
"""

from .address import StoreAddress
from .commands import Podman, csv_field, shell_command
from .failures import DOCTOR, Cause, PodmanError

__all__ = [
    "DOCTOR",
    "Cause",
    "Podman",
    "PodmanError",
    "StoreAddress",
    "csv_field",
    "shell_command",
]
