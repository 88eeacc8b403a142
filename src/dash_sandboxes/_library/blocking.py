"""Makes the blocking twin of an async method, so that there is one implementation."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from .._runtime.loop import call_sync

Async = TypeVar("Async")
P = ParamSpec("P")
T = TypeVar("T")


class Blocking(Generic[Async]):
    """A class whose methods wait for those of the async object that it holds."""

    _async: Async


def blocking(
    method: Callable[Concatenate[Async, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Blocking[Async], P], T]:
    @functools.wraps(method)
    def wait(self: Blocking[Async], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return call_sync(method(self._async, *args, **kwargs))

    return wait
