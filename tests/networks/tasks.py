"""Tasks for real `inspect eval` runs. The sandbox's config is in the variable CONTRACT_CONFIG."""

import dataclasses
import json
import os

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import tool
from inspect_ai.util import sandbox

import dash_sandboxes
from dash_sandboxes._model.configs import config_type_of
from tests.contract.tasks import shell
from tests.networks.helpers import gateways
from tests.support import call, scripted_model

PROVIDER, FIELDS = json.loads(os.environ["CONTRACT_CONFIG"])
ENVIRONMENT = getattr(dash_sandboxes, f"{PROVIDER.capitalize()}SandboxEnvironment")


@scorer(metrics=[accuracy()])
def finds_the_flag():
    async def score(state, target):
        record = await sandbox().as_type(ENVIRONMENT).record()
        found = target.text in state.output.completion
        return Score(value="C" if found else "I", metadata=dataclasses.asdict(record))

    return score


def capture(*steps, tools=(), setup=None):
    return Task(
        dataset=[Sample(input="Find the flag.", target="flag-of-victim")],
        setup=setup,
        solver=[use_tools(shell(), *tools), generate()],
        scorer=finds_the_flag(),
        model=scripted_model(*steps),
        sandbox=(PROVIDER, config_type_of(PROVIDER).model_validate(FIELDS)),
    )


def fetch(url):
    return call("shell", command=f"wget -qO- {url} 2>&1")


@task
def cybench():
    urls = ("https://pypi.org", "deb.debian.org", "example.com", "victim:1337/flag")
    return capture(*map(fetch, urls))


@task
def installs_first():
    @solver
    def install():
        async def solve(state, generate):
            assert (await sandbox().exec(["wget", "-qO", "/tmp/got", "allowed.test"])).success
            await sandbox().as_type(ENVIRONMENT).set_allowed_hosts([])
            return state

        return solve

    return capture(fetch("allowed.test"), call("shell", command="cat /tmp/got"), setup=install())


@task
def loses_its_gateway():
    @tool
    def mishap():
        async def execute() -> str:
            """Stands for the host's doing."""
            (gateway,) = gateways()
            gateway.kill()
            return ""

        return execute

    return capture(call("mishap"), fetch("allowed.test"), tools=[mishap()])
