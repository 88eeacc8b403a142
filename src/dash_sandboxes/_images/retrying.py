"""Tries a pull again for as long as the fault is the registry's, or on the way to it."""

import re
from collections.abc import Awaitable, Callable
from typing import TypeVar

from .._errors import ImageError
from .claim import Claim

T = TypeVar("T")

LAYER_WENT = "one of its layers was removed meanwhile"
_PAUSES = (1, 2, 4, 8, 15, 30, 60, 60, 60)
# Podman and Apptainer pass on the words of Go's HTTP client, and the registry's own.
_PASSES = re.compile(
    r"\bEOF\b|connection reset|broken pipe|handshake timeout|read tcp .*tim(ed )?e?out"
    r"|closed idle connection|stream error|digest did not match|error verifying sha256"
    r"|(status|status ?code|code from registry)[ :]+(5\d\d|429|408)\b|too ?many ?requests"
    r"|service unavailable|bad gateway|gateway time-?out|internal server error"
    # Podman does not hold a layer that it has found in the store, so a removal can take it.
    rf"|layer not known|reading blob.*no such file|{LAYER_WENT}",
    re.IGNORECASE,
)
# On a machine with no way out these last, so they are waited for only if a pull has worked.
_UNREACHABLE = re.compile(r"dial tcp|network is unreachable", re.IGNORECASE)

_have_answered: set[str] = set()


async def patiently(pull: Callable[[], Awaitable[T]], name: str, claim: Claim) -> T:
    """`name` begins with its registry."""
    registry, pauses = name.partition("/")[0], list(_PAUSES)
    repository = re.sub(r"(:[^/]*)?(@.*)?$", "", name)
    while True:
        try:
            result = await pull()
        except ImageError as error:
            said = error.problem.replace(name, "").replace(repository, "")
            is_known = registry in _have_answered
            if not (pauses and (_PASSES.search(said) or (is_known and _UNREACHABLE.search(said)))):
                raise
            pause = pauses.pop(0)
            announce_retry(claim, name, error.problem, f"{pause} s")
            await claim.rest(pause)
        else:
            _have_answered.add(registry)
            return result


def announce_retry(claim: Claim, name: str, fault: str, pause: str) -> None:
    cause = ": ".join(fault.strip().splitlines()[-1].split(": ")[-2:])
    claim.say(f"Retrying {name} in {pause}, after {cause[-160:]}")
