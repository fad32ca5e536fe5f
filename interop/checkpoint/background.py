"""Runs the writing of one save at a time on a thread, and sees that no failure goes unnoticed."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from interop.api.locking import holding
from interop.checkpoint.exit_status import ExitStatus

_SIGNAL_SECONDS = 0.1  # A signal that another thread takes does not wake a waiting one.


class Writing(NamedTuple):
    """What is left of a save once it has its snapshot. Exactly one of the two is called."""

    path: Path
    finish: Callable[[], None]
    abandon: Callable[[], object]


class _PendingSave(Future[None]):
    """It knows whether anyone has been told how it ended."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self._is_told = path, False
        self.set_running_or_notify_cancel()

    def result(self, timeout: float | None = None) -> None:
        self.exception(timeout)
        super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self._is_told = True
        return error

    def untold_failure(self) -> BaseException | None:
        while not self.done():
            with contextlib.suppress(TimeoutError):
                super().exception(_SIGNAL_SECONDS)
        return None if self._is_told else self.exception()


_turn = threading.RLock()  # A signal handler may save while its thread has the turn.
_latest: _PendingSave | None = None
_is_starting = False  # Whether the thread that has the turn is in `start`.


def await_earlier_save() -> None:
    """Raises its error, if it failed and nobody has asked its future."""
    global _latest
    with holding(_turn):
        while (earlier := _latest) is not None:
            error, path = earlier.untold_failure(), earlier.path
            if _latest is earlier:  # Or else a signal handler has started another meanwhile.
                _latest = None
            if error is not None:
                error.add_note(
                    f"This error comes from the earlier background save to {path}. The new save "
                    "was not started; call save again."
                )
                raise error


def start(begin: Callable[[], Writing], save_now: Callable[[], None]) -> Future[None]:
    """`begin` runs on the caller's thread, and must call `await_earlier_save` first.

    `save_now` is for a signal handler that has interrupted another `begin`, since the memory for
    a snapshot is then taken.
    """
    global _is_starting
    with holding(_turn):
        if _is_starting:
            save_now()
            done: Future[None] = Future()
            done.set_result(None)
            return done
        try:
            _is_starting = True
            return _hand_over(begin())
        finally:
            _is_starting = False


def _hand_over(writing: Writing) -> Future[None]:
    global _latest
    _exit_status.watch_this_process()
    future, claim = _PendingSave(writing.path), threading.Lock()
    try:
        if not _start_thread(lambda: _run(writing, future, claim)):
            _run(writing, future, claim)
    except BaseException:  # Ctrl-C, before or after the thread started.
        if claim.acquire(blocking=False):
            writing.abandon()
            future.set_result(None)  # Nobody has it, and there is nothing to wait for.
        raise
    finally:
        _latest = future  # No sooner, or a signal handler could wait for what has not started.
    return future


def _start_thread(work: Callable[[], None]) -> bool:
    """Python waits at exit for a thread that is no daemon, unless that wait has already begun."""
    if not threading.main_thread().is_alive():
        return False
    try:
        threading.Thread(target=work, name="interop-save", daemon=False).start()
    except RuntimeError:  # No room for another.
        return False
    return True


def _run(writing: Writing, future: _PendingSave, claim: "threading.Lock") -> None:
    if not claim.acquire(blocking=False):
        return
    try:
        writing.finish()
    except BaseException as error:
        # At once, since the process may be killed before it saves again or exits.
        _report(future.path, error)
        future.set_exception(error)
    else:
        future.set_result(None)


def _report(path: Path, error: BaseException) -> None:
    with contextlib.suppress(OSError, ValueError):  # The log may be on the disk that is full.
        why = f"{type(error).__name__}: {error}"
        print(f"The background save to {path} failed. {why}", file=sys.stderr, flush=True)


def _has_untold_failure() -> bool:
    return _latest is not None and _latest.done() and _latest.untold_failure() is not None


_exit_status = ExitStatus(_has_untold_failure)


def _forget_the_parents_save() -> None:
    global _latest, _turn, _is_starting
    _latest, _turn, _is_starting = None, threading.RLock(), False


os.register_at_fork(after_in_child=_forget_the_parents_save)
