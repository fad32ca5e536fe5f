"""The order of a timing's events. Each test compares events with each other, never with a limit."""

import itertools
import time
from types import SimpleNamespace

import cupy
import numpy as np
import pytest

from interop.bench import gpu_timing
from interop.bench.gpu_timing import Hold, HoldTimeoutError, Stopwatch
from tests.backends.cuda.support import (
    STREAM_WAITS,
    fails_without,
    fill,
    filled,
    new_stream,
    queue_read,
    read,
    stall,
)

LAUNCHES, MEMSETS = "cuLaunchKernel", "cuMemsetD8Async"


def in_order(*events):
    for event in events:
        event.synchronize()
    return all(cupy.cuda.get_elapsed_time(*pair) >= 0 for pair in itertools.pairwise(events))


def marked_work(stream, marks):
    """A call that queues some work between two events, and appends those to `marks`."""

    def call():
        marks.append(stream.record())
        stall(stream)
        marks.append(stream.record())

    return call


def times_out(function):
    try:
        function()
    except HoldTimeoutError:
        return True
    return False


@pytest.fixture
def patient(monkeypatch):
    """However busy the host is, only a wait makes a hold time out."""
    monkeypatch.setattr(gpu_timing, "MOST_HELD_CYCLES", 1 << 34)


@pytest.mark.usefixtures("patient")
def test_held_work_starts_only_when_it_is_released(a):
    array, hold = filled(1), Hold(a)
    reader = new_stream()
    read(array.data.ptr, reader)  # So that the next read allocates nothing.
    with hold.holding():
        fill(array, 2, a)
        assert read(array.data.ptr, reader) == {1} and not a.done
    assert a.done and read(array.data.ptr, reader) == {2}


@fails_without(LAUNCHES)
@pytest.mark.parametrize("waits_for", ["stream", "event", "device"])
def test_a_call_that_waits_ends_the_hold_and_gives_no_time(a, waits_for):
    waits = {
        "stream": a.synchronize,
        "event": lambda: a.record().synchronize(),
        "device": cupy.cuda.Device().synchronize,
    }
    watch = Stopwatch([a], [0])
    assert times_out(lambda: watch.by_device(waits[waits_for], 2, cold=False))


def test_a_hold_is_good_again_after_a_timeout_or_an_error(a, request):
    watch = Stopwatch([a], [0])
    assert times_out(lambda: watch.by_device(a.synchronize, 1, cold=False))
    request.getfixturevalue("patient")
    assert watch.by_device(lambda: stall(a), 1, cold=False).total > 0
    with pytest.raises(StopIteration):
        watch.by_device(iter([0]).__next__, 1, cold=False)
    assert a.done and not watch._hold._timed_out[0]


@pytest.mark.usefixtures("patient")
@pytest.mark.parametrize("cold", [False, True])
def test_the_events_enclose_the_timed_calls_and_not_the_warm_up(a, cold):
    watch, marks = Stopwatch([a], [0]), []
    times = watch.by_device(marked_work(a, marks), 3, cold=cold)
    assert len(marks) == 8 and in_order(*marks[:2], watch.start, *marks[2:], watch.end)
    assert not in_order(watch.start, marks[0])
    assert times.total == cupy.cuda.get_elapsed_time(watch.start, watch.end) / 1e3 / 3


@fails_without(LAUNCHES)
def test_the_start_is_behind_the_hold(a, patient):
    watch, started = Stopwatch([a], [0]), []
    watch.start.record(a)
    watch.by_device(lambda: started.append(watch.start.done), 2, cold=False)
    assert started[1:] == [False, False]


@fails_without(STREAM_WAITS)
@pytest.mark.parametrize("edge", ["start", "end"])
def test_every_stream_is_between_the_events(a, b, edge, patient):
    watch, marks, started = Stopwatch([a, b], [0]), [], []
    if edge == "start":
        watch.by_device(lambda: started.append(b.done), 1, cold=False)
        assert started == [True, False]
    else:
        watch.by_device(marked_work(b, marks), 2, cold=False)
        assert in_order(watch.start, *marks[2:], watch.end)


@fails_without(MEMSETS)
@pytest.mark.parametrize("clock", ["by_device", "by_host"])
def test_only_a_cold_sample_follows_a_flush_of_the_whole_cache(a, clock, patient):
    watch, size = Stopwatch([a], [0]), cupy.cuda.Device().attributes["L2CacheSize"]
    (filler,) = watch.cache_fillers
    cupy.ndarray(size, "uint8", filler).set(np.full(size, 7, np.uint8))
    cupy.cuda.Device().synchronize()
    with a:  # Fills the pool for the reads, since a new block could wait for the held stream.
        cupy.empty(4 * size, "uint8")
    reads = []
    for cold in (False, True):
        getattr(watch, clock)(lambda: reads.append(queue_read(filler.ptr, a, size)), 1, cold=cold)
    assert [found() for found in reads] == [{7}, {7}, {7}, {0}]


@pytest.mark.usefixtures("patient")
def test_the_hosts_time_is_that_of_the_calls_alone(a, monkeypatch):
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    watch = Stopwatch([a], [0])

    def taking(seconds, function):
        def call():
            clock.now += seconds
            function()

        return call

    monkeypatch.setattr(gpu_timing, "time", clock)
    monkeypatch.setattr(watch, "finish", taking(4000, watch.finish))
    array = filled(0)
    call = taking(1000, lambda: fill(array, 1, a))
    on_device = watch.by_device(call, 4, cold=True)
    assert on_device.host == 1000 > on_device.total
    assert watch.by_host(call, 4, cold=True) == (2000, 1000)


@pytest.mark.hardware
@pytest.mark.usefixtures("patient")
def test_a_slow_host_does_not_slow_the_device(a):
    array = filled(0)
    times = Stopwatch([a], [0]).by_device(
        lambda: (time.sleep(0.2), fill(array, 1, a)), 4, cold=False
    )
    assert times.total < times.host / 2
