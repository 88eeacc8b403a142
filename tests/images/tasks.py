"""Samples that each have an image, and are right if its /mark is the one that they name."""

import json
import time
from pathlib import Path

import anyio
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import exact
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

from dash_sandboxes import SlurmConfig


@solver
def read_mark(command, seconds, done):
    async def solve(state, generate):
        state.metadata["started"] = time.time()
        await anyio.sleep(seconds)
        state.output.completion = (await sandbox().exec(["sh", "-c", command])).stdout.strip()
        if done:
            with Path(done).open("a") as file:
                print(state.sample_id, file=file)
        return state

    return solve


@task
def marks(
    file, provider="podman", compose=None, command="cat /mark", seconds=0.0, done=None, engine=None
):
    """`file` lists [mark, image] pairs. With `compose`, the image is in the sample's metadata."""

    def config_for(image):
        return SlurmConfig(image=image, engine=engine) if engine else image

    samples = [
        Sample(
            "x",
            id=number,
            target=mark,
            metadata={"image": image},
            sandbox=None if compose else (provider, config_for(image)),
        )
        for number, (mark, image) in enumerate(json.loads(Path(file).read_text()), 1)
    ]
    return Task(
        samples,
        solver=read_mark(command, seconds, done),
        scorer=exact(),
        sandbox=(provider, compose) if compose else None,
    )
