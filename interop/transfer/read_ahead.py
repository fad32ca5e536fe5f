"""One pass over a source, which a thread pulls and copies ahead of its consumer.

Ctrl-C can land between any two calls on the consumer's side. That side therefore takes no lock,
and can repeat each of its steps until the last, which takes the item and has no call in it. The
two sides talk through attributes, and wake each other through queues whose contents mean nothing.
"""

import _thread
import atexit
import contextlib
import contextvars
import ctypes
import itertools
import os
import queue
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TYPE_CHECKING, Any

from interop.core.locking import holding
from interop.core.native import Device
from interop.errors import ExchangeError
from interop.routing.native import Request
from interop.routing.tree_conversion import CopiedTree
from interop.transfer.positions import Position, getter_of, position_from
from interop.transfer.random_draws import DrawWatch
from interop.transfer.thread_state import Mode, current_modes

if TYPE_CHECKING:
    from interop.backends.cuda.native import Event

_POLL_SECONDS = 5e-4
_SIGNAL_SECONDS = 0.1  # A signal that another thread takes does not wake a waiting one.
# How long leaving a loop waits for the item that is being pulled. A source with no length may be
# a live one, whose next item never comes.
_SIZED_PATIENCE_SECONDS, _UNSIZED_PATIENCE_SECONDS = 60.0, 1.0
_IDLE_SECONDS = 0.5  # At exit, a source that uses no CPU for this long is taken to be blocked.

_workers: set["_Worker"] = set()  # Those whose threads run.


class Settings:
    """What the call of `prefetch` fixes for every pass."""

    def __init__(self, device: Device | None, delivery: Request, depth: int) -> None:
        self.delivery, self.depth = delivery, depth
        self.gpu = device if device and device.type == "cuda" else None
        self.variables = contextvars.copy_context()
        self.process = os.getpid()
        self.streams: Any = lambda: contextlib.nullcontext(itertools.repeat(None))
        if self.gpu is not None:
            from interop.backends.cuda.native import side_streams

            # An item is handed over by waiting for its stream, so later items need other streams.
            self.streams = side_streams(self.gpu.index, depth + 1)

    def check_process(self) -> None:
        if os.getpid() != self.process:
            raise ExchangeError("a prefetcher cannot be used across a fork; make one in the child")


class _Item(CopiedTree):
    position: Position | None  # The source's, just after it gave this.


