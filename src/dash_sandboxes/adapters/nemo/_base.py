"""What NeMo Evaluator's two protocols have in common."""

import contextlib
import ipaddress
from collections.abc import Sequence
from urllib.parse import urlsplit

from nemo_evaluator.sandbox import OutsideEndpoint as NemoEndpoint

from ..._errors import ConfigError, EndpointError, NotRunningError
from ..._loading.resolve import Resolved, resolve
from ..._model.configs import ContainerConfig, OutsideEndpoint, Variables
from .._box import HarnessBox


class BaseSandbox:
    """Each `start` after a `stop` makes a new container."""

    def __init__(self, config: ContainerConfig) -> None:
        self._config = config
        self._box: HarnessBox | None = None
        self._endpoints: tuple[OutsideEndpoint, ...] = ()

    @property
    def is_running(self) -> bool:
        return self._box is not None and self._box.sandbox.is_running

    def resolve_outside_endpoint(self, url: str) -> str:
        """The address, inside the sandbox, of a service that was given to `start`.

        Any other URL comes back as it is, if the sandbox's network can reach it.
        """
        sandbox = self._started().sandbox
        if self._config.network == "host":
            return url
        try:
            return sandbox.resolve_outside_endpoint(url)
        except EndpointError:
            if self._config.network == "bridge" and _is_remote(url):
                return url
            raise

    async def _start(
        self, endpoints: Sequence[NemoEndpoint] | None, *, force_build: bool = False
    ) -> bool:
        """Say whether this call made the container."""
        wanted = tuple(OutsideEndpoint(each.url, each.env_var) for each in endpoints or ())
        if self._box and self._box.sandbox.status in ("starting", "running"):
            if not set(wanted) <= set(self._endpoints):
                raise ConfigError(
                    "A sandbox that has started cannot be given more outside endpoints.",
                    remedy="Pass them to the first start(), or call stop() first.",
                )
            await self._box.sandbox.start()
            return False
        box = HarnessBox(self._resolve(_with_endpoints(self._config, wanted)))
        previous, self._box, self._endpoints = self._box, box, wanted
        if previous:  # its container may have died without being removed
            await previous.sandbox.stop()
        await box.sandbox.start(force_build)
        return True

    async def _stop(self) -> None:
        if self._box:
            await self._box.sandbox.stop()

    def _resolve(self, config: ContainerConfig) -> Resolved:
        return resolve(config, type(config))

    def _started(self) -> HarnessBox:
        if self._box is None:
            raise NotRunningError("The sandbox has not started.", remedy="Call start() first.")
        return self._box


def _is_remote(url: str) -> bool:
    try:
        host = urlsplit(url).hostname
    except ValueError:
        return False
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host or "")
        return not (address.is_loopback or address.is_unspecified)
    return host not in (None, "localhost")


def _with_endpoints(
    config: ContainerConfig, endpoints: Sequence[OutsideEndpoint]
) -> ContainerConfig:
    if config.network == "host":  # where the host's URLs work as they are
        urls = {endpoint.env_var: endpoint.url for endpoint in endpoints}
        return config.model_copy(update={"env": Variables({**config.env, **urls})})
    return config.model_copy(update={"endpoints": (*config.endpoints, *endpoints)})
