"""Lets a person into a container, as root of Podman's user namespace.

python -m dash_sandboxes._engines.oci.entering FOLDER USER [terminal]
"""

import json
import os
import sys
from pathlib import Path

from ..._errors import NotRunningError, SandboxError
from ..._model.engine import LOGIN_SHELL
from ..worker.libc import nameless_file
from . import accounts
from .folders import Launch, first_pid


def _enter(container: Path, user: str, *, terminal: bool) -> None:
    launch = Launch.read(container)
    if not (pid := first_pid(container)):
        raise NotRunningError("The container is not running.")
    process = accounts.process_as(user or launch.user, launch, Path(f"/proc/{pid}/root"))
    process |= {"args": ["sh", "-c", LOGIN_SHELL], "terminal": terminal}
    described = nameless_file(inheritable=True)
    os.write(described, json.dumps(process).encode())
    flags = [f"--process=/proc/self/fd/{described}", *(["--tty"] if terminal else [])]
    command = launch.command("exec", *flags, container.name)
    os.execv(command[0], command)


if __name__ == "__main__":
    try:
        _enter(Path(sys.argv[1]), sys.argv[2], terminal=bool(sys.argv[3:]) and os.isatty(0))
    except (SandboxError, OSError) as error:
        sys.exit(str(error))
