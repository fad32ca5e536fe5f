"""Tells the caller how far a load or a save has come."""

import sys
import time
from collections.abc import Callable

from interop.errors import ArgumentTypeError

Report = Callable[[int, int], object]
Progress = Report | bool | None

_SECONDS_BETWEEN_LINES = 0.2


def reporter(progress: Progress, verb: str) -> Report:
    if callable(progress):
        return progress
    if progress not in (None, False, True):
        raise ArgumentTypeError("progress is True, or a function of the bytes done and the total")
    return _Line(verb) if progress else lambda done, total: None


class _Line:
    def __init__(self, verb: str) -> None:
        self._verb, self._next = verb, 0.0

    def __call__(self, done: int, total: int) -> None:
        if done == total or time.monotonic() >= self._next:
            self._next = time.monotonic() + _SECONDS_BETWEEN_LINES
            text = f"\r{self._verb} {done / 1e6:,.0f} of {total / 1e6:,.0f} MB"
            print(text, end="\n" * (done == total), file=sys.stderr, flush=True)


class Meter:
    """Counts bytes for one thread. The end is reported once, when all has succeeded."""

    def __init__(self, report: Report | None, total: int) -> None:
        self._report, self._total, self._done = report, total, 0

    def add(self, nbytes: int) -> None:
        self._done += nbytes
        if self._report is not None and self._done < self._total:
            self._report(self._done, self._total)

    def finish(self) -> None:
        if self._report is not None:
            self._report(self._total, self._total)
