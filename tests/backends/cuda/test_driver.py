"""What the simulator and the backend assume of the driver and CuPy. On hardware, this is proof."""

import cupy
import numpy as np
import pytest
from cuda.bindings import driver
from cuda.bindings.driver import CUpointer_attribute as Attribute
from cuda.bindings.driver import CUresult
from cupy.cuda import Event, Stream, runtime

from interop.backends.cuda.driver import check
from tests.backends.cuda.support import (
    capture,
    fill,
    filled,
    in_thread,
    new_stream,
    queue_read,
    read,
    run_on_device,
    slow_fill,
    stall,
)


def test_streams_are_not_ordered_with_each_other(a, b):
    array = filled(1)
    slow_fill(array, 2, a)
    assert read(array.data.ptr, b) == {1}
    assert read(array.data.ptr, a) == {2}


def test_a_wait_covers_what_the_event_held_when_it_was_queued(a, b):
    array, event = filled(1), Event()
    slow_fill(array, 2, a)
    event.record(a)
    b.wait_event(event)
    slow_fill(array, 3, a)
    event.record(a)
    assert read(array.data.ptr, b) == {2}


def test_an_event_is_done_once_its_work_is(a):
    assert Event().done
    stall(a)
    event = a.record()
    assert not event.done
    a.synchronize()
    assert event.done


def test_an_event_outlives_its_stream(b):
    array, stream = filled(1), new_stream()
    slow_fill(array, 2, stream)
    event = stream.record()
    del stream
    b.wait_event(event)
    assert read(array.data.ptr, b) == {2}


@pytest.mark.parametrize("make", [Stream, lambda: Stream.ptds], ids=["blocking", "per-thread"])
def test_the_legacy_stream_is_ordered_with_blocking_streams(make):
    array, stream = filled(1), make()
    slow_fill(array, 2, stream)
    assert read(array.data.ptr, Stream.null) == {2}
    slow_fill(array, 3, Stream.null)
    assert read(array.data.ptr, stream) == {3}


def test_the_legacy_stream_is_not_ordered_with_non_blocking_streams(a):
    array = filled(1)
    slow_fill(array, 2, a)
    assert read(array.data.ptr, Stream.null) == {1}


def test_handle_two_is_another_stream_in_each_thread():
    array = filled(1)
    slow_fill(array, 2, Stream.ptds)
    assert in_thread(lambda: read(array.data.ptr, Stream.ptds)) == {1}


def test_an_event_on_the_legacy_stream_covers_other_threads_streams(a):
    array = filled(1)
    slow_fill(array, 2, Stream.ptds)
    a.wait_event(in_thread(Stream.null.record))
    assert read(array.data.ptr, a) == {2}


def test_pinned_memory_has_one_address_and_a_known_extent():
    names = [
        Attribute.CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        Attribute.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        Attribute.CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    ]
    pinned = cupy.cuda.alloc_pinned_memory(4096)
    found = check(driver.cuPointerGetAttributes(3, names, pinned.ptr + 4), "describe")
    on_device, start, size = map(int, found)
    assert on_device == pinned.ptr + 4 and start <= pinned.ptr <= start + size - 4096


def test_pinned_memory_is_read_when_the_copy_runs(a):
    array, pinned = filled(0), cupy.cuda.alloc_pinned_memory(256)
    host = np.frombuffer(pinned, np.uint8, 256)
    host[:] = 1
    stall(a)
    array.data.copy_from_host_async(pinned.ptr, 256, a)
    host[:] = 2
    assert read(array.data.ptr, a) == {2}


def test_the_pool_reuses_a_block_that_another_stream_still_reads(pool, a, b):
    with a:
        array = filled(1)
        result = queue_read(array.data.ptr, b, slow=True)
        del array
        filled(2)
    assert result() == {2}


def test_pointer_attributes_tell_the_kinds_of_memory_apart():
    names = [
        Attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        Attribute.CU_POINTER_ATTRIBUTE_IS_MANAGED,
    ]

    def describe(pointer):
        return [*map(int, check(driver.cuPointerGetAttributes(2, names, pointer), "describe"))]

    memory = [filled(0).data, cupy.cuda.alloc_pinned_memory(8), cupy.cuda.malloc_managed(8)]
    assert [describe(block.ptr + 4) for block in memory] == [[2, 0], [1, 0], [2, 1]]
    pageable = np.zeros(8)
    assert describe(pageable.ctypes.data) == [0, 0]


