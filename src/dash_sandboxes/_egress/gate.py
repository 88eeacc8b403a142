"""One sample's allow-list at work: it judges lookups and connections, and counts them."""

import asyncio
import resource
from collections.abc import Callable, Iterable

from .._errors import EngineError
from .._model.allow_list import STAND_INS, AllowList, as_address, is_name
from .._runtime.tasks import Tasks
from .lines import Line
from .lookups import StandIns
from .passage import Dial, Passage, passage_for
from .refusal import Refused
from .tally import Tally

# Each takes a few descriptors and up to a megabyte.
MOST_CONNECTIONS = 512
_MOST_WARNINGS = 5


class Gate:
    def __init__(
        self,
        hosts: Iterable[str],
        dial: Dial,
        *,
        warn: Callable[[str], None],
        fail: Callable[[str], None],
    ) -> None:
        """`fail` is told of a fault of the host's, for which the sample is to get no score."""
        most_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        # So that no sandbox can bring such a fault about.
        self.room, self._fail = min(MOST_CONNECTIONS, most_files // 4), fail
        self.allowed, self.dial, self.tally = AllowList(hosts), dial, Tally()
        self._warn, self._warned = warn, set[str]()
        self._stand_ins = StandIns()
        self._tasks = Tasks()
        self._open: dict[Passage, asyncio.Task[None]] = {}

    async def allow(self, hosts: Iterable[str]) -> None:
        """Returns when the connections that are no longer allowed have ended."""
        self.allowed = AllowList(hosts)
        ending = [task for each, task in self._open.items() if not each.fits(self.allowed)]
        for task in ending:
            task.cancel()
        if ending:
            await asyncio.wait(ending)

    def stand_in_for(self, name: str) -> str | None:
        """The address that a sandbox is given for this name, if it is allowed."""
        is_allowed = is_name(name) and self.allowed.ports_of(name)
        return self._stand_ins.address_of(name) if is_allowed else None

    def name_at(self, address: str) -> str | None:
        return self._stand_ins.names.get(address)

    def note_refusal(self, service: str, address: str, port: int) -> None:
        self.tally.add(service, self.name_at(address) or address, port, allowed=False)

    def admit(self, service: str, inside: Line, address: str, port: int) -> None:
        """Take over a connection that a service made to this address."""
        host, parsed = self.name_at(address) or address, as_address(address)
        is_stray = host == address and parsed is not None and parsed in STAND_INS
        if is_stray or not self.allowed.admits(host, port):
            self.note_refusal(service, address, port)
        elif len(self._open) >= self.room:
            self.tally.add(service, host, port, allowed=True)["failed"] += 1
            self.warn_once(
                f"A sandbox has {self.room} connections open, which is all that its gateway "
                "carries. Further ones are reset, and the sample goes on."
            )
        else:
            passage = passage_for(self, service, inside, host, port)
            task = self._open[passage] = self._tasks.start(self._carry(passage))
            task.add_done_callback(lambda _: self._ended(passage))
            return
        inside.close(reset=True)

    async def _carry(self, passage: Passage) -> None:
        try:
            await passage.run()
        except Refused as refusal:
            host = refusal.host or passage.host
            self.tally.add(passage.service, host, passage.port, allowed=False)
        except EngineError as error:
            self._fail(error.problem)
        except OSError:
            pass  # either side may break off
        except Exception as error:
            self.warn_once(f"A sandbox's connection failed by a fault of ours: {error!r}.")

    def _ended(self, passage: Passage) -> None:
        del self._open[passage]
        passage.close()

    def warn_once(self, message: str) -> None:
        """With a wildcard, an agent chooses the hosts that are named, so there is a limit."""
        if message not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(message)
            self._warn(message)
