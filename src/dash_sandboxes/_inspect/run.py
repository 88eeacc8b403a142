"""The sandboxes of one Inspect run, from `task_init` to `task_cleanup`."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from inspect_ai.util import ComposeConfig

from .._core.limit import Slots
from .._core.sandbox import RunningProject, host_faults, prepare, unique_name
from .._engines import BuildMode, Identity, open_engine
from .._errors import SandboxError, SandboxLostError
from .._loading.file_names import config_in
from .._loading.resolve import Resolved, Source, as_config, needs_metadata, resolve
from .._model.configs import ContainerConfig
from .._runtime.logs import logger
from .._runtime.loop import background, call, uninterrupted
from . import display, overlap
from .failures import as_prerequisite
from .private_names import (
    ActiveSample,
    effective_cpu_count,
    keeps_sandboxes,
    sample_active,
    sandbox_lifecycle_state,
    sandbox_prebuilt,
)


@dataclass(eq=False)
class Sample:
    run: Run
    project: RunningProject

    async def end(self) -> None:
        await call(uninterrupted(self.run.release(self)))


# Of every run in this process, since together they load one engine.
_removals: set[asyncio.Task[None]] = set()
os.register_at_fork(after_in_child=_removals.clear)


class Run:
    def __init__(self) -> None:
        self._limit = 2 * effective_cpu_count()
        self._slots: dict[str, Slots] = {}
        self._live: dict[Sample, None] = {}
        # The latest config whose sandbox proved safe to start before its sample's turn.
        self._inert: Resolved | None = None

    @classmethod
    def current(cls) -> Run:
        """Outside evals a run is a context's, so that one caller never ends another's sandboxes."""
        if state := sandbox_lifecycle_state():
            return state.get(cls)
        if (run := _outside_evals.get()) is None:
            _outside_evals.set(run := cls())
        return run

    def limit_sandboxes(self, provider: str) -> None:
        if sandbox_lifecycle_state():
            self._slots.setdefault(provider, Slots(self._limit))

    async def prepare(self, config_type: type[ContainerConfig], config: object) -> None:
        """Find what can be found wrong before any sample, and get the images."""
        with as_prerequisite():
            source = _source(config, config_type)
            if needs_metadata(source, config_type):
                await call(open_engine(as_config(source, config_type)))
                return
            resolved = resolve(source, config_type)
            engine = await call(open_engine(resolved.config))
            await call(prepare(engine, resolved, _build_mode(), display.print_progress))

    async def start_sample(
        self,
        config_type: type[ContainerConfig],
        task_name: str,
        config: object,
        metadata: Mapping[str, object],
    ) -> Sample:
        resolved = resolve(_source(config, config_type), config_type, metadata)
        active = sample_active()
        identity = Identity(
            name=unique_name(resolved.project.name_prefix or f"inspect-{task_name[:12]}"),
            task=task_name,
            sample=str(metadata.get("__sample_id__", "")),
            epoch=str(active.epoch) if active else "",
            keep=keeps_sandboxes(),
        )
        starting = self._start(resolved, identity, _build_mode(), active)
        return await call(starting, lambda sample: background(self.release(sample)))

    async def _start(
        self, resolved: Resolved, identity: Identity, build: BuildMode, active: ActiveSample | None
    ) -> Sample:
        ahead: asyncio.Task[RunningProject] | None = None

        async def launch() -> RunningProject:
            with host_faults():
                engine = await open_engine(resolved.config)
            return await RunningProject.start(
                engine, resolved, identity, build=build, progress=display.log_progress
            )

        def make_ahead() -> None:
            nonlocal ahead
            if not ahead and not identity.keep and resolved == self._inert:
                ahead = background(launch())

        slots = self._slots.get(resolved.config.provider)
        try:
            if slots and active:
                await slots.take(identity, lambda: active.completed is not None, make_ahead)
            project = (await _still_sound(ahead) if ahead else None) or await launch()
        except BaseException:
            if slots:
                slots.give_back(identity)
            if ahead:
                await uninterrupted(_discard(ahead))
            raise
        if overlap.is_inert(project):
            self._inert = resolved
        sample = Sample(self, project)
        self._live[sample] = None
        return sample

    async def release(self, sample: Sample) -> None:
        """Remove a sample's sandbox: where the next cannot tell, without making the sample wait."""
        project = sample.project
        if sample in self._live and not project.identity.keep:
            del self._live[sample]
            await project.close_sessions()
            removal = background(_remove(project))
            _removals.add(removal)
            removal.add_done_callback(_removals.discard)
            if len(_removals) > self._limit or not overlap.is_self_contained(
                project.resolved.project
            ):
                await removal
        if slots := self._slots.get(project.resolved.config.provider):
            slots.give_back(project.identity)

    async def finish(self, provider: str, *, cleanup: bool) -> None:
        kept = await call(uninterrupted(self._finish(provider, cleanup)))
        if kept:
            display.print_kept(provider, kept)

    async def _finish(self, provider: str, cleanup: bool) -> list[RunningProject]:
        samples = [each for each in self._live if each.project.resolved.config.provider == provider]
        for sample in samples:
            del self._live[sample]
        projects = [sample.project for sample in samples]
        ending = (_remove(each) if cleanup else each.keep() for each in projects)
        await asyncio.gather(*ending, *_removals)
        return [] if cleanup else projects


_outside_evals: ContextVar[Run | None] = ContextVar("dash_sandboxes_run", default=None)


async def clean_up(config_type: type[ContainerConfig], name: str | None) -> None:
    with as_prerequisite():
        engine = await call(open_engine(config_type()))
        display.print_removed(config_type.provider, await call(engine.cleanup(name)))


def _source(config: object, config_type: type[ContainerConfig]) -> Source:
    if isinstance(config, ComposeConfig):
        return config.model_dump(mode="json", by_alias=True, exclude_none=True)
    # With no config, Inspect's Docker provider looks in the current folder too.
    return as_config(config_in(Path.cwd()) if config is None else config, config_type)


def _build_mode() -> BuildMode:
    return "never" if sandbox_prebuilt() else "auto"


async def _remove(project: RunningProject) -> None:
    """The sample's score stands even if this fails."""
    try:
        await project.remove()
    except SandboxError as error:
        logger.warning("Could not remove %s: %s", project.identity.name, error)


async def _still_sound(ahead: asyncio.Task[RunningProject]) -> RunningProject | None:
    """A sandbox that died while it waited must not become the model's problem."""
    project = await ahead
    try:
        for started in project.services.values():
            await started.session.ready()
    except SandboxLostError:
        await project.remove()
        return None
    return project


async def _discard(ahead: asyncio.Task[RunningProject]) -> None:
    ahead.cancel()
    (project,) = await asyncio.gather(ahead, return_exceptions=True)
    if isinstance(project, RunningProject):
        await _remove(project)
