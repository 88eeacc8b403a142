"""Every podman command line, and every match on Podman's text.

The rest of the engine makes flags, calls a method of `Podman`, and tells failures apart by `Cause`.
"""

from .address import StoreAddress
from .commands import Podman, csv_field
from .failures import DOCTOR, Cause, Failure, failure_or_raise

__all__ = ["DOCTOR", "Cause", "Failure", "Podman", "StoreAddress", "csv_field", "failure_or_raise"]
