"""Memory outlives the work that uses it, and is then released with no wait for a whole device."""

import ctypes
import gc
import weakref

import cupy
import numpy as np
import pytest
from cupy.cuda import Stream

import interop
from interop.memory import trim
from tests import cudasim
from tests.backends.cuda.standins import WithDLPack, WithInterface, WithTable, raw_producer
from tests.backends.cuda.support import (
    HOLDS,
    fails_without,
    filled,
    in_thread,
    new_stream,
    pinned_bytes,
    poll,
    queue_read,
    read,
    run_on_device,
    stall,
)
from tests.dlpack.producers import contents, rename_capsule

USED = b"used_dltensor"
SOURCES = {
    "ours": lambda array: interop.asarray(array, copy=True),
    "cupy": interop.asarray,
    "dlpack": lambda array: interop.asarray(WithDLPack(array, cupy.cuda.get_current_stream())),
    "interface": lambda array: interop.asarray(WithInterface(array)),
    "interface with a stream": lambda array: interop.asarray(
        WithInterface(array, stream=cupy.cuda.get_current_stream().ptr)
    ),
}
CONSUMERS = {
    "record_stream": lambda tensor, stream: tensor.record_stream(stream),
    "dlpack": lambda tensor, stream: tensor.__dlpack__(stream=stream.ptr),
    "convert": lambda tensor, stream: interop.convert(tensor, "cupy", stream=stream),
}


def scribble(stream):
    """Overwrites whatever blocks the stream's pool would hand out next."""
    poll()
    with stream:
        return [filled(9) for _ in range(3)]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("consumer", CONSUMERS)
@fails_without(HOLDS)
def test_dropped_memory_outlives_a_read_on_another_stream(source, consumer, pool, a, b):
    with a:
        tensor = SOURCES[source](filled(1))
        CONSUMERS[consumer](tensor, b)
    result = queue_read(tensor.data_ptr, b, slow=True)
    del tensor
    scribble(a)
    assert result() == {1}


@pytest.mark.parametrize("source", ["cupy", "interface with a stream"])
@fails_without(HOLDS)
def test_imported_memory_outlives_our_own_read(source, pool, a, b):
    read_and_drop(source, a, b)


@pytest.mark.parametrize("source", ["dlpack", "interface"])
def test_so_does_that_of_a_producer_that_hides_its_stream(source, pool, a, b):
    read_and_drop(source, a, b)


def read_and_drop(source, a, b):
    with a:
        array = filled(1)
    with b:
        dst = filled(0)
        stall(b)
        interop.copy(dst, SOURCES[source](array))
    del array
    scribble(a)
    assert read(dst.data.ptr, b) == {1}


@pytest.mark.parametrize("ours", [False, True])
@fails_without(HOLDS)
def test_a_pinned_source_outlives_its_upload(ours, a, prompt_recall):
    host, dst = pinned_bytes(1), filled(0)
    if ours:
        host = interop.asarray(np.ones(256, np.uint8), device="pinned")
    stall(a)
    interop.copy(dst, host, stream=a, non_blocking=True)
    del host
    poll()
    others = [pinned_bytes(9) for _ in range(3)]
    assert read(dst.data.ptr, a) == {1} and others


@fails_without(HOLDS)
def test_a_pinned_destination_outlives_its_download(a, prompt_recall):
    src = filled(1)
    stall(a)
    interop.convert(src, "numpy", device="pinned", stream=a, non_blocking=True)
    poll()
    other = pinned_bytes(9)
    a.synchronize()
    assert set(other) == {9}


@fails_without(HOLDS)
def test_memory_outlives_another_threads_per_thread_stream(pool, a):
    with a:
        tensors = [interop.asarray(filled(1))]
    tensors[0].record_stream(2)
    result = queue_read(tensors[0].data_ptr, Stream.ptds, slow=True)
    in_thread(lambda: (tensors.clear(), poll()))
    scribble(a)
    assert result() == {1}


@fails_without(HOLDS)
def test_the_collector_does_not_free_memory_in_use(pool, a, b):
    gc.collect()  # Freeing older garbage below would wait for the device, and so for the read.
    with a:
        cycle = [interop.asarray(filled(1))]
    cycle.append(cycle)
    cycle[0].record_stream(b)
    result = queue_read(cycle[0].data_ptr, b, slow=True)
    del cycle
    gc.collect()
    scribble(a)
    assert result() == {1}


@fails_without(HOLDS)
def test_an_import_is_released_once_and_only_when_its_work_has_ended(a):
    array, dst = pinned_bytes(1), filled(0)
    producer = raw_producer(array.ctypes.data, (3, 0))
    stall(a)
    interop.copy(dst, producer, stream=a, non_blocking=True)
    poll()
    assert producer.releases == 0
    a.synchronize()
    poll()
    poll()
    assert producer.releases == 1


def test_trim_waits_for_the_work_and_releases_a_chain_of_owners(pool, a):
    array = filled(1)
    for _ in range(3):
        array = interop.convert(interop.asarray(array), "cupy", stream=a)
    stall(a)
    del array
    trim()
    assert a.done and pool.used_bytes() == 0


def test_an_import_that_was_not_used_is_released_at_once(pool):
    interop.explain(filled(1), "numpy")
    interop.asarray(filled(1)).numpy()
    assert pool.used_bytes() == 0