class Pass:
    """The consumer's side. Dropping it stops the thread."""

    def __init__(self, iterable: Iterable[object], request: Request, settings: Settings) -> None:
        self._worker = _Worker(self, iterable, request, settings)
        self._settings = settings
        self._taken = 0
        self._has_run_out = False
        self._position: Position | None = None
        self.is_superseded = False  # Whether the program has since moved the source.

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # Late in Python's exit, this module's globals have gone, and the thread has been stopped.
        if not is_finalizing() and (worker := vars(self).get("_worker")):
            worker.stop()
            worker.wait(worker.patience)

    @property
    def exhausted(self) -> Iterable[object] | None:
        """The iterable, once the consumer has reached its end."""
        return self._worker.iterable if self._has_run_out else None

    @property
    def iterator(self) -> Iterator[object] | None:
        return self._worker.source

    def position(self, iterable: object) -> Position | None:
        """Where a plain loop would have left the source. None if the source cannot say."""
        worker = self._worker
        if self._has_run_out:
            return worker.last_position
        if self._taken:
            return self._position
        # The thread notes this before it pulls anything, so if it is missing afterwards too, the
        # source had not moved.
        now = None if worker.first_position else position_from(getter_of(iterable, worker.source))
        return worker.first_position or now

    def open(self) -> None:
        """Calls `iter` on the consumer's thread, where a plain loop would."""
        worker = self._worker
        if worker.source is not None or (iterable := worker.iterable) is None or worker.stopping:
            return
        # A DataLoader with persistent workers has one iterator, which `iter` resets.
        for other in _workers.copy():
            if other.iterable is iterable and other.consumer == threading.get_ident():
                other.limit = 0
                other.wait(_SIZED_PATIENCE_SECONDS)
        worker.source = iter(iterable)

    def take(self) -> Any:
        worker, ready = self._worker, self._worker.ready
        self._settings.check_process()
        if worker.thread is None and not worker.stopping:
            self.open()
            worker.start()
        while not worker.stopping:
            worker.consumer = threading.get_ident()
            worker.asked = self._taken + 1
            worker.allow(self._taken + self._settings.depth)
            if (item := ready[0] if ready else None) is None:
                with contextlib.suppress(queue.Empty):
                    worker.arrivals.get(timeout=_SIGNAL_SECONDS)
                continue
            if not isinstance(item, _Item):
                self._has_run_out, worker.stopping = isinstance(item, StopIteration), True
                try:
                    raise item
                finally:
                    del item  # The error's traceback holds this frame, and so would hold itself.
                    ready.clear()
            result = self._deliver(item)
            if ready and ready[0] is item:  # Or else another thread has taken it.
                del ready[0]
                self._taken += 1
                self._position = item.position
                return result
        if self.is_superseded:
            raise ExchangeError(
                "the prefetcher's position has been set while this loop was running; start a new "
                "loop over it"
            )
        raise StopIteration

    def _deliver(self, item: CopiedTree) -> Any:
        worker, settings = self._worker, self._settings
        try:
            result = item.deliver(settings.delivery)
            if (gpu := settings.gpu) is not None:
                from interop.backends.cuda.native import progress_of

                stream = settings.delivery.target.current_stream(gpu)
                worker.progress[self._taken] = progress_of(stream, gpu.index)
        except Exception:
            worker.stop()
            raise
        worker.allow(self._taken + 1 + settings.depth)
        return result

    def pause(self) -> None:
        """Leaves the source alone until the next `take`."""
        self._worker.limit = 0
        self._worker.wait(self._worker.patience)

    def stop(self) -> None:
        self._worker.stop()

    def join(self) -> None:
        thread = self._worker.thread
        if thread is not None and thread is not threading.current_thread():
            thread.join()


