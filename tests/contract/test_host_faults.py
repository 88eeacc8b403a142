"""Faults of the host that take more than one sandbox, call or process to show."""

import asyncio
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from dash_sandboxes import (
    EndpointError,
    EngineError,
    OutsideEndpoint,
    Sandbox,
    SyncSandbox,
)
from dash_sandboxes._model.linux import image_architecture
from tests import support
from tests.contract.matrix.endpoint import Endpoint
from tests.contract.stores import store  # noqa: F401

BOTH_ARCHITECTURES = f"(?s)loong64.*{image_architecture(platform.machine())}"


@pytest.mark.parametrize("name", ["foreign", "mislabelled"])
def test_an_image_for_another_architecture_does_not_start(bare, name):
    with pytest.raises(EngineError, match=BOTH_ARCHITECTURES):
        SyncSandbox(bare(name)).start()


@pytest.mark.slow
@pytest.mark.parametrize("init", [False, True])
def test_nor_does_a_service_on_it(compose, init):
    with pytest.raises(EngineError, match=BOTH_ARCHITECTURES):
        SyncSandbox(compose("foreign", command="tail -f /dev/null", init=init)).start()


@pytest.mark.slow
def test_with_no_shell_its_first_command_shows_it(bare):
    with (
        pytest.raises(EngineError, match=BOTH_ARCHITECTURES),
        SyncSandbox(bare("foreign-without-shell")) as box,
    ):
        box.exec(["/program"])


def in_a_new_process(config, script, **options):
    """This process would go on using the store that it first met."""
    setup = (
        "import sys, pytest, dash_sandboxes as d\n"
        f"config = d.{type(config).__name__}.model_validate_json({config.model_dump_json()!r})\n"
    )
    return subprocess.Popen(
        [sys.executable, "-c", setup + script], text=True, cwd=support.ROOT, **options
    )


NEIGHBOURS = """
from tests.contract import stores
with d.SyncSandbox(config) as hog, d.SyncSandbox(config) as innocent, d.SyncSandbox(config) as slow:
    stores.require_small_disk(hog.exec(stores.SHOW_DISK).stdout)
    innocent.write_file("before", "kept")
    waiting = slow.spawn("read go; echo lost >file; echo tried; read go")
    assert "No space left" in hog.exec(f"{stores.FILL} >/hog").stderr
    for call in (lambda: innocent.write_file("new", "abc"), lambda: innocent.exec("echo abc >new")):
        with pytest.raises(d.EngineError, match="is full"):
            call()
    assert innocent.read_file("before") == "kept"
    with pytest.raises(OSError, match="No space left"):
        hog.write_file("new", "abc")
    waiting.write("\\n")
    waiting.stdout.readline()

    assert hog.exec("rm /hog").success
    waiting.write("\\n")
    with pytest.raises(d.EngineError, match="is full"):
        waiting.wait()
    assert innocent.exec("echo abc >new && cat new").stdout == "abc\\n"
"""


def test_a_store_that_one_sample_fills_voids_all_but_that_one(engine, archive, store):  # noqa: F811
    assert shutil.disk_usage(store).total < 256 << 20
    config = engine.config_type(image=engine.offer_image(archive("plain")), **engine.fields)
    assert in_a_new_process(config, NEIGHBOURS).wait() == 0


DELETED_IMAGE = """
with d.SyncSandbox(config) as box:
    assert box.exec("true").success
    print(flush=True)
    input()
    for call in (lambda: box.exec(["ls"]), lambda: box.read_file("/etc/passwd")):
        with pytest.raises(d.EngineError, match="deleted or changed on the host"):
            call()
"""


def test_an_image_that_is_deleted_under_a_sandbox(engine, archive, store):  # noqa: F811
    config = engine.config_type(image=engine.offer_image(archive("doomed")), **engine.fields)
    cache = Path(tempfile.mkdtemp())
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    env = os.environ | {"XDG_CACHE_HOME": str(cache)}
    with in_a_new_process(config, DELETED_IMAGE, env=env, **pipes) as child:
        child.stdout.readline()
        (shell,) = [*store.glob("podman/overlay/*/diff/bin/sh"), *cache.glob("**/rootfs/bin/sh")]
        # All but the home of the image's other user, which is not ours to delete.
        shell.parents[1].chmod(0o755)
        support.run("rm", "-rf", shell.parents[1], check=False)
        child.communicate("\n")
    assert child.returncode == 0


PAUSED = """
import asyncio
async def main():
    async with d.Sandbox(config) as waits, d.Sandbox(config) as dawdles:
        asyncio.get_running_loop().call_later(0.2, lambda: print(flush=True))
        printed, slept = await asyncio.gather(
            waits.exec("sleep 1; seq 300000", timeout=6),
            dawdles.exec("sleep 5.5", timeout=2),
            return_exceptions=True,
        )
    assert printed.stdout.endswith("\\n300000\\n")
    assert isinstance(slept, d.CommandTimeoutError), slept
asyncio.run(main())
"""


def test_a_pause_of_the_eval_counts_only_for_a_command_that_did_not_wait_for_it(bare):
    with in_a_new_process(bare(), PAUSED, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGSTOP)
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(8)
        child.send_signal(signal.SIGCONT)
    assert child.returncode == 0


async def test_an_outage_reaches_each_command_that_was_running(bare):
    endpoint = Endpoint()
    async with Sandbox(bare(endpoints=[OutsideEndpoint(endpoint.url, "URL")])) as box:
        outcomes = await asyncio.gather(
            box.exec("until [ -e unrelated ]; do sleep .05; done; wget -qO- $URL; >done; sleep 1"),
            box.exec(">unrelated; until [ -e done ]; do sleep .05; done"),
            return_exceptions=True,
        )
        assert [type(each) for each in outcomes] == [EndpointError] * 2
        assert (await box.exec("true")).success