def test_a_long_loop_holds_little(pool, a):
    dst = filled(0)
    for _ in range(200):
        interop.copy(dst, filled(1), stream=a)
        a.synchronize()
    assert pool.used_bytes() <= 3 * 512


@pytest.mark.simulator
@pytest.mark.parametrize("device", ["cuda", "pinned", "managed"])
def test_a_deleter_makes_no_cuda_call_and_a_drain_no_device_wide_wait(device, a):
    tensor = interop.zeros(256, "uint8", device=device, stream=new_stream())
    tensor.record_stream(new_stream())
    capsule = tensor.__dlpack__(stream=a.ptr)
    managed = contents(capsule)
    rename_capsule(capsule, USED)
    stall(a)
    before = cudasim.count("all"), cudasim.count("device-wide wait")
    del tensor
    in_thread(lambda: managed.deleter(ctypes.addressof(managed)))
    assert cudasim.count("all") == before[0]
    trim()
    assert a.done and cudasim.count("device-wide wait") == before[1]


@pytest.mark.simulator
def test_a_deleter_neither_frees_unpooled_memory_nor_destroys_a_stream():
    with cupy.cuda.using_allocator(None):
        tensors = [interop.zeros(256, "uint8", device="cuda")]
    tensors.append(interop.zeros(256, "uint8", device="cuda", stream=new_stream()))
    calls = ("all", "cuMemFree_v2", "cuStreamDestroy_v2")
    before = [*map(cudasim.count, calls)]
    tensors.clear()
    assert cudasim.count("all") == before[0]
    trim()
    assert all(cudasim.count(call) > count for call, count in zip(calls, before, strict=True))


@pytest.mark.simulator
def test_a_deleter_does_not_free_unpooled_pinned_memory(request):
    pool = cupy.get_default_pinned_memory_pool()
    request.addfinalizer(lambda: cupy.cuda.set_pinned_memory_allocator(pool.malloc))
    cupy.cuda.set_pinned_memory_allocator(None)
    tensor = interop.empty(256, "uint8", device="pinned")
    before = cudasim.count("all"), cudasim.count("cuMemFreeHost")
    del tensor
    assert cudasim.count("all") == before[0]
    trim()
    assert cudasim.count("cuMemFreeHost") > before[1]


def test_a_stream_object_is_held_while_it_is_needed():
    tensor, stream = interop.asarray(filled(1)), new_stream()
    alive = weakref.ref(stream)
    with stream:
        array = cupy.from_dlpack(tensor)  # Which names the stream only by its handle.
    del stream, tensor
    assert alive() is not None
    del array
    trim()
    assert alive() is None


def test_a_bare_handle_given_to_copy_need_not_outlive_the_call():
    dst, src, stream = interop.empty(256, "uint8", device="cuda"), filled(2), new_stream()
    stall(stream)
    interop.copy(dst, src, stream=stream.ptr)
    del stream
    assert set(dst.tolist()) == {2}


def test_a_table_export_is_released(pool):
    WithTable.stream = Stream.null
    assert set(interop.asarray(WithTable(filled(4))).tolist()) == {4}
    assert pool.used_bytes() == 0


def test_a_child_may_use_cuda_unless_its_parent_has_and_frees_nothing_inherited():
    script = """
        import os, sys, warnings, weakref
        import numpy as np
        import interop
        from interop.memory import trim

        warnings.simplefilter("ignore", DeprecationWarning)

        def in_child(function):
            if not os.fork():
                try:
                    print(function(), flush=True)
                except interop.InteropError as error:
                    print(error, flush=True)
                sys.exit()
            assert os.wait()[1] == 0

        def upload():
            return interop.asarray([7], device="cuda").tolist()

        def drop():
            held.clear()
            trim()
            return owner() is not None and interop.asarray([3]).astype("int8").tolist()

        in_child(upload)
        held = [interop.asarray([1, 2], device=device) for device in ("cuda", "pinned")]
        array = np.empty(1)
        wrapped = interop.Buffer.wrap(held[0].data_ptr, 16, device="cuda", owner=array)
        held.append(interop.Tensor.from_buffer(wrapped, "int64", 2))
        held[2].tolist()
        owner = weakref.ref(array)
        del array, wrapped
        in_child(upload)
        in_child(held[0].numpy)
        in_child(drop)
        print(held[0].tolist())
    """
    fresh, *refusals, dropped, parent = run_on_device(script, no_stderr=True).splitlines()
    assert (fresh, dropped, parent) == ("[7]", "[3]", "[1, 2]")
    assert len(refusals) == 2 and all("'spawn'" in line for line in refusals)


def test_exit_with_work_exports_and_releases_outstanding():
    script = """
        import atexit, threading
        import cupy, numpy as np

        atexit.register(lambda: print(interop.asarray([5], device="cuda").tolist()))
        import interop

        stream = cupy.cuda.Stream(non_blocking=True)
        host = interop.asarray(np.arange(1000), device="pinned")
        tensor = host.to("cuda", stream=stream, non_blocking=True)
        kept = tensor.__dlpack__(stream=stream.ptr), tensor.cupy(), host.numpy()
        host.to("cuda", stream=stream, non_blocking=True).record_stream(2)
        waiter = threading.Thread(target=lambda held=tensor: threading.Event().wait(), daemon=True)
        waiter.start()
    """
    assert run_on_device(script, no_stderr=True) == "[5]\n"
