"""An engine whose containers are lines in a list, for testing the order in which things happen."""

import asyncio
import collections

from dash_sandboxes import ExecResult, NotRunningError, PodmanConfig, SandboxLostError
from dash_sandboxes._core.deployed import DeployedSandbox
from dash_sandboxes._loading.resolve import Resolved
from dash_sandboxes._model.engine import ContainerState, Identity
from dash_sandboxes._model.evidence import Inside, Machine
from dash_sandboxes._model.images import Image
from dash_sandboxes._model.plan import ContainerSpec, Plan, specify
from dash_sandboxes._model.project import Project, Service


def service(name="default", **keys):
    return Service(name=name, image="image", **{"idle": "command" not in keys} | keys)


def sandbox(name="box", *services, keep=False, **keys):
    project = Project(services={each.name: each for each in services or [service(**keys)]})
    return DeployedSandbox(Resolved(PodmanConfig(), project), Identity(name=name, keep=keep))


async def settle():
    """Let all that can run do so."""
    for _ in range(100):
        await asyncio.sleep(0)


class FakeEngine:
    """Each step is added to `steps`, then waits if it is held, then raises if it is to fail."""

    def __init__(self):
        self.steps = []
        self.failures = {}
        self.exit_codes = {}
        self.containers = {}
        self._held = collections.defaultdict(asyncio.Event)

    def hold(self, step):
        self._held[step].clear()

    def let_go(self, step):
        self._held.pop(step).set()

    def did(self, verb):
        return [step.split()[1] for step in self.steps if step.split()[0] == verb]

    async def step(self, step):
        self.steps.append(step)
        if step in self._held:
            await self._held[step].wait()
        if step in self.failures:
            raise self.failures[step]

    async def prepare(self, project, claim):
        return Plan(project, specify(project, dict.fromkeys(project.services, Image())))

    async def deploy(self, plan, identity, progress):
        await self.step(f"deploy {identity.name}")
        return FakeDeployment(self, plan, identity.name)


class FakeDeployment:
    gateway = None

    def __init__(self, engine, plan, name):
        self._engine, self._plan, self._name = engine, plan, name

    async def start(self, service):
        await self._engine.step(f"start {service}")
        container = FakeContainer(self._engine, self._plan.containers[service])
        self._engine.containers[self._name] = container
        return container

    async def remove(self):
        await self._engine.step(f"remove {self._name}")
        self._engine.steps.append(f"removed {self._name}")

    async def keep(self):
        await self._engine.step(f"keep {self._name}")


class Unremarkable:
    """The part of a container that gives evidence, when there is none."""

    spec = ContainerSpec(service(), Image())
    machine = Machine("amd64")
    observer = None

    async def raise_if_host_failed(self, *, signalled=False):
        pass

    async def look_inside(self):
        return Inside()


class FakeContainer(Unremarkable):
    def __init__(self, engine, spec):
        self.engine, self.spec, self.name = engine, spec, spec.service.name
        self.has_died = False

    async def state(self):
        code = self.engine.exit_codes.get(self.name)
        description = "running" if code is None else f"exited with code {code}"
        return ContainerState(running=code is None, description=description, exit_code=code)

    async def wait(self):
        await self.engine.step(f"wait {self.name}")
        return self.engine.exit_codes[self.name]

    async def logs(self):
        return f"the log of {self.name}"


class FakeSession:
    """Stands for the channel. A command is a step, and its first word is its exit code."""

    working_dir = "/"

    def __init__(self, container, judge, *, tunnels):
        self._container = container
        self.is_closed = False

    async def ready(self):
        if self.is_closed:
            raise NotRunningError("closed")
        if self._container.has_died or self._container.name in self._container.engine.exit_codes:
            raise SandboxLostError("lost")

    async def stat(self, path, *, user):
        await self.ready()

    async def exec(self, command):
        await self.ready()
        if command.argv[0] == "/bin/sh":  # to see whether the image can run
            return ExecResult(0, b"", b"")
        await self._container.engine.step(f"check {self._container.name}")
        return ExecResult(int(command.argv[0]), b"", " ".join(command.argv[1:]).encode())

    async def close(self):
        self.is_closed = True
