"""Tasks for real `inspect eval` runs on the cluster."""

import anyio
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash, text_editor
from inspect_ai.util import sandbox

from dash_sandboxes import SlurmConfig
from tests import support
from tests.clusters.helpers import archive_of
from tests.support import call, scripted_model

DEBIAN = archive_of(support.DEBIAN)


@solver
def all_at_once(count):
    """Records how to reach the sandbox, and waits until `count` samples have had one."""
    arrived = set()

    async def solve(state, generate):
        state.metadata["shell"] = (await sandbox().connection()).command
        arrived.add(state.sample_id)
        with anyio.fail_after(300):
            while len(arrived) < count:
                await anyio.sleep(0.1)
        return state

    return solve


def shouting(config, samples, *steps, tools=(), together=None):
    """Each sample must find its own file, and no other's."""
    return Task(
        dataset=[
            Sample(id=n, input="Shout.", target=f"[WORD{n}]", files={f"{n}.txt": f"word{n}"})
            for n in range(1, samples + 1)
        ],
        solver=[all_at_once(together or samples), use_tools(bash(timeout=300), *tools), generate()],
        scorer=includes(ignore_case=False),
        model=scripted_model(*steps, call("bash", command='echo "[$(cat *.txt | tr a-z A-Z)]"')),
        sandbox=config,
    )


@task
def plain(provider="apptainer", samples=2):
    return shouting((provider, DEBIAN), samples)


@task
def with_injected_tools():
    step = call("text_editor", command="view", path="/workspace/1.txt")
    return shouting(("apptainer", DEBIAN), 1, step, tools=[text_editor()])


@task
def too_big_for_one_node():
    return shouting(("slurm", SlurmConfig(image=DEBIAN, cpus=4)), 3)


@task
def with_hooks(folder):
    hooks = (f"--prolog={folder}/prolog", f"--epilog={folder}/epilog")
    return shouting(("slurm", SlurmConfig(image=DEBIAN, srun_args=hooks)), 4, together=2)


@task
def sleeping(provider="slurm", samples=1, cpus=None):
    config = SlurmConfig(image=DEBIAN, cpus=cpus) if provider == "slurm" else DEBIAN
    return Task(
        dataset=[Sample(input="Sleep.", target="done") for _ in range(samples)],
        solver=[use_tools(bash()), generate()],
        scorer=includes(),
        model=scripted_model(call("bash", command="sleep 4321"), "done"),
        sandbox=(provider, config),
    )