def test_captured_work_runs_at_each_launch_and_not_before(a, b):
    array = filled(1)
    with capture(a) as graphs:
        b.wait_event(a.record())
        assert b.is_capturing()
        fill(array, 2, b)
        a.wait_event(b.record())
    assert read(array.data.ptr, a) == {1}
    for _ in range(2):
        fill(array, 0, a)
        graphs[0].launch(a)
        assert read(array.data.ptr, a) == {2}


FORBIDDEN = {
    "allocate": lambda stream, event: driver.cuMemAlloc(256),
    "query an event": lambda stream, event: driver.cuEventQuery(event.ptr),
    "synchronize": lambda stream, event: driver.cuStreamSynchronize(stream.ptr),
    "wait for outside work": lambda stream, event: driver.cuStreamWaitEvent(
        stream.ptr, event.ptr, 0
    ),
}


@pytest.mark.parametrize("action", FORBIDDEN)
def test_capture_is_spoiled_by(action, a, b):
    stall(b)
    event = b.record()
    with pytest.raises(runtime.CUDARuntimeError, match="CaptureInvalidated"), capture(a):
        result = FORBIDDEN[action](a, event)[0]
    assert result != CUresult.CUDA_SUCCESS


def test_a_relaxed_thread_may_query_outside_events_during_capture(a, b):
    event = b.record()
    b.synchronize()
    relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    with capture(a):
        mode = check(driver.cuThreadExchangeStreamCaptureMode(relaxed), "relax")
        assert event.done
        check(driver.cuThreadExchangeStreamCaptureMode(mode), "restore")


def test_a_capturing_stream_tells_its_context(a):
    with capture(a):
        assert int(check(driver.cuStreamGetCtx(a.ptr), "get the context"))


def test_the_legacy_stream_is_unusable_while_a_blocking_stream_captures():
    array, implicit = filled(0), CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
    with capture(Stream()):
        assert driver.cuStreamIsCapturing(1)[0] == implicit
    with pytest.raises(runtime.CUDARuntimeError, match="CaptureInvalidated"), capture(Stream()):
        result = driver.cuMemsetD8Async(array.data.ptr, 0, 1, 1)[0]
    assert result == implicit


def test_a_forked_stream_must_rejoin_its_capture(a, b):
    array = filled(0)
    with pytest.raises(runtime.CUDARuntimeError, match="CaptureUnjoined"), capture(a):
        b.wait_event(a.record())
        fill(array, 1, b)


def test_an_event_for_the_context_covers_every_stream_even_a_destroyed_one(a, b):
    array, stream, event = filled(1), new_stream(), Event()
    context = check(driver.cuCtxGetCurrent(), "get the context")
    slow_fill(array, 2, stream)
    del stream
    check(driver.cuCtxRecordEvent(context, event.ptr), "record")
    a.wait_event(event)
    assert read(array.data.ptr, a) == {2}
    slow_fill(array, 3, a)
    event.record(a)
    check(driver.cuCtxWaitEvent(context, event.ptr), "wait")
    assert read(array.data.ptr, b) == {3}


def test_a_new_thread_has_no_context():
    assert not int(in_thread(lambda: check(driver.cuCtxGetCurrent(), "get the context")))


@pytest.mark.two_gpus
def test_an_event_is_recorded_on_its_own_device_and_awaited_on_any(a):
    with cupy.cuda.Device(1):
        array, other, event = filled(1), new_stream(), Event()
        slow_fill(array, 2, other)
        event.record(other)
        context = check(driver.cuCtxGetCurrent(), "get the context")
    assert int(check(driver.cuStreamGetCtx(other.ptr), "get the context")) == int(context)
    assert driver.cuEventRecord(event.ptr, a.ptr)[0] == CUresult.CUDA_ERROR_INVALID_HANDLE
    a.wait_event(event)
    assert read(array.data.ptr, a) == {2}


def test_a_child_has_cuda_only_if_its_parent_had_not_started_it():
    printed = run_on_device("""
        import os
        from cuda.bindings import driver
        for _ in range(2):
            if not os.fork():
                os._exit(int(driver.cuInit(0)[0]))
            print(os.waitstatus_to_exitcode(os.wait()[1]))
            driver.cuInit(0)
    """)
    assert printed.split() == ["0", str(int(CUresult.CUDA_ERROR_NOT_INITIALIZED))]
