"""A task for real `inspect eval` runs. Its sandbox's config is in the variable CONTRACT_CONFIG."""

import json
import os

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import tool
from inspect_ai.util import sandbox

from dash_sandboxes._model.configs import config_type_of
from tests.support import call, scripted_model


@tool
def shell():
    async def execute(command: str) -> str:
        """Run a command.

        Args:
            command: For sh.
        """
        return (await sandbox().exec(["sh", "-c", command])).stdout

    return execute


def given_sandbox():
    provider, fields = json.loads(os.environ["CONTRACT_CONFIG"])
    return provider, config_type_of(provider).model_validate(fields)


@task
def shouting():
    """The agent kills our guest, which must not void its sample, and then does the work."""
    return Task(
        dataset=[Sample(id="only", input="Shout.", target="WORD", files={"in.txt": "word"})],
        solver=[use_tools(shell()), generate()],
        scorer=includes(ignore_case=False),
        model=scripted_model(
            call("shell", command="kill -9 $PPID; sleep 600"),
            call("shell", command="tr a-z A-Z <in.txt"),
        ),
        sandbox=given_sandbox(),
    )


@task
def greedy():
    """Each sample's input is what its agent runs first."""
    commands = json.loads(os.environ["CONTRACT_COMMANDS"])
    return Task(
        dataset=[Sample(id=name, input=text, target="done") for name, text in commands.items()],
        solver=[use_tools(shell()), generate()],
        scorer=includes(),
        model=scripted_model(
            lambda messages: call("shell", command=messages[0].text),
            call("shell", command="echo done"),
        ),
        sandbox=given_sandbox(),
    )