class _Worker:
    """The thread's side. It holds its Pass only weakly, so that the Pass can be dropped."""

    def __init__(
        self, owner: Pass, iterable: Iterable[object], request: Request, settings: Settings
    ) -> None:
        self.iterable: Iterable[object] | None = iterable
        self.source: Iterator[object] | None = None
        self.thread: threading.Thread | None = None
        self.consumer = 0
        self.first_position: Position | None = None
        self.last_position: Position | None = None  # Once the source has run out.
        self.ready: deque[_Item | BaseException] = deque()
        self.arrivals: queue.SimpleQueue[object] = queue.SimpleQueue()
        # The consumer's GPU work when it took each item, which the copies must not outrun.
        self.progress: dict[int, Event | None] = {}
        self.limit = 0  # How many items may have been pulled.
        self.asked = 0  # How many the consumer has taken, or is waiting for.
        self.stopping = False
        self.busy_since: float | None = None
        self.converting = threading.Lock()
        self.patience = _UNSIZED_PATIENCE_SECONDS
        if isinstance(iterable, Sized):
            self.patience = _SIZED_PATIENCE_SECONDS
        self._request, self._settings = request, settings
        self._wakes: queue.SimpleQueue[object] = queue.SimpleQueue()
        # Unlike `__del__`, a callback in C cannot be interrupted.
        self._owner = weakref.ref(owner, self._wakes.put)
        self._claim = threading.Lock()
        self._draws = DrawWatch()

    def start(self) -> None:
        """May be called again if it was interrupted, since only the first thread does anything."""
        variables = self._settings.variables.copy()
        for variable, value in contextvars.copy_context().items():
            variables.run(variable.set, value)
        arguments = self._run, current_modes()
        thread = threading.Thread(None, variables.run, "interop-prefetch", arguments, daemon=True)
        # Ctrl-C inside `Thread.start` can leave the thread stuck, and lands only on the main one.
        _thread.start_new_thread(self._launch, (thread,))

    def _launch(self, thread: threading.Thread) -> None:
        try:
            thread.start()
        except RuntimeError as error:  # No room for another, or Python is closing.
            self.ready.append(error)
            _wake(self.arrivals)

    def allow(self, count: int) -> None:
        self.limit = count
        _wake(self._wakes)

    def stop(self) -> None:
        """Takes no lock, since the collector may call it from anywhere."""
        self.stopping = True
        if self._claim.acquire(blocking=False):
            self.iterable = self.source = None
        self.ready.clear()
        _wake(self._wakes)
        _wake(self.arrivals)

    def wait(self, patience: float) -> None:
        """Until the thread has left the source, or has been in there for this long."""
        is_consumer = (
            self.consumer == threading.get_ident() and self._settings.process == os.getpid()
        )
        while is_consumer and self in _workers:
            if (since := self.busy_since) is None:
                if not self.stopping:  # Or else it has yet to wake, and drop the source.
                    return
            elif time.monotonic() - since > patience:
                return
            time.sleep(_POLL_SECONDS)

    def _run(self, modes: list[Mode]) -> None:
        if not self._claim.acquire(blocking=False):
            return
        try:
            _workers.add(self)
            self.thread = threading.current_thread()
            if (end := self._use_source(modes)) is not None:
                self.ready.append(end)
            if self.stopping:
                self.ready.clear()
        finally:
            _workers.discard(self)
            _wake(self.arrivals)

    def _use_source(self, modes: list[Mode]) -> BaseException | None:
        """What ended the source, if it was not stopped."""
        try:
            with contextlib.ExitStack() as stack:
                for mode in modes:
                    stack.enter_context(mode())
                self._produce(stack)
        except StopIteration as end:
            return end.with_traceback(None)
        except BaseException as error:
            self.iterable = None
            return error
        return None

    def _produce(self, stack: contextlib.ExitStack) -> None:
        # The source is dropped on this thread, since a generator may then reset a variable.
        getter = getter_of(self.iterable, self.source)
        try:
            self.first_position = position_from(getter)
            for index, stream in enumerate(stack.enter_context(self._settings.streams())):
                if not self._await_turn(index):
                    break
                self._convert(self._pull(), position_from(getter), stream)
            self.iterable = None
        except StopIteration:
            self.last_position = position_from(getter)
            raise
        finally:
            self.source = getter = None

    def _await_turn(self, index: int) -> bool:
        while True:
            # Set before `limit` is read, so that a consumer who lowers that sees one or the other.
            self.busy_since = time.monotonic()
            if self.stopping or self._owner() is None:
                return False
            if not self._may_pull(index):
                self.busy_since = None
                self._wakes.get()
            elif progress := self.progress.pop(index - self._settings.depth, None):
                with holding(self.converting):
                    if not self.stopping:
                        progress.wait()
            else:
                return True

    def _may_pull(self, index: int) -> bool:
        return index < self.limit and (index < self.asked or self._draws.allows_reading_ahead())

    def _pull(self) -> object:
        assert self.source is not None
        started = time.monotonic()
        item = self._draws.pull(self.source)
        self.patience = max(self.patience, 2 * (time.monotonic() - started))
        return item

    def _convert(self, item: object, position: Position | None, stream: object) -> None:
        with holding(self.converting):
            if self.stopping:
                return
            self._request.stream = stream
            copied = _Item(item, self._request)
            copied.position = position
            self.ready.append(copied)
        _wake(self.arrivals)


def _wake(waiter: queue.SimpleQueue[object]) -> None:
    if waiter.empty():
        waiter.put(None)


@atexit.register
def _stop_workers() -> None:
    """Python ends a daemon thread by unwinding it, which native code does not survive."""
    workers = _workers.copy()
    for worker in workers:
        worker.stop()
    for worker in workers:
        with holding(worker.converting):
            pass
        if worker.thread is not None:
            _end(worker.thread)


def _end(thread: threading.Thread) -> None:
    """Makes a source raise once it is back in Python, and waits for as long as it computes."""
    thread.join(_IDLE_SECONDS)
    if not thread.is_alive() or thread.ident is None:
        return
    # Linux's name for a thread's CPU clock. Unlike a pthread_t, it is safe after the thread ends.
    clock = ~(thread.native_id or 0) << 3 | 6
    exit_now = ctypes.py_object(SystemExit)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident), exit_now)
    with contextlib.suppress(OSError):
        used = None
        while used != (used := time.clock_gettime_ns(clock)):
            thread.join(_IDLE_SECONDS)


os.register_at_fork(after_in_child=_workers.clear)
