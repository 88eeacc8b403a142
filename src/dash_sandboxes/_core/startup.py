"""Starts a project's services in order, and decides when each is ready. It knows no engine."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Awaitable, Callable
from typing import get_args

from .._channel.session import GuestSession
from .._errors import ConfigError, EngineError, SandboxLostError, StartupError, UnknownUserError
from .._model.engine import Container, ContainerState
from .._model.project import Condition, Project, Service
from .._runtime.logs import is_strict, logger
from .._runtime.redact import printable_lines, redact
from .._runtime.tasks import Tasks, finish_all
from . import health, runnable
from .blame import Blame, last_output
from .sandbox import StartedService

_TIMEOUT_VARIABLE = "DASH_SANDBOXES_START_TIMEOUT"
_DEFAULT_TIMEOUT = 600.0
# Docker Compose first looks at a service this long after its start. One that is to crash or to
# finish at once has done so by then, and must not be taken for a running one here either.
_SETTLE = 0.5
# How long a service with a `restart` policy may take to come back.
_RESTART_WAIT = 10.0
_MORE_TIME = f"Set {_TIMEOUT_VARIABLE} to allow more seconds."

Launch = Callable[[str], Awaitable[Container]]
Connect = Callable[[Container], tuple[GuestSession, Blame]]


async def start_services(
    project: Project, launch: Launch, connect: Connect
) -> dict[str, StartedService]:
    """The services that are running, the default first. Jobs that exited 0 are left out.

    On failure the caller closes the sessions that it handed out, and removes the deployment.
    """
    startup = _Startup(project, launch, connect)
    names = sorted(project.services, key=lambda name: name != project.default)
    async with Tasks() as tasks:
        await asyncio.gather(*(tasks.start(startup.bring_up(project.services[n])) for n in names))
    return await startup.survivors(names)


def _start_timeout() -> float:
    text = os.environ.get(_TIMEOUT_VARIABLE) or str(_DEFAULT_TIMEOUT)
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ConfigError(f"{_TIMEOUT_VARIABLE} must be a number of seconds, not {text!r}.")


class _Startup:
    def __init__(self, project: Project, launch: Launch, connect: Connect) -> None:
        self._project, self._launch, self._connect = project, launch, connect
        self._timeout = _start_timeout()
        # Each is set when that condition of that service is decided.
        self._reached = {
            name: {condition: asyncio.Event() for condition in get_args(Condition)}
            for name in project.services
        }
        self._last_seen: dict[str, float] = {}
        self._running: dict[str, StartedService] = {}

    async def bring_up(self, service: Service) -> None:
        """Raises if the sample cannot go on, so a condition that fails is never signalled."""
        for name, dependency in service.depends_on.items():
            if name in self._reached:
                await self._reached[name][dependency.condition].wait()
        container = await self._start(service)
        self._reached[service.name]["service_started"].set()
        if self._waiting_for(service, "service_completed_successfully", required=False):
            await self._run_job(service, container)
        else:
            await self._run_server(service, container)
        self._last_seen[service.name] = time.monotonic()
        for event in self._reached[service.name].values():
            event.set()

    def _waiting_for(self, service: Service, condition: Condition, *, required: bool) -> str | None:
        """The name of a service that waits for this condition."""
        for other in self._project.services.values():
            wanted = other.depends_on.get(service.name)
            if wanted and wanted.condition == condition and (wanted.required or not required):
                return other.name
        return None

    async def _start(self, service: Service) -> Container:
        try:
            async with asyncio.timeout(self._timeout):
                return await self._launch(service.name)
        except TimeoutError:
            raise StartupError(
                f"Service {service.name!r} did not start in {self._timeout:g} s.",
                service=service.name,
                remedy=_MORE_TIME,
            ) from None

    async def _run_job(self, service: Service, container: Container) -> None:
        logger.info("Waiting for service %r to finish", service.name)
        try:
            async with asyncio.timeout(self._timeout):
                while await container.wait() != 0:
                    state = await _lasting_state(container)
                    if state.exit_code == 0:
                        break
                    if not state.running:
                        raise await _failure(service, container, _describe(state))
        except TimeoutError:
            problem = f"did not finish in {self._timeout:g} s"
            raise await _failure(service, container, problem, _MORE_TIME) from None
        await self._accept_exit(service, container, _FINISHED)

    async def _run_server(self, service: Service, container: Container) -> None:
        probe = health.probe_of(service.healthcheck, container.spec.image.healthcheck)
        waiting = self._waiting_for(service, "service_healthy", required=True)
        if waiting and probe is None:
            raise StartupError(
                f"Service {waiting!r} waits for {service.name!r} to be healthy, but that has no "
                "health check.",
                service=service.name,
                remedy="Give it a `healthcheck`, or use `condition: service_started`.",
            )
        watch = probe and health.Watch(probe)
        if watch:
            logger.info("Waiting for service %r to be healthy", service.name)
        elif not container.spec.runs_nothing:
            await asyncio.sleep(_SETTLE)
            if await self._has_finished(service, container):
                return None

        session, blame = self._connect(container)
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                await session.ready()
                obstacle = await runnable.obstacle(container, session)
                unhealthy = await watch.until_settled(session) if watch and not obstacle else None
                break
            except UnknownUserError as error:
                raise await _failure(service, container, f"cannot start. {error}") from error
            except (SandboxLostError, EngineError) as error:
                state = await _lasting_state(container)
                if not state.running:
                    await self._accept_exit(service, container, state)
                    return await session.close()
                if service.restart == "no" or time.monotonic() > deadline:
                    problem = f"is {_describe(state)}, but cannot be reached. {error}"
                    raise await _failure(service, container, problem) from error
                await asyncio.sleep(0.2)
        if obstacle:
            problem = f"Service {service.name!r} cannot start: {printable_lines(obstacle.problem)}."
            raise StartupError(problem, service=service.name, remedy=obstacle.remedy)
        may_have_ended = container.spec.runs_nothing and not await _is_seen_waiting(container)
        if may_have_ended and await self._has_finished(service, container):
            return await session.close()
        if unhealthy:
            await self._accept_unhealthy(service, container, unhealthy, waiting)
        self._running[service.name] = StartedService(session, container, blame)

    async def _accept_unhealthy(
        self, service: Service, container: Container, reason: str, waiting: str | None
    ) -> None:
        problem = f"is running but unhealthy: {printable_lines(redact(reason))}"
        if waiting:
            raise await _failure(service, container, problem, f"Service {waiting!r} waits for it.")
        if is_strict():
            remedy = "Unset DASH_SANDBOXES_STRICT to run the sample anyway, as Docker would."
            raise await _failure(service, container, problem, remedy)
        logger.warning("Service %r %s. The sample goes on, as under Docker.", service.name, problem)

    async def _accept_exit(
        self, service: Service, container: Container, state: ContainerState
    ) -> None:
        """A service that has stopped must be a job that succeeded."""
        if state.exit_code != 0:
            raise await _failure(service, container, _describe(state))
        if service.name == self._project.default:
            remedy = "The default service must keep running: use `command: tail -f /dev/null`."
            raise await _failure(service, container, _describe(state), remedy)
        if waiting := self._waiting_for(service, "service_healthy", required=True):
            remedy = f"Service {waiting!r} waits for it to be healthy."
            raise await _failure(service, container, _describe(state), remedy)

    async def _has_finished(self, service: Service, container: Container) -> bool:
        """False while it runs. Raises if it has stopped and may not."""
        state = await _lasting_state(container)
        if not state.running:
            await self._accept_exit(service, container, state)
        return not state.running

    async def survivors(self, names: list[str]) -> dict[str, StartedService]:
        """Look again at those that may have stopped while others were starting."""

        async def recheck(service: Service, container: Container | None) -> None:
            is_stale = time.monotonic() - self._last_seen[service.name] > _SETTLE
            if not (is_stale and container) or container.spec.runs_nothing:
                return
            if await self._has_finished(service, container):
                await self._running.pop(service.name).session.close()

        services = self._project.services
        await finish_all(*[recheck(services[n], s.container) for n, s in self._running.items()])
        return {name: self._running[name] for name in names if name in self._running}


_FINISHED = ContainerState(running=False, description="exited with code 0", exit_code=0)


async def _lasting_state(container: Container) -> ContainerState:
    """Its state, once a restart that its policy promises has had time to happen."""
    deadline = time.monotonic() + _RESTART_WAIT
    while True:
        state = await container.state()
        may_restart = container.spec.restarts_after(state.exit_code, restarts_so_far=0)
        if state.running or not may_restart or time.monotonic() > deadline:
            return state
        await asyncio.sleep(0.1)


async def _is_seen_waiting(container: Container) -> bool:
    """A guest can answer before `sleep infinity` has failed, as it does in some images."""
    deadline = time.monotonic() + _SETTLE
    while argv := container.spec.argv:
        seen = await container.look_inside()
        if argv[0].rpartition("/")[2] in seen.sleeping_programs:
            break
        if not seen.pids or time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.002)
    return True


def _describe(state: ContainerState) -> str:
    return state.description + (f", {state.exhausted}" if state.exhausted else "")


async def _failure(
    service: Service, container: Container, problem: str, remedy: str | None = None
) -> StartupError:
    logs = await last_output(container)
    if runnable.WRONG_FORMAT.search(logs) and runnable.is_foreign(container):
        why, remedy = runnable.mismatch(container)
        problem = f"{problem.rstrip('.')}: {why}"
    ending = f"Its last output:\n{logs}" if logs else "It printed nothing."
    return StartupError(
        printable_lines(f"Service {service.name!r} {problem.rstrip('.')}. {ending}"),
        service=service.name,
        remedy=remedy,
    )
