"""Tells a person how far a run's images have come. It says nothing if all were there."""

from collections.abc import Callable, Hashable, Iterable

from .._model.engine import Progress

_ROOM_IN_A_FOOTER = 40


class Tally:
    def __init__(self, show: Progress, show_count: Callable[[str], None] | None = None) -> None:
        self._show, self._show_count = show, show_count
        self._expected: set[Hashable] = set()
        self._done: set[Hashable] = set()
        self._failed: set[Hashable] = set()
        self._failures_shown: set[str] = set()
        self._owes_a_last_line = False
        self._latest = ""

    def expect(self, images: Iterable[Hashable]) -> None:
        self._expected.update(images)

    def say(self, line: str) -> None:
        self._owes_a_last_line = True
        self._show(f"Images {len(self._done)}/{len(self._expected)}: {line}")
        self._latest = line.partition("\n")[0]
        self._count()

    def done(self, images: tuple[Hashable, ...]) -> None:
        self._done.update(images)
        self._failed.difference_update(images)
        self._settled()

    def failed(self, images: tuple[Hashable, ...], error: BaseException | None) -> None:
        """With no `error`, someone else shows it."""
        self._failed.update(images)
        self._done.difference_update(images)
        if error is None:
            self._owes_a_last_line = False
        elif str(error) not in self._failures_shown:
            self._failures_shown.add(str(error))
            self.say(str(error))
        self._settled()

    def _settled(self) -> None:
        if not self._owes_a_last_line:
            return
        if len(self._done) + len(self._failed) == len(self._expected):
            self.say(f"Done, but {len(self._failed)} failed" if self._failed else "Done")
            self._owes_a_last_line = False
        else:
            self._count()

    def _count(self) -> None:
        if self._show_count:
            latest = self._latest
            if len(latest) > _ROOM_IN_A_FOOTER:
                latest = f"{latest[:12]}...{latest[15 - _ROOM_IN_A_FOOTER :]}"
            self._show_count(f"{len(self._done)}/{len(self._expected)} ({latest})")
