"""A container that somebody else owns, served by the reference server."""

import contextlib
import json
import secrets
import tempfile
from pathlib import Path

from tests import support

SERVER = Path(__file__).with_name("reference_server.py")


@contextlib.contextmanager
def reference_harness(*podman_options, **bridges):
    """Yield the folder of bindings, one for each keyword, and the container's name."""
    name = f"bridge-harness-{secrets.token_hex(4)}"
    with tempfile.TemporaryDirectory() as folder:
        try:
            support.podman(
                *("run", "--detach", "--name", name, "--network=none", *podman_options),
                *("-v", f"{folder}:/bridge", "-v", f"{SERVER}:/server.py:ro", support.DEBIAN),
                # PID 1 is a shell, so that orphans are reaped.
                *("bash", "-c", 'python3 /server.py "$@"; exit', "-", "/bridge", folder),
                *(f"{user_id}={json.dumps(options)}" for user_id, options in bridges.items()),
            )
            support.wait_until(lambda: len(list(Path(folder).glob("*.json"))) == len(bridges))
            yield Path(folder), name
        finally:
            support.podman("rm", "--force", "--time=0", name, check=False)


def ledger_of(folder, user_id):
    lines = Path(folder, f"{user_id}.ledger.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]
