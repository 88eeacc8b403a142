"""A gateway on a node, seen from the eval. We make its connections, so a node needs no route."""

import resource
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from ..._egress.dialing import Dialed, Dialer
from ..._model.allow_list import AllowList
from ..._model.record import SandboxRecord, record_from
from ..._runtime.tasks import Tasks
from ..worker.link import Link
from ..worker.tunnels import Tunnels

Call = Callable[..., Awaitable[Any]]

_ASSURED = 8
_all_tunnels = weakref.WeakSet[Tunnels]()


class JobGateway:
    def __init__(self, call: Call, hosts: Sequence[str], proxies: Mapping[str, str]) -> None:
        self._call, self._allowed = call, AllowList(hosts)
        self._dialer = Dialer(proxies)
        self._tasks = Tasks()
        self._tunnels: Tunnels | None = None

    async def open(self, job_link: Link, channel: int) -> None:
        """Its connections travel in one stream of the job's, so they hold up no other sandbox."""
        link = await job_link.nested(channel, self._tasks)
        self._tunnels = Tunnels(link, self._dial_for_node)
        _all_tunnels.add(self._tunnels)
        self._tasks.start(link.receive(lambda _: None))
        await self._call("dial_through", channel=channel)

    async def _dial_for_node(self, host: str, port: int) -> Dialed:
        most_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        # Each takes a descriptor of ours, and no sample may use up those that the others need.
        if len(self._tunnels or ()) > _ASSURED and sum(map(len, _all_tunnels)) > most_files // 2:
            raise OSError("the samples have too many connections open for the eval's `ulimit -n`")
        return await self._dialer.dial(host, port, self._allowed)

    async def set_allowed_hosts(self, hosts: Sequence[str]) -> None:
        self._allowed = AllowList(hosts)
        await self._call("set_allowed_hosts", hosts=hosts)

    async def record(self) -> SandboxRecord:
        return record_from(await self._call("record"))

    async def close(self) -> None:
        if self._tunnels is not None:
            await self._tunnels.close()
        await self._tasks.close()
        self._dialer.close()
