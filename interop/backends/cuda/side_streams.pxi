# Streams of our own, for work that runs beside the user's.

import contextlib
import functools
import itertools

import cupy

from interop.backends.cuda.context import relaxed_capture

MOST_STREAMS = 8

# Streams are reused for good, since a pool keeps a freed block for the stream that allocated it.
cdef dict idle = {}


def side_streams(int ordinal, count):
    """Makes contexts for other threads. Each gives its thread streams to take in turn for ever.

    It also gives that thread this device, and the CuPy allocator of the thread that calls this.
    """
    return functools.partial(_in_use, ordinal, count, cupy.cuda.get_allocator())


@contextlib.contextmanager
def _in_use(int ordinal, count, allocator):
    spare, streams = idle.setdefault(ordinal, []), []
    try:
        try:
            cupy.cuda.Device(ordinal).use()
            for _ in range(min(count, MOST_STREAMS)):
                streams.append(spare.pop() if spare else new_side_stream(ordinal))
        except RuntimeError as error:
            raise DeviceError(f"CUDA could not make a stream on cuda:{ordinal}: {error}") from error
        with cupy.cuda.using_allocator(allocator), relaxed_capture():
            yield itertools.cycle(streams)
    finally:
        spare.extend(reversed(streams))


cdef object new_side_stream(int ordinal):
    stream = cupy.cuda.Stream(non_blocking=True)
    lasting_stream(stream.ptr, ordinal)
    return stream


def progress_of(stream, int ordinal):
    """An event for the work queued so far on a user's stream, or None during a capture."""
    cdef Stream named = as_stream(stream, ordinal)
    return None if named.is_blocked() else named.record()


def work_stream(Tensor tensor not None, stream):
    """The stream that a copy to or from this tensor would take here, for any thread to use."""
    return new_work(stream, live(tensor).buffer).stream


def use_device(int ordinal):
    """Makes a device current on a thread of our own."""
    cupy.cuda.Device(ordinal).use()
