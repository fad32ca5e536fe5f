"""Device work for tests that needs no kernel, so it behaves alike on hardware and simulated."""

import concurrent.futures
import contextlib
import ctypes
import functools
import inspect
import textwrap

import cupy
import cupyx
import numpy as np
import pytest
from cupy.cuda import runtime

import interop
from interop.backends.cuda.driver import address_of, check
from tests import cudasim
from tests.support import run_script

simulated = True

# What `fails_without` can take away. With the last, every event seems done, so nothing is held.
STREAM_WAITS, HOST_WAITS, HOLDS = "cuStreamWaitEvent", "cuEventSynchronize", "cuEventQuery"

_LaunchHostFunction = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)
_USLEEP = ctypes.cast(ctypes.CDLL(None).usleep, ctypes.c_void_p).value


def new_stream():
    """A stream that not even the legacy stream is ordered with."""
    return cupy.cuda.Stream(non_blocking=True)


def synchronize_devices():
    for ordinal in range(runtime.getDeviceCount()):
        cupy.cuda.Device(ordinal).synchronize()


def stall(stream):
    """Delays what is queued next. A simulated stream is late anyway."""
    # Not through cuda.bindings, some releases of which hold the GIL while the function runs.
    launch = _LaunchHostFunction(address_of("cuLaunchHostFunc"))
    check(launch(stream.ptr, _USLEEP, 0 if simulated else 200_000), "stall")


def filled(byte, size=256):
    """A finished array of equal bytes, from the current stream's pool."""
    array = cupy.empty(size, np.uint8)
    fill(array, byte, cupy.cuda.get_current_stream())
    cupy.cuda.get_current_stream().synchronize()
    return array


def fill(array, byte, stream):
    runtime.memsetAsync(array.data.ptr, byte, array.nbytes, stream.ptr)


def slow_fill(array, byte, stream):
    stall(stream)
    fill(array, byte, stream)


def queue_read(pointer, stream, size=256, *, slow=False):
    """Queues a read of memory. The function returned waits for it, and gives the distinct bytes."""
    with stream:
        snapshot = cupy.empty(size, np.uint8)
    if slow:
        stall(stream)
    runtime.memcpyAsync(snapshot.data.ptr, pointer, size, runtime.memcpyDefault, stream.ptr)
    return lambda: set(snapshot.get(stream).tolist())


def read(pointer, stream, size=256):
    return queue_read(pointer, stream, size)()


@contextlib.contextmanager
def capture(stream, mode=runtime.streamCaptureModeGlobal):
    """Captures, by default in the strictest mode, as torch does. The list gets the graph."""
    graphs = []
    with stream:
        stream.begin_capture(mode)
        try:
            yield graphs
        finally:
            graphs.append(stream.end_capture())


@contextlib.contextmanager
def torch_stream(stream):
    """Makes one of CuPy's streams torch's current one, or with None one of torch's own."""
    import torch

    current = torch.cuda.ExternalStream(stream.ptr) if stream else torch.cuda.Stream()
    with torch.cuda.stream(current):
        yield stream or cupy.cuda.Stream.from_external(current)


@contextlib.contextmanager
def no_whole_device_calls():
    """Each would end any capture on the GPU, as of XLA's steps. Only the simulator counts them."""
    calls = ("cuCtxRecordEvent", "cuCtxWaitEvent", "cuCtxSynchronize") * simulated
    before = [*map(cudasim.count, calls)]
    yield
    assert [*map(cudasim.count, calls)] == before


def in_thread(function):
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        return executor.submit(function).result()


def with_device(source):
    """A script that sees the same kind of device as this process."""
    prelude = "from tests import cudasim; cudasim.install()\n" if simulated else ""
    return prelude + textwrap.dedent(source)


def run_on_device(source, **options):
    return run_script(with_device(source), **options)


def pinned_bytes(byte, size=256):
    array = cupyx.empty_pinned(size, np.uint8)
    array[:] = byte
    return array


def poll():
    """A call that lets the backend release what it can."""
    interop.empty(0, "uint8", device="cuda")


def fails_without(call):
    """Adds a simulated run in which a driver call does nothing, and which the test must notice."""

    def decorate(test):
        @functools.wraps(test)
        def run(*, removed, **arguments):
            if not removed:
                return test(**arguments)
            with cudasim.failing(call, 0, times=2**30), pytest.raises(AssertionError):
                test(**arguments)
            return None

        parameters = [*inspect.signature(test).parameters, "removed"]
        run.__signature__ = inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in parameters]
        )
        without = pytest.param(True, id=f"without {call}", marks=pytest.mark.simulator)
        return pytest.mark.parametrize("removed", [pytest.param(False, id="intact"), without])(run)

    return decorate
