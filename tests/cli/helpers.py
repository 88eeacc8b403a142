"""Running the `dash-sandboxes` command."""

import json
import os
import subprocess
import sys

from tests import support

COMMAND = (sys.executable, "-m", "dash_sandboxes._cli")


def cli(*args, **options):
    return support.run(*COMMAND, *args, **options)


def cli_json(*args, **options):
    return json.loads(cli(*args, "--json", **options).stdout)


def with_broken_stdout(*args, env=None):
    """The exit code and stderr, as after `| head` has left."""
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        done = subprocess.run(
            [*COMMAND, *args],
            stdout=pipe,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            timeout=300,
            check=False,
        )
    return done.returncode, done.stderr
