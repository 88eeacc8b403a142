"""The virtual machine that `scripts/vm` starts, as a test inside it sees it."""

import os

from tests.support.host import ROOT, run

# "root", "login" or "batch" in the machine, and None anywhere else.
SESSION = os.environ.get("DASH_TEST_VM")
# The machine's own address on its one interface, which leads nowhere.
LAN_ADDRESS = "192.0.2.10"
# A third user with the test images. No test runs as it, so a test may log it in and out.
SPARE_USER = "spare"


def command_as(place, *argv):
    """The argv that runs a command as "root", "login[:USER]" or "batch[:USER]"."""
    if SESSION is None:
        raise RuntimeError("This changes the whole machine: run it through scripts/vm.")
    return ["sudo", str(ROOT / "scripts" / "vm.d" / "run-as"), place, *map(str, argv)]


def run_as(place, *argv, **options):
    return run(*command_as(place, *argv), **options)


def as_root(*argv, **options):
    return run_as("root", *argv, **options)
