"""A job's gateway, seen from the eval. Its connections are made here, so a node needs no route."""

import functools
from collections.abc import Mapping, Sequence

from ..._egress.dialing import Dialed, dial
from ..._model.allow_list import AllowList
from ..._model.record import SandboxRecord, record_from
from ..worker.tunnels import Tunnels
from .job import Job


class JobGateway:
    def __init__(self, job: Job, hosts: Sequence[str], proxies: Mapping[str, str]) -> None:
        self._job, self._allowed = job, AllowList(hosts)
        self._dial = functools.partial(dial, proxies=proxies)
        self._tunnels = Tunnels(job.link, self._dial_for_node)

    async def _dial_for_node(self, host: str, port: int) -> Dialed:
        return await self._dial(host, port, self._allowed)

    async def set_allowed_hosts(self, hosts: Sequence[str]) -> None:
        self._allowed = AllowList(hosts)
        await self._job.call("set_allowed_hosts", hosts=hosts)

    async def record(self) -> SandboxRecord:
        return record_from(await self._job.call("record"))

    async def close(self) -> None:
        await self._tunnels.close()
