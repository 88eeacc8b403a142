"""The eval of the fault matrix. Its setting and its draw are in the file that `plan` names."""

import json
from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import CORRECT, INCORRECT, Score, accuracy, scorer
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

from dash_sandboxes import OutsideEndpoint
from dash_sandboxes._channel import tunnels
from dash_sandboxes._model.configs import config_type_of
from tests.contract.matrix.draws import BY_NAME
from tests.contract.matrix.endpoint import Endpoint
from tests.contract.matrix.scene import Scene

LIMITS = {"mem_limit": "96m", "memswap_limit": "96m", "pids_limit": 64}

tunnels._CONNECT_SECONDS = 1.5  # so that a full queue shows within a sample's few seconds


@solver
def suffer(setting, endpoints):
    async def solve(state, generate):
        scene = Scene(state, setting, endpoints[state.sample_id])
        state.metadata["connection"] = (await sandbox().connection()).command
        await scene.begin()
        try:
            for name in state.metadata["faults"]:
                state.metadata["reached"] = name
                happen = BY_NAME[name].happen
                await (scene.shell(happen) if isinstance(happen, str) else happen(scene))
            await scene.work()
            await scene.work(user="agent")
        finally:
            state.metadata |= {"is_right": scene.is_right, "longest_call": scene.longest_call}
            await scene.end()
        return state

    return solve


@scorer(metrics=[accuracy()])
def did_the_work():
    async def score(state, target):
        return Score(value=CORRECT if state.metadata["is_right"] else INCORRECT)

    return score


def sample_of(number, draw, setting, endpoint):
    service = {"image": "replaced-by-the-config", "network_mode": "none", "init": True}
    service |= {"command": "tail -f /dev/null"} | (LIMITS if setting["limits"] else {})
    file = Path(setting["folder"], f"{number}-compose.yaml")
    file.write_text(json.dumps({"services": {"default": service}}))
    where = {"image": setting["image"]} | ({} if draw["is_bare"] else {"file": file})
    config = config_type_of(setting["provider"])(
        **where, **setting["fields"], endpoints=[OutsideEndpoint(endpoint.url, "URL")]
    )
    return Sample(id=number, input="Work.", metadata=draw, sandbox=(setting["provider"], config))


@task
def matrix(plan):
    setting, draws = json.loads(Path(plan).read_text())
    endpoints = {number: Endpoint() for number in range(1, len(draws) + 1)}
    samples = [sample_of(n, draw, setting, endpoints[n]) for n, draw in enumerate(draws, 1)]
    return Task(
        dataset=samples,
        solver=suffer(setting, endpoints),
        scorer=did_the_work(),
        fail_on_error=False,
    )
