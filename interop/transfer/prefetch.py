"""Converts the items of an iterable ahead of their consumer."""

import atexit
import contextlib
import contextvars
import itertools
import operator
import os
import queue
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Self

from interop.core.device import Device
from interop.errors import ArgumentError, ArgumentTypeError, ExchangeError
from interop.routing.request import Request, request_ahead
from interop.routing.tree_conversion import CopiedTree

if TYPE_CHECKING:
    from interop.backends.cuda.streams import Event

_EXIT_SECONDS = 1.0  # How long the interpreter's exit waits for a source that is not yielding.


def prefetch(
    iterable: Iterable[object],
    to: str,
    *,
    dtype: object = None,
    device: object = None,
    depth: int = 2,
    allocator: object = None,
    saturate: bool = False,
) -> "Prefetcher":
    """Yields `convert(item, to, copy=True, ...)` for each item, made up to `depth` items ahead.

    A thread pulls the items and copies them, on side streams if they go to a GPU. An item has been
    read before the next is pulled, so the source may reuse its buffers. Each result is ready on
    the stream that is current when it is yielded, and an error is raised in its item's place.
    """
    try:
        depth = operator.index(depth)
    except TypeError:
        raise ArgumentTypeError(f"depth must be an integer, not {depth!r}") from None
    if depth < 1:
        raise ArgumentError(f"depth must be at least 1, not {depth}")
    if not isinstance(iterable, Iterable) and not hasattr(iterable, "__getitem__"):
        raise ArgumentTypeError(f"a {type(iterable).__name__} is not iterable")
    request = request_ahead(to, dtype, device, allocator, saturate)
    if device is None and "cpu" not in request.target.describe()["devices"]:
        request = request_ahead(to, dtype, "cuda", allocator, saturate)
    delivery = request_ahead(to, None, None, None, False)
    return Prefetcher(_Worker(iter(iterable), request, depth), delivery)


class Prefetcher(Iterator[Any]):
    """The iterator that `prefetch` returns. Closing or dropping it stops its thread."""

    def __init__(self, worker: "_Worker", delivery: Request) -> None:
        self._worker = worker
        self._delivery = delivery
        self._process = os.getpid()
        worker.start()
        weakref.finalize(self, worker.stop)

    def __next__(self) -> Any:
        worker = self._worker
        if os.getpid() != self._process:
            raise ExchangeError("a prefetcher cannot be used across a fork; make one in the child")
        if worker.stopping:
            raise StopIteration
        item = worker.ready.get()
        try:
            if isinstance(item, BaseException):
                raise item
            result = item.deliver(self._delivery)
            worker.permits.put(self._consumer_progress())
        except BaseException:
            worker.stop()
            raise
        finally:
            del item  # An error's traceback would hold this frame, and so the error itself.
        return result

    def _consumer_progress(self) -> "Event | None":
        if (gpu := self._worker.gpu) is None:
            return None
        from interop.backends.cuda.side_streams import progress_of

        return progress_of(self._delivery.target.current_stream(gpu), gpu.index)

    def close(self) -> None:
        """Drops what was made ahead, and waits until the thread has left the source."""
        self._worker.stop()
        if threading.current_thread() is not self._worker:
            self._worker.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Worker(threading.Thread):
    """Holds no reference to its Prefetcher, which can therefore be dropped."""

    def __init__(self, source: Iterator[object], request: Request, depth: int) -> None:
        super().__init__(name="interop-prefetch", daemon=True)
        device = request.device
        self.gpu: Device | None = device if device and device.type == "cuda" else None
        self.ready: queue.SimpleQueue[CopiedTree | BaseException] = queue.SimpleQueue()
        # One for each item taken. Its event keeps the copies from outrunning the consumer's GPU.
        self.permits: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self.converting = threading.Lock()
        self.stopping = False
        self._source = source
        self._request = request
        self._depth = depth
        self._streams = _streams_for(self.gpu, depth)
        self._variables = contextvars.copy_context()

    def stop(self) -> None:
        """Takes no lock, since the collector may call it from anywhere."""
        self.stopping = True
        self.permits.put(None)
        with contextlib.suppress(queue.Empty):
            while True:
                self.ready.get_nowait()
        self.ready.put(StopIteration())

    def run(self) -> None:
        # The source is also dropped in there, since a generator may then reset a variable.
        self._variables.run(self._use_source)

    def _use_source(self) -> None:
        try:
            self._produce()
        except BaseException as error:
            self.ready.put(error)
        finally:
            self._source = iter(())
        if self.stopping:
            self.stop()

    def _produce(self) -> None:
        with self._streams as streams:
            for index, stream in enumerate(streams):
                if index >= self._depth and (progress := self.permits.get()):
                    with self.converting:
                        if not self.stopping:
                            progress.wait()
                if self.stopping:
                    return
                self._convert(next(self._source), stream)

    def _convert(self, item: object, stream: object) -> None:
        request = self._request
        with self.converting:
            if self.stopping:
                return
            request.stream = stream
            converted = CopiedTree(item, request)
        self.ready.put(converted)


def _streams_for(gpu: Device | None, depth: int) -> AbstractContextManager[Iterator[object]]:
    if gpu is None:
        return contextlib.nullcontext(itertools.repeat(None))
    from interop.backends.cuda.side_streams import side_streams

    # An item is handed over by waiting for its stream, so later items need other streams.
    return side_streams(gpu.index, depth + 1)


@atexit.register
def _stop_workers() -> None:
    """Python ends a daemon thread by unwinding it, which native code does not survive."""
    workers = [thread for thread in threading.enumerate() if isinstance(thread, _Worker)]
    for worker in workers:
        worker.stop()
    for worker in workers:
        with worker.converting:
            pass
        worker.join(_EXIT_SECONDS)
