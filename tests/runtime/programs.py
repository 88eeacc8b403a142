"""For what must not happen to the process that runs the tests."""

import sys
import textwrap

from tests import support


def printed_by(program, **options):
    """The lines that a Python program prints. It must succeed, and with no complaint."""
    done = support.run(sys.executable, "-c", textwrap.dedent(program), timeout=90, **options)
    assert done.stderr == ""
    return done.stdout.splitlines()
