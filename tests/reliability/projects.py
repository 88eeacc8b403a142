"""Real projects that belong to other processes."""

import contextlib

from tests import support
from tests.support.owners import Owner

PROGRAM = """
    from dash_sandboxes import PodmanConfig
    from dash_sandboxes._core.deployed import DeployedSandbox
    from dash_sandboxes._loading.resolve import resolve
    from dash_sandboxes._model.engine import Identity
    from dash_sandboxes._runtime.loop import call_sync

    identity = Identity(name={name!r}, task="ctf", sample="[red]web", epoch="2", keep={born!r})
    sandbox = DeployedSandbox(resolve({config!r}, PodmanConfig), identity)
    call_sync(sandbox.start())
    if {later!r}:
        call_sync(sandbox.stop(keep=True))
"""
_SERVICE = {"image": support.BUSYBOX, "command": "sleep 100000", "working_dir": "/var"}
STACK = {
    "services": {
        "default": _SERVICE | {"hostname": "first", "volumes": ["data:/data"]},
        "other": _SERVICE | {"hostname": "second"},
    },
    "volumes": {"data": {}},
}


@contextlib.contextmanager
def project(name, config=support.BUSYBOX, *, keep=None, **options):
    """Its owner, alive. `keep` is "at birth" or "later". In the end the project is removed."""
    choices = {"born": keep == "at birth", "later": keep == "later"}
    try:
        with Owner(PROGRAM.format(name=name, config=config, **choices), **options) as owner:
            yield owner
    finally:
        for resource in sorted(parts_of(name)):
            kind, its_name = resource.split()
            force = ["--force", "--time=0"] if kind == "container" else []
            support.podman(kind, "rm", *force, its_name, check=False)


def abandon(owner):
    """As when the machine's whole session is killed: the reaper goes first."""
    owner.kill_reaper()
    owner.kill_group()


def parts_of(name):
    return {each for each in support.leftovers() if each.split()[1].startswith(name)}
