"""Whether a sandbox can have users other than root, and what follows if it cannot."""

import re
from pathlib import Path
from typing import NamedTuple

from ..._errors import UnsupportedError
from ..._model.plan import ContainerSpec
from ..._runtime.logs import not_enforced
from .file_systems import network_file_system
from .image import UnpackedImage
from .subordinate_ids import NO_IDS, has_other_users

_FAILING = "so chown, many package installations and servers that change their user will fail"


class Lack(NamedTuple):
    problem: str
    remedy: str


def require_user(spec: ContainerSpec[UnpackedImage]) -> None:
    service, image, user = spec.service, spec.image, spec.user
    reason = image.owners_lost if has_other_users() else NO_IDS
    if reason and not re.fullmatch(r"(root|0)?(:(root|0))?", user):
        raise UnsupportedError(
            f"Apptainer cannot honour user: {user} for service {service.name!r}: {reason}.",
            remedy='Set user="root". Other users need a range in /etc/subuid and /etc/subgid, '
            "newuidmap, and XDG_CACHE_HOME on a local disk.",
        )


def lack(scratch: Path) -> Lack | None:
    """What even a sandbox that runs as root will miss, with its writable layer in `scratch`."""
    if not has_other_users():
        remedy = "Ask for 65536 ids in /etc/subuid and /etc/subgid, and for newuidmap."
        return Lack(f"root is the only user, because {NO_IDS}, {_FAILING}", remedy)
    if kind := network_file_system(scratch):
        remedy = "Set APPTAINER_TMPDIR to a folder on a local disk."
        return Lack(f"only root can own files, because {scratch} is on {kind}, {_FAILING}", remedy)
    return None


def warn_of_lack(scratch: Path) -> None:
    if found := lack(scratch):
        not_enforced(f"In Apptainer sandboxes on this host {found.problem}. {found.remedy}")
