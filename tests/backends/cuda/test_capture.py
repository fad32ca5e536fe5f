"""CUDA graphs: what is captured replays rightly, and the rest is refused before it is queued."""

import time

import numpy as np
import pytest
from cupy.cuda import Stream

import interop
from interop.memory import trim
from tests import cudasim
from tests.backends.cuda.support import (
    capture,
    fill,
    filled,
    in_thread,
    pinned_bytes,
    poll,
    read,
    stall,
)


def assert_replays(graph, src, dst_pointer, stream):
    for byte in (3, 4):
        fill(src, byte, stream)
        graph.launch(stream)
        assert read(dst_pointer, stream) == {byte}


@pytest.mark.parametrize("blocking", [False, True])
def test_import_copy_and_drop(blocking, b):
    stream, src, dst = Stream(non_blocking=not blocking), filled(1), filled(0)
    earlier = [interop.asarray(src, stream=b), interop.asarray(dst)]
    stall(b)
    interop.copy(filled(0), earlier[0], stream=b)  # Leaves events, and releases in the queue.
    with capture(stream) as graphs:
        interop.copy(interop.asarray(dst), interop.convert(src, "cupy"))
        interop.copy(earlier[1], earlier[0])
        earlier.clear()
        poll()
    b.synchronize()
    assert read(dst.data.ptr, stream) == {0}
    assert_replays(graphs[0], src, dst.data.ptr, stream)


@pytest.mark.simulator
def test_capture_asks_about_no_event_and_waits_for_none(a):
    src, dst = filled(1), filled(0)
    interop.copy(dst, src)
    calls = ("cuEventQuery", "cuEventSynchronize", "cuStreamWaitEvent", "cuEventRecord")
    before = [*map(cudasim.count, calls)]
    with capture(a):
        interop.copy(dst, src)
        interop.copy(dst, src)
    assert [*map(cudasim.count, calls)] == before


def test_a_kernel_may_be_loaded_and_memory_allocated_during_capture(pool, a):
    src = filled(1)
    with capture(a) as graphs:
        result = interop.asarray(src).view("int8").astype("uint64").astype("uint8")
    assert_replays(graphs[0], src, result.data_ptr, a)


def test_memory_allocated_during_capture_lives_as_long_as_the_graph(pool, a):
    with a:
        src, dst = filled(1), filled(0)
    with capture(a) as graphs:
        interop.copy(dst, interop.asarray(src, copy=True))
        interop.copy(dst[1:], dst[:-1])  # Through scratch.
    trim()
    with a:
        others = [filled(9) for _ in range(3)]
    assert_replays(graphs[0], src, dst.data.ptr, a)
    assert [read(other.data.ptr, a) for other in others] == [{9}] * 3
    del others, src, dst
    graphs.clear()
    deadline = time.monotonic() + 60  # The driver reports a graph's end from a thread of its own.
    while pool.used_bytes() and time.monotonic() < deadline:
        trim()
    assert pool.used_bytes() == 0


def test_pinned_transfers_are_captured_when_they_do_not_block(a):
    up, down, device = pinned_bytes(1), pinned_bytes(0), filled(0)
    with capture(a) as graphs:
        interop.copy(device, up, non_blocking=True)
        interop.copy(down, device, non_blocking=True)
    up[:] = 5
    graphs[0].launch(a)
    a.synchronize()
    assert set(down) == {5}


def test_work_on_a_forked_stream_is_joined_with_the_operands_stream(a, b):
    src, dst = filled(1), filled(0)
    with capture(a) as graphs:
        b.wait_event(a.record())
        interop.copy(dst, src, stream=b)
    assert_replays(graphs[0], src, dst.data.ptr, a)


REFUSED = {
    "pageable upload": lambda device, pinned, b: interop.copy(device, np.ones(256, np.uint8)),
    "pageable download": lambda device, pinned, b: interop.convert(device, "numpy"),
    "blocking upload": lambda device, pinned, b: interop.copy(device, pinned),
    "blocking download": lambda device, pinned, b: interop.copy(pinned, device),
    "host copy": lambda device, pinned, b: interop.asarray(pinned, device="pinned", copy=True),
    "synchronize": lambda device, pinned, b: interop.asarray(device).synchronize(),
    "uncaptured stream": lambda device, pinned, b: interop.copy(device, device[::-1], stream=b),
}


@pytest.mark.parametrize("action", REFUSED)
def test_what_cannot_be_captured_is_refused_and_leaves_the_graph_empty(action, a, b):
    device, pinned = filled(0), pinned_bytes(1)
    with capture(a) as graphs, pytest.raises(interop.InteropError, match="CUDA graph"):
        REFUSED[action](device, pinned, b)
    graphs[0].launch(a)
    assert (read(device.data.ptr, a), set(pinned)) == ({0}, {1})


def test_the_default_stream_is_refused_while_a_blocking_stream_captures():
    dst, src = interop.asarray(filled(0)), interop.asarray(filled(1))
    with capture(Stream()), pytest.raises(interop.InteropError, match="default stream"):
        interop.copy(dst, src, stream=0)


@pytest.mark.two_gpus
def test_a_copy_between_devices_that_needs_both_is_refused(a):
    src, dst = interop.zeros(256, "uint8", device="cuda:1"), filled(0)
    with capture(a), pytest.raises(interop.InteropError, match="between two GPUs"):
        interop.copy(dst, src[::-1])


def test_another_threads_work_does_not_spoil_a_capture(pool, a, b):
    def round_trip():
        with b:
            return interop.asarray(np.arange(5), device="cuda").tolist()

    with capture(a):
        assert in_thread(round_trip) == [0, 1, 2, 3, 4]


def test_a_release_that_needs_the_capturing_stream_is_put_off(pool, a, b):
    tensor = interop.asarray(filled(1))
    tensor.record_stream(a)
    with capture(a):
        del tensor
        with b:
            poll()
        trim()
        assert pool.used_bytes()
    trim()
    assert not pool.used_bytes()
