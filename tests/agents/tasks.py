"""A task for each kind of agent. Each takes a provider and its config's fields, as `-T` gives."""

import os
from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.agent import agent, human_cli, react, sandbox_agent_bridge
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.tool import mcp_server_sandbox
from inspect_ai.util import (
    ArchiveSnapshots,
    CheckpointConfig,
    ResticSnapshots,
    SandboxSnapshotConfig,
    TurnInterval,
    sandbox,
    store,
)

from dash_sandboxes._model.configs import config_type_of
from tests.contract.tasks import shell
from tests.support import call, scripted_model

INSIDE = Path(__file__).with_name("inside")
SHOUT = "tr a-z A-Z <word.txt | tee shouted.txt"


def word_task(provider, fields, words, files=None, **options):
    """Each sample's word is in a file, where only something in its own sandbox can find it."""
    files = files or {}
    return Task(
        dataset=[
            Sample("Find the word.", id=word, target=word, files=files | {"word.txt": word})
            for word in words
        ],
        scorer=includes(),
        sandbox=(provider, config_type_of(provider)(**fields)),
        **options,
    )


@agent
def openai_agent():
    async def execute(state):
        async with sandbox_agent_bridge(state) as bridge:
            argv = ["python3", "openai_agent.py", state.messages[-1].text]
            done = await sandbox().exec(argv, timeout=180)
        assert done.success, done.stderr
        store().set("printed", done.stdout)
        return bridge.state

    return execute


@task
def bridged(provider, **fields):
    """Two samples at once, whose proxies listen on the same port."""
    model = scripted_model(call("shell", command=SHOUT))
    files = {"openai_agent.py": str(INSIDE / "openai_agent.py")}
    return word_task(provider, fields, ["apple", "pear"], files, solver=openai_agent(), model=model)


@task
def with_mcp_server(provider, **fields):
    server = mcp_server_sandbox(command="python3", args=["mcp_server.py"])
    model = scripted_model(
        call("remember", path="word.txt"), call("remember", path="missing.txt"), call("recall")
    )
    solver = react(tools=[server], submit=False)  # which, unlike generate(), keeps one connection
    files = {"mcp_server.py": str(INSIDE / "mcp_server.py")}
    return word_task(provider, fields, ["café"], files, solver=solver, model=model)


@task
def by_a_person(provider, user=None, **fields):
    return word_task(provider, fields, ["apple"], solver=human_cli(user=user))


STRATEGIES = {"archive": ArchiveSnapshots(), "restic": ResticSnapshots()}
MAKE_FILES = """cd; head -c 3000000 /dev/urandom >noise; ln -s noise link
install -m 640 -o agent -g agent noise owned; touch /tmp/not-saved"""
DESCRIBE_FILES = "(cd; sha256sum link owned; stat -c '%n %F %a %U:%G %Y' link noise owned)"


@task
def checkpointed(provider, strategy, **fields):
    """With ATTEMPT=killed it hangs just after a checkpoint. Each turn notes whose it was."""
    attempt = os.environ["ATTEMPT"]
    hang = "sleep 70010" if attempt == "killed" else "true"
    commands = [MAKE_FILES, DESCRIBE_FILES, f"{hang}; {DESCRIBE_FILES}"]
    model = scripted_model(
        *(call("shell", command=f"echo {attempt} >>~/turns; {each}") for each in commands),
        call("shell", command="cat ~/turns word.txt; test -e /tmp/not-saved && echo old sandbox"),
    )
    checkpoint = CheckpointConfig(
        trigger=TurnInterval(every=2),
        # Unless the home folder is named, Inspect gives all that it restores to the folder's owner.
        sandbox_paths={"default": SandboxSnapshotConfig(["/root"], STRATEGIES[strategy])},
        max_consecutive_failures=0,
    )
    solver = react(tools=[shell()], submit=False)
    return word_task(provider, fields, ["apple"], solver=solver, model=model, checkpoint=checkpoint)


@task
def coding_agent(provider, **fields):
    from inspect_swe import claude_code

    solver = claude_code(version="sandbox", env={"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"})
    model = scripted_model(call("Bash", command=SHOUT))
    return word_task(provider, fields, ["apple"], solver=solver, model=model)
