"""A foreign stream may be destroyed, and its handle reused, once the call that named it returns.

After each test, the simulator is asked whether it was given a dead handle.
"""

import contextlib
import types

import cupy
import numpy as np
import pytest
from cuda.bindings import driver
from cuda.bindings.driver import CUresult

import interop
from interop.backends.cuda.driver import check
from interop.memory import trim
from tests import cudasim
from tests.backends.cuda.standins import WithInterface, WithTable
from tests.backends.cuda.support import (
    capture,
    fill,
    filled,
    new_stream,
    poll,
    queue_read,
    read,
    slow_fill,
    stall,
    torch_stream,
)


@contextlib.contextmanager
def foreign_stream():
    """A stream whose object does not own it. Its work goes on after it is destroyed."""
    handle = int(check(driver.cuStreamCreate(1), "create a stream"))
    protocol = types.SimpleNamespace(__cuda_stream__=lambda: (0, handle))
    try:
        yield cupy.cuda.Stream.from_external(protocol)
    finally:
        check(driver.cuStreamDestroy(handle), "destroy a stream")


def exported(array, stream):
    tensor = interop.asarray(array)
    tensor.__dlpack__(stream=stream.ptr)
    return tensor


def recorded(array, stream):
    tensor = interop.asarray(array)
    tensor.record_stream(stream)
    return tensor


def under_cupy(array, stream):
    with stream:
        tensor = interop.asarray(array)
        tensor.cupy()
    return tensor


def under_torch(array, stream):
    tensor = interop.asarray(array)
    with torch_stream(stream):
        interop.convert(tensor, "torch")
    return tensor


def from_table(array, stream):
    WithTable.stream = stream
    tensor = interop.asarray(WithTable(array))
    WithTable.stream = cupy.cuda.Stream.null
    return tensor


def from_interface(array, stream):
    tensor = interop.asarray(producer := WithInterface(array, stream=stream.ptr))
    producer.__cuda_array_interface__["stream"] = 1
    return tensor


def with_handle(array, stream):
    return interop.asarray(array, stream=stream.ptr)


CONSUMERS = [exported, recorded, under_cupy, under_torch, with_handle]


@pytest.fixture(params=["dead", "reused"])
def successor(request):
    """Makes the next stream, which gets the destroyed one's handle, or does nothing."""
    return new_stream if request.param == "reused" else lambda: None


@pytest.mark.parametrize("name", [*CONSUMERS, from_table, from_interface])
@pytest.mark.parametrize("use", ["copy", "synchronize"])
def test_later_work_follows_a_stream_that_is_gone(name, use, successor, a):
    array, dst = filled(1), filled(0)
    with foreign_stream() as stream:
        tensor = name(array, stream)
        slow_fill(array, 2, stream)
    stream = successor() or a
    with stream:
        if use == "copy":
            interop.copy(dst, tensor)
        else:
            tensor.synchronize()
    assert read((dst if use == "copy" else array).data.ptr, stream) == {2}


@pytest.mark.parametrize("name", CONSUMERS)
def test_memory_outlives_a_read_on_a_stream_that_is_gone(name, successor, pool):
    snapshot = filled(0)
    with foreign_stream() as stream:
        tensor = name(filled(1), stream)
        stall(stream)
        snapshot.data.copy_from_async(tensor.data_ptr, 256, stream)
    del tensor
    with successor() or cupy.cuda.Stream.null:
        poll()
    others = [filled(9) for _ in range(3)]
    cupy.cuda.Device().synchronize()
    assert set(snapshot.get()) == {1}
    del others, snapshot
    trim()
    assert pool.used_bytes() == 0


@pytest.mark.parametrize("allocator", ["cupy", "stream-ordered"])
def test_memory_outlives_the_stream_that_allocated_it(allocator, successor):
    with foreign_stream() as stream:
        stall(stream)
        tensor = interop.zeros(256, "uint8", device="cuda", stream=stream.ptr, allocator=allocator)
    other = successor()
    assert set(tensor.to("cpu", stream=other).tolist()) == {0}
    del tensor
    trim()


@pytest.mark.parametrize("old_driver", [False, pytest.param(True, marks=pytest.mark.simulator)])
def test_a_consumer_that_gave_only_a_handle_is_ordered_both_ways(old_driver, a, b):
    with a:
        array, before, source = filled(1), filled(0), filled(3)
        tensor = exported(array, b)
    with contextlib.ExitStack() as stack:
        for call in ("cuCtxRecordEvent", "cuCtxWaitEvent") * old_driver:
            stack.enter_context(cudasim.failing(call, CUresult.CUDA_ERROR_NOT_SUPPORTED, times=99))
        slow_fill(array, 2, b)
        with a:
            interop.copy(before, tensor)
            stall(a)
            interop.copy(tensor, source)
        assert a.done == old_driver
    assert (read(array.data.ptr, b), read(before.data.ptr, a)) == ({3}, {2})


@pytest.mark.simulator
def test_work_that_stays_on_one_foreign_stream_involves_no_other(pool):
    calls = ("cuCtxRecordEvent", "cuCtxWaitEvent", "device-wide wait")
    before = [*map(cudasim.count, calls)]
    with foreign_stream() as stream:
        for byte in range(3):
            tensor = interop.asarray(np.full(256, byte, "u1"), device="cuda", stream=stream.ptr)
            assert set(tensor[::-1].to("cpu", stream=stream.ptr).tolist()) == {byte}
    assert [*map(cudasim.count, calls)] == before


@pytest.mark.simulator
def test_torchs_own_streams_last(a):
    array, before = filled(1), cudasim.count("cuCtxRecordEvent")
    tensor = interop.asarray(array)
    with torch_stream(None) as stream:
        tensor.__dlpack__(stream=stream.ptr)
    slow_fill(array, 2, stream)
    assert set(tensor.tolist()) == {2} and cudasim.count("cuCtxRecordEvent") == before


def test_a_release_for_the_whole_device_waits_for_a_capture_to_end(pool, a, b):
    array, tensor = filled(0), exported(filled(1), b)
    with capture(a) as graphs:
        del tensor
        trim()
        fill(array, 5, a)
    graphs[0].launch(a)
    assert queue_read(array.data.ptr, a)() == {5}
    del array
    trim()
    assert pool.used_bytes() == 0


@pytest.mark.simulator
def test_the_simulator_gives_a_destroyed_handle_to_a_stream_with_another_id():
    with foreign_stream() as stream:
        first = int(check(driver.cuStreamGetId(stream.ptr), "identify"))
    other = new_stream()
    assert other.ptr == stream.ptr
    assert int(check(driver.cuStreamGetId(other.ptr), "identify")) != first
