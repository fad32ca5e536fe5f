"""Makes a process exit with status 1, once it has done all else that it does at exit."""

import atexit
import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Callable

_AFTER_OTHER_FINALIZERS = -1000  # A queue's last items are sent at -5.


class ExitStatus:
    """`has_failed` is asked at exit, after every thread that is no daemon has ended."""

    def __init__(self, has_failed: Callable[[], bool]) -> None:
        self._has_failed = has_failed
        self._watched_pid: int | None = None
        atexit.register(self._at_exit)

    def watch_this_process(self) -> None:
        """For a child that `multiprocessing` forked, which ends in `os._exit`."""
        if self._watched_pid == os.getpid() or not _is_forked_child():
            return
        from multiprocessing.util import Finalize

        self._watched_pid = os.getpid()
        Finalize(None, self._finalize, exitpriority=_AFTER_OTHER_FINALIZERS)

    def _at_exit(self) -> None:
        # Newer Pythons run this in a forked child too, where asking would use up the answer.
        if self._watched_pid == os.getpid():
            return
        # Python ignores what an exit handler raises, and os._exit would skip the other handlers. So
        # this has the C library change the status, once Python has finished.
        if self._has_failed():
            libc = ctypes.CDLL(None)
            libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(1), None)

    def _finalize(self) -> None:
        # Older Pythons run the finalizers first, and wait for the threads afterwards.
        if threading.main_thread().is_alive():
            threading.Thread(target=self._end_child, name="interop-exit", daemon=False).start()
        else:
            self._end_child()

    def _end_child(self) -> None:
        while others := list(filter(_delays_exit, threading.enumerate())):
            others[0].join()
        if self._has_failed():
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(AttributeError, OSError, ValueError):
                    stream.flush()
            os._exit(1)


def _is_forked_child() -> bool:
    if "multiprocessing" not in sys.modules:
        return False
    import multiprocessing

    method = multiprocessing.get_start_method(allow_none=True)
    return multiprocessing.parent_process() is not None and method in ("fork", "forkserver")


def _delays_exit(thread: threading.Thread) -> bool:
    return thread.is_alive() and not thread.daemon and thread is not threading.current_thread()
