"""Seeded draws from the two lists, and what each drawn sample must come to."""

import itertools
import random
import re

from tests.contract.matrix.faults import FAULTS

BY_NAME = {fault.name: fault for fault in FAULTS}
_NEED_A_COMPOSE_FILE = ("limits", "main process")


def possible(has):
    return [fault for fault in FAULTS if fault.needs in (None, "main process", *has)]


def draw(faults, count, seed):
    """Each sample suffers up to two faults that it survives, and then one more.

    The last comes from a shuffled deck, so no fault is repeated before all have had a turn.
    """
    dice, mild = random.Random(seed), [fault for fault in FAULTS if fault.is_survivable]
    mild = [fault for fault in mild if fault.needs is None or fault in faults]
    decks = (dice.sample(faults, len(faults)) for _ in itertools.count())
    for last in itertools.islice(itertools.chain.from_iterable(decks), count):
        drawn = [*dice.sample(mild, dice.choice((0, 1, 1, 2))), last]
        needs_file = any(fault.needs in _NEED_A_COMPOSE_FILE for fault in drawn)
        yield {
            "faults": [fault.name for fault in drawn],
            "is_shared": last.is_shared,
            "is_bare": dice.random() < 0.3 and not needs_file,
        }


def mistake_in(sample):
    """None if the sample came to what it must."""
    facts = sample.metadata
    last = BY_NAME[facts["faults"][-1]]
    if sample.error:
        message = re.split(r"(?m)^    .*\n", sample.error.traceback)[-1]
        is_ours = re.search(rf"^dash_sandboxes\S+(Engine|Endpoint)Error: .*({last.error})", message)
        if not (last.by_host and facts.get("reached") == last.name and is_ours):
            return f"wrongly voided: {message}"
    elif not sample.scores:
        return "wrongly voided, with no error"
    elif (last.by_host or last.is_survivable) and not facts["is_right"]:
        told = [each.error or each.text for each in sample.messages if each.role == "tool"]
        return f"wrongly scored: {told[-3:]}"
    elif last.by_host and not last.may_be_harmless:
        return "right, so the fault was not staged"
    return None
