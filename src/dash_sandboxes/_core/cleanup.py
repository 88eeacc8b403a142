"""What may be removed by hand, on every engine.

Unless it is named, a sandbox is touched only if its run is known to be dead or has handed it over.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from .._engines import ENGINES, engine_module
from .._engines.labels import label_text
from .._errors import EngineError, SandboxError, host_errors
from .._model.inventory import HANDED_OVER, Inventory, ListedSandbox
from .._runtime.reaper import tickets
from .._runtime.reaper.owner import Liveness, liveness
from .._runtime.tasks import finish_all
from . import reaping


def inventory_of(provider: str) -> Inventory:
    inventory: Inventory = engine_module(provider, "inventory")
    return inventory


def owner_of(sandbox: ListedSandbox) -> Liveness:
    return liveness(sandbox.label("run"))


def is_in_use(sandbox: ListedSandbox) -> bool:
    return owner_of(sandbox) != "dead" and not sandbox.label(HANDED_OVER)


@dataclass
class Listing:
    """Sandboxes, oldest first, and the errors of the engines that could not list theirs."""

    sandboxes: list[ListedSandbox] = field(default_factory=list)
    errors: list[SandboxError] = field(default_factory=list)

    def raise_errors(self) -> None:
        if self.errors:
            raise EngineError("\n".join(map(str, self.errors)))

    def named(self, name: str) -> ListedSandbox:
        for sandbox in self.sandboxes:
            if sandbox.is_called(name):
                return sandbox
        raise self._no_such(name)

    def meant_by(self, word: str) -> list[ListedSandbox]:
        """For looking, never for removing: by name, else by sample, else by a name's start."""
        found = (
            [each for each in self.sandboxes if each.is_called(word)]
            or [each for each in self.sandboxes if each.label("sample") == label_text(word)]
            or [each for each in self.sandboxes if each.name.startswith(word)]
        )
        if not found:
            raise self._no_such(word)
        return found

    def _no_such(self, name: str) -> EngineError:
        self.raise_errors()  # it may well exist
        return EngineError(
            f"There is no sandbox named {name!r}.", remedy="`dash-sandboxes ps` lists them."
        )


async def find(providers: Sequence[str] = ()) -> Listing:
    """Ask these engines, or else every engine that may have sandboxes here."""
    listing = Listing()

    async def ask(provider: str) -> list[ListedSandbox]:
        inventory = inventory_of(provider)
        try:
            with host_errors(f"list the {provider} sandboxes"):
                if bool(providers) or await asyncio.to_thread(inventory.may_have_sandboxes):
                    return await inventory.sandboxes()
        except SandboxError as error:
            listing.errors.append(error)
        return []

    answers = await finish_all(*map(ask, dict.fromkeys(providers or ENGINES)))
    found = sorted((each for answer in answers for each in answer), key=lambda each: each.created)
    # On its own node, what a job runs is also listed by the engine inside, under the same name.
    jobs = {each.name for each in found if each.of_kind("job")}
    listing.sandboxes = [each for each in found if each.of_kind("job") or each.name not in jobs]
    return listing


@dataclass(kw_only=True)
class Outcome:
    removed: list[ListedSandbox]
    spared: list[ListedSandbox]
    runs: list[str]  # the dead runs whose tickets were all carried out
    errors: list[str]


async def clean(
    names: Sequence[str], providers: Sequence[str], *, kept: bool, dry_run: bool
) -> Outcome:
    """Remove the named sandboxes, or else what ended runs left. One failure stops nothing else."""
    listing = await find(providers)
    chosen = _choose(listing, names, kept=kept)
    # A run's tickets may be for any engine.
    runs = [] if names or providers else tickets.abandoned()
    outcome = Outcome(
        removed=chosen if dry_run else [],
        spared=[] if names else [each for each in listing.sandboxes if each not in chosen],
        runs=[],
        errors=[error.problem for error in listing.errors],
    )
    for folder in runs:
        outcome.errors += [] if dry_run else await reaping.reap(folder)
        if dry_run or not folder.exists():
            outcome.runs.append(folder.name)
    for provider in () if dry_run else dict.fromkeys(each.provider for each in chosen):
        outcome.removed += await _remove(provider, chosen, outcome.errors)
    return outcome


async def clean_up_by_hand(provider: str, name: str | None) -> list[str]:
    """`inspect sandbox cleanup PROVIDER [NAME]`, which takes kept ones too. Gives its lines."""
    listing = await find([provider])
    listing.raise_errors()
    chosen = _choose(listing, [] if name is None else [name], kept=True)
    if not chosen:
        return [f"No {provider} sandboxes to remove."]
    await _remove_all(provider, chosen)
    return [f"Removed {each.name}" for each in chosen]


def _choose(listing: Listing, names: Sequence[str], *, kept: bool) -> list[ListedSandbox]:
    if names:
        wanted = [listing.named(name) for name in names]
        return [each for each in listing.sandboxes if each in wanted]
    return [each for each in listing.sandboxes if not is_in_use(each) and (kept or not each.kept)]


async def _remove_all(provider: str, chosen: list[ListedSandbox]) -> None:
    with host_errors(f"remove the {provider} sandboxes"):
        await inventory_of(provider).remove(chosen)
    if any(each.kept for each in chosen):
        from .._engines import shared_volumes  # it is slow to import

        await shared_volumes.sweep(provider)


async def _remove(
    provider: str, chosen: list[ListedSandbox], errors: list[str]
) -> list[ListedSandbox]:
    """Give this engine's that are gone, and add to `errors` why its others are not."""
    chosen = [each for each in chosen if each.provider == provider]
    try:
        await _remove_all(provider, chosen)
    except SandboxError as error:
        errors.append(error.problem)
        now = await find([provider])
        left = {each.name for each in now.sandboxes}
        return [] if now.errors else [each for each in chosen if each.name not in left]
    return chosen
