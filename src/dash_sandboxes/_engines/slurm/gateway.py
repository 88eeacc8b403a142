"""A job's gateway, seen from the eval. Its connections are made here, so a node needs no route."""

import resource
import weakref
from collections.abc import Mapping, Sequence

from ..._egress.dialing import Dialed, Dialer
from ..._model.allow_list import AllowList
from ..._model.record import SandboxRecord, record_from
from ..worker.tunnels import Tunnels
from .job import Job

_ASSURED = 8
_all_tunnels = weakref.WeakSet[Tunnels]()


class JobGateway:
    def __init__(self, job: Job, hosts: Sequence[str], proxies: Mapping[str, str]) -> None:
        self._job, self._allowed = job, AllowList(hosts)
        self._dialer = Dialer(proxies)
        self._tunnels = Tunnels(job.link, self._dial_for_node)
        _all_tunnels.add(self._tunnels)

    async def _dial_for_node(self, host: str, port: int) -> Dialed:
        most_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        # Each takes a descriptor of ours, and no sample may use up those that the others need.
        if len(self._tunnels) > _ASSURED and sum(map(len, _all_tunnels)) > most_files // 2:
            raise OSError("the samples have too many connections open for the eval's `ulimit -n`")
        return await self._dialer.dial(host, port, self._allowed)

    async def set_allowed_hosts(self, hosts: Sequence[str]) -> None:
        self._allowed = AllowList(hosts)
        await self._job.call("set_allowed_hosts", hosts=hosts)

    async def record(self) -> SandboxRecord:
        return record_from(await self._job.call("record"))

    async def close(self) -> None:
        await self._tunnels.close()
        self._dialer.close()
