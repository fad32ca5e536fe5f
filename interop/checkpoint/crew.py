"""Runs jobs on several threads, none of which is still at work when the call ends."""

import _thread
import contextlib
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any, Generic, TypeVar

from interop.api.locking import holding
from interop.checkpoint.progress import Meter

Job = TypeVar("Job")
Result = TypeVar("Result")

_SECONDS_BETWEEN_LOOKS = 0.05


class _Membership(threading.local):
    crew: "Crew[Any] | None" = None


_membership = _Membership()


class _StoppedError(Exception):
    """Ends a thread's step early. The crew then raises the error that stopped it."""


def wait_for(future: futures.Future[Result]) -> Result:
    """A step that waits for a server must end as soon as its crew stops."""
    while not future.done():
        if _membership.crew is not None and _membership.crew.is_stopped:
            raise _StoppedError
        with contextlib.suppress(TimeoutError):
            future.exception(_SECONDS_BETWEEN_LOOKS)
    return future.result()


class Crew(Generic[Job]):
    """The caller works too, so that it sees Ctrl-C. It alone reports progress.

    Each thread calls `work(its jobs, is_helper)` once. That yields the bytes done after each step,
    and is closed at its next step if any thread fails.
    """

    def __init__(
        self, jobs: Iterator[Job], work: Callable[[Iterator[Job], bool], Iterator[int]]
    ) -> None:
        self._jobs, self._work = jobs, work
        self._turn = threading.Lock()
        self._reports: queue.SimpleQueue[int | None] = queue.SimpleQueue()  # None: a helper's end.
        self._errors: list[BaseException] = []
        self.is_stopped = False  # Never cleared, since a helper may start after `run` has ended.

    def run(self, threads: int, meter: Meter) -> None:
        # A helper holds its lock while it works. `Thread.is_alive` cannot tell that: Ctrl-C inside
        # `start` or `join` leaves it false for a thread that goes on running.
        at_work = [threading.Lock() for _ in range(threads - 1)]
        outer = _membership.crew  # A progress function may load something itself.
        try:
            _membership.crew = self
            self._lead(at_work, meter)
        except _StoppedError:
            pass
        finally:
            self.is_stopped = True
            _membership.crew = outer
            while at_work:
                try:
                    with holding(at_work[-1]):
                        at_work.pop()
                except BaseException as error:  # Ctrl-C again. No helper has more than a step left.
                    self._errors.insert(0, error)
            # A late helper, or a cycle through a traceback, would otherwise keep every result.
            errors, self._errors, self._jobs = self._errors, [], iter(())
            del self._work
        if errors:
            try:
                raise errors[0]
            finally:
                errors.clear()

    def _lead(self, at_work: list[threading.Lock], meter: Meter) -> None:
        running = 0
        with contextlib.suppress(RuntimeError):  # No room for another, or Python is closing.
            for lock in at_work:
                _thread.start_new_thread(self._help, (lock,))
                running += 1
        for nbytes in self._work(self._taken(), False):
            meter.add(nbytes)
            while not self._reports.empty():
                running -= self._pass_on_report(meter)
            if self.is_stopped:
                break
        while running:
            running -= self._pass_on_report(meter)

    def _pass_on_report(self, meter: Meter) -> bool:
        """Whether it said that a helper has ended."""
        if (nbytes := self._reports.get()) is not None:
            meter.add(nbytes)
        return nbytes is None

    def _help(self, lock: threading.Lock) -> None:
        with holding(lock):
            try:
                _membership.crew = self
                for nbytes in () if self.is_stopped else self._work(self._taken(), True):
                    self._reports.put(nbytes)
                    if self.is_stopped:
                        break
            except _StoppedError:
                pass
            except BaseException as error:
                self._errors.append(error)
                self.is_stopped = True
            self._reports.put(None)

    def _taken(self) -> Iterator[Job]:
        while not self.is_stopped:
            with holding(self._turn):
                job = next(self._jobs, None)
            if job is None:
                return
            yield job
