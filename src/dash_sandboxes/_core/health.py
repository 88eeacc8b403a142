"""Runs a service's health check ourselves: Podman's own need systemd."""

import asyncio
import dataclasses
import math
import time

from .._errors import CommandTimeoutError
from .._model.project import Healthcheck
from .._model.session import Command, Session

_DOCKER_DEFAULTS = Healthcheck(interval=30.0, timeout=30.0, retries=3, start_interval=5.0)
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.0
_OUTPUT_LIMIT = 2000


@dataclasses.dataclass(frozen=True)
class Probe:
    argv: tuple[str, ...]
    interval: float
    timeout: float
    retries: int
    start_period: float
    start_interval: float


def probe_of(service: Healthcheck | None, image: Healthcheck | None) -> Probe | None:
    """The check that Docker would run, if any. As there, zero means "not set"."""
    layers = [layer for layer in (service, image, _DOCKER_DEFAULTS) if layer]

    def number(field: str) -> float:
        return next(filter(None, (getattr(layer, field) for layer in layers)), 0.0)

    test = next(filter(None, (layer.test for layer in layers)), ("NONE",))
    if test[0] == "NONE" or len(test) < 2:
        return None
    return Probe(
        argv=("/bin/sh", "-c", *test[1:]) if test[0] == "CMD-SHELL" else test[1:],
        interval=number("interval"),
        timeout=number("timeout"),
        retries=int(number("retries")),
        start_period=number("start_period"),
        start_interval=number("start_interval"),
    )


def first_counted_after(probe: Probe) -> float:
    """A service gets the longer wait: of a Docker that knows `start_interval`, or of an older."""
    early_checks = math.ceil(probe.start_period / probe.start_interval)
    return max(early_checks * probe.start_interval, probe.start_period + probe.interval)


class Watch:
    """One service's progress toward health. It outlasts restarts of the service."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._failures = 0
        self._counts_from = time.monotonic() + first_counted_after(probe)

    async def until_settled(self, session: Session) -> str | None:
        """None once the check passes, or why it failed once Docker would call it unhealthy.

        We probe far more often than `interval`, so that no sample waits for a ready service. Only
        the probes that Docker would have run count as failures, so it has as long as it has there.
        """
        pause = _FIRST_PAUSE
        while True:
            counts = time.monotonic() >= self._counts_from
            failure = await self._run(session)
            if failure is None:
                return None
            if counts:
                self._failures += 1
                self._counts_from = time.monotonic() + self._probe.interval
            if self._failures >= self._probe.retries:
                return failure
            await asyncio.sleep(min(pause, self._counts_from - time.monotonic()))
            pause = min(pause * 1.3, _LONGEST_PAUSE)

    async def _run(self, session: Session) -> str | None:
        probe = self._probe
        command = Command(
            probe.argv, session.working_dir, timeout=probe.timeout, output_limit=_OUTPUT_LIMIT
        )
        try:
            done = await session.exec(command)
        except CommandTimeoutError:
            return f"its check did not finish in {probe.timeout:g} s"
        except OSError as error:
            return f"its check could not run: {error}"
        if done.returncode == 0:
            return None
        output = (done.stdout + done.stderr).strip()
        return f"its check exited with code {done.returncode}" + (f": {output}" if output else "")
