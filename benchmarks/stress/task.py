"""An eval whose samples are disturbed at random, and whose commands sign a journal."""

import json
import os
import random
import re
import signal
import tempfile
from pathlib import Path

import anyio
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import sandbox, time_limit

from dash_sandboxes import EngineError
from tests import support

CALLS = 10
FATES = {"undisturbed": 80, "call cancelled": 10, "container killed": 5, "out of time": 5}


def compose_file(folder, *, networked):
    service = {"image": support.BUSYBOX, "command": "sleep 100000", "init": True}
    document = {"services": {"default": service}}
    if networked:
        service["volumes"] = ["data:/data"]
        document |= {"networks": {"default": {"internal": True}}, "volumes": {"data": {}}}
    else:
        service["network_mode"] = "none"
    path = folder / f"{'networked' if networked else 'offline'}-compose.yaml"
    path.write_text(json.dumps(document))
    return str(path)


async def sign(token, then="true"):
    script = f'echo "$0" >>/journal; {then}; echo "$0"'
    return (await sandbox().exec(["sh", "-c", script, token])).stdout == f"{token}\n"


async def work(name):
    """Whether every answer was right."""
    data = os.urandom(100_000)
    await sandbox().write_file("/tmp/file", data)
    answers = [await sign(f"{name}/{number}") for number in range(CALLS)]
    return all(answers) and await sandbox().read_file("/tmp/file", text=False) == data


async def oci_folder():
    """None under another provider."""
    found = re.search(r"oci\.entering (\S+)", (await sandbox().connection()).command)
    return found and Path(found[1])


async def kill_container(delay):
    await anyio.sleep(delay)
    if folder := await oci_folder():
        return os.kill(int((folder / "pid").read_text()), signal.SIGKILL)
    await anyio.to_thread.run_sync(support.podman, "kill", (await sandbox().connection()).container)


async def read_journal():
    try:
        return await sandbox().read_file("/journal")
    except EngineError:
        if folder := await oci_folder():
            return (folder / "upper" / "journal").read_text()
        name = (await sandbox().connection()).container
        with tempfile.TemporaryDirectory() as folder:
            await anyio.to_thread.run_sync(support.podman, "cp", f"{name}:/journal", folder)
            return Path(folder, "journal").read_text()


async def meet_fate(name, fate, delay):
    """Whether the outcome was right. A sample that is out of time leaves by Inspect's exception."""
    if fate == "call cancelled":
        with anyio.move_on_after(delay):
            await sign(f"{name}/cancelled", "sleep 600")
    if fate == "out of time":
        with time_limit(delay):
            await sign(f"{name}/late", "sleep 600")
    if fate != "container killed":
        return await work(name)
    async with anyio.create_task_group() as group:
        group.start_soon(kill_container, delay)
        try:
            await work(name)
            await sign(f"{name}/doomed", "sleep 600")
        except EngineError:
            return True
    return False


@solver
def disturbed():
    async def solve(state, generate):
        facts = state.metadata
        await sandbox().write_file("/journal", "")
        try:
            facts["right"] = await meet_fate(state.sample_id, facts["fate"], facts["delay"])
        finally:
            facts["journal"] = (await read_journal()).split()
        return state

    return solve


@task
def churn(folder, samples, seed=1, prefix="s", provider="podman"):
    folder = Path(folder)
    configs = [compose_file(folder, networked=networked) for networked in (False, True)]
    dice = random.Random(seed)
    fates = dice.choices(list(FATES), list(FATES.values()), k=samples)
    dataset = [
        Sample(
            id=f"{prefix}{number}",
            input="work",
            sandbox=(provider, configs[number % 20 == 0]),
            metadata={"fate": fate, "delay": 0.001 + dice.random() ** 3 / 2},
        )
        for number, fate in enumerate(fates)
    ]
    return Task(dataset=dataset, solver=disturbed(), fail_on_error=False)


def is_right(sample):
    if sample.metadata["fate"] == "out of time":
        return sample.error is None and sample.limit is not None and "journal" in sample.metadata
    return sample.error is None and sample.metadata.get("right") is True
