"""The sandboxes that exist on a host, whoever started them, as every engine lists them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Protocol

Kind = Literal["container", "network", "volume", "job"]

# A label that says that its run has ended its use of a kept sandbox.
HANDED_OVER = "handed_over"


@dataclass(frozen=True, kw_only=True)
class Resource:
    kind: Kind
    name: str
    labels: Mapping[str, str]  # as `_engines.labels` writes them
    created: datetime
    id: str = ""
    state: str = ""


@dataclass(frozen=True)
class ListedSandbox:
    provider: str
    name: str
    resources: tuple[Resource, ...]

    def label(self, key: str) -> str:
        return next(filter(None, (each.labels.get(key) for each in self.resources)), "")

    def of_kind(self, kind: Kind) -> list[Resource]:
        return [each for each in self.resources if each.kind == kind]

    def names(self, kind: Kind) -> list[str]:
        return [each.name for each in self.of_kind(kind)]

    @property
    def kept(self) -> bool:
        return bool(self.label("keep"))

    @property
    def created(self) -> datetime:
        return min(each.created for each in self.resources)

    def container(self, name: str) -> Resource | None:
        """The container with this name, or with this id in its short or long form."""
        for each in self.of_kind("container"):
            if name == each.name or (len(name) >= 12 and each.id.startswith(name)):
                return each
        return None

    def is_called(self, name: str) -> bool:
        jobs = [job.id for job in self.of_kind("job")]
        return name == self.name or name in jobs or self.container(name) is not None


def by_sandbox(provider: str, resources: Iterable[Resource]) -> list[ListedSandbox]:
    found: dict[str, list[Resource]] = {}
    for each in sorted(resources, key=lambda each: each.name):
        found.setdefault(each.labels["project"], []).append(each)
    return [ListedSandbox(provider, name, tuple(parts)) for name, parts in found.items()]


class Inventory(Protocol):
    """An engine's `inventory` module. It decides nothing, probes no host and starts no reaper."""

    def may_have_sandboxes(self) -> bool:
        """False spares someone who uses another engine the wait for this one, and its errors."""

    async def sandboxes(self) -> list[ListedSandbox]: ...

    async def remove(self, sandboxes: Sequence[ListedSandbox]) -> None:
        """Raises `EngineError` with what is left and why, once it has tried them all."""

    def shell(
        self, sandbox: ListedSandbox, container: Resource, user: str | None, *, terminal: bool
    ) -> Sequence[str]:
        """The command that lets a person in."""
