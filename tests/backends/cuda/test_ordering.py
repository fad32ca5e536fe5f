"""Work follows its operands' pending work, and their streams follow it."""

import cupy
import numpy as np
import pytest
from cupy.cuda import Stream

import interop
from interop.backends.cuda import ring
from tests import cudasim
from tests.backends.cuda.standins import WithDLPack, WithInterface, WithTable
from tests.backends.cuda.support import (
    HOST_WAITS,
    STREAM_WAITS,
    fails_without,
    fill,
    filled,
    in_thread,
    new_stream,
    pinned_bytes,
    queue_read,
    read,
    slow_fill,
    stall,
)


def late(byte, stream):
    """A tensor on `stream`, whose bytes turn from 1 to `byte` once that has caught up."""
    with stream:
        array = filled(1)
        slow_fill(array, byte, stream)
        return interop.asarray(array)


def values(tensor):
    return set(np.asarray(tensor).tolist())


@fails_without(STREAM_WAITS)
def test_a_fill_on_one_stream_is_seen_by_an_import_on_another(a, b):
    array = filled(1)
    slow_fill(array, 2, a)
    with a:
        tensor = interop.asarray(array, stream=b)
    assert read(tensor.data_ptr, b) == {2}


@fails_without(STREAM_WAITS)
def test_a_copy_follows_its_source(a, b):
    src, dst = late(2, a), filled(0)
    interop.copy(dst, src, stream=b)
    assert read(dst.data.ptr, b) == {2}


@fails_without(STREAM_WAITS)
def test_a_copy_follows_its_destination(a, b):
    src, dst = filled(3), late(2, a)
    interop.copy(dst, src, stream=b)
    b.synchronize()
    assert read(dst.data_ptr, a) == {3}


@fails_without(STREAM_WAITS)
def test_the_destinations_stream_follows_a_copy(a, b):
    src, dst = filled(2), filled(1)
    stall(b)
    with a:
        interop.copy(dst, src, stream=b)
    assert read(dst.data.ptr, a) == {2}


@fails_without(STREAM_WAITS)
def test_the_sources_stream_follows_a_copy(a, b):
    src, dst = late(2, a), filled(0)
    a.synchronize()
    stall(b)
    interop.copy(dst, src, stream=b)
    fill(src.cupy(), 3, a)
    a.synchronize()
    assert read(dst.data.ptr, b) == {2}


@fails_without(STREAM_WAITS)
def test_a_tensor_follows_the_stream_that_its_framework_has_moved_to(a, b):
    array, dst = filled(1), interop.empty(256, "uint8", device="cuda", stream=b)
    tensor = interop.asarray(array)
    slow_fill(array, 2, a)
    with a:
        interop.copy(dst, tensor, stream=b)
    assert read(dst.data_ptr, b) == {2}


@fails_without(STREAM_WAITS)
def test_new_memory_follows_its_last_user(pool, a, b):
    with a:
        src, old = interop.asarray(filled(2), stream=b), filled(1)
        slow_fill(old, 1, a)
        del old
        tensor = interop.empty(256, "uint8", device="cuda")
    src = interop.Tensor.from_buffer(
        interop.Buffer.wrap(src.data_ptr, 256, device="cuda", owner=src), "uint8", 256
    )
    interop.copy(tensor, src, stream=b)
    b.synchronize()
    assert read(tensor.data_ptr, a) == {2}


@fails_without(STREAM_WAITS)
def test_a_download_and_then_an_upload_of_pinned_memory_keep_their_order(a, b):
    src, dst = late(2, a), interop.empty(256, "uint8", device="cuda", stream=b)
    host = src.to("pinned", stream=a, non_blocking=True)
    interop.copy(dst, host, stream=b, non_blocking=True)
    assert read(dst.data_ptr, b) == {2}


@pytest.mark.parametrize("device", ["cpu", "pinned", "managed"])
@fails_without(HOST_WAITS)
def test_a_result_in_host_memory_is_complete_on_return(device, a):
    host = interop.empty(256, "uint8", device=device)
    seen = host.numpy()
    seen[:] = 0
    interop.copy(host, late(2, a), stream=a)
    assert values(seen) == {2}


@pytest.mark.parametrize("pinned", [False, True])
def test_a_host_source_may_be_overwritten_on_return(pinned, a):
    host, dst = pinned_bytes(2) if pinned else np.full(256, 2, np.uint8), filled(0)
    stall(a)
    interop.copy(dst, host, stream=a)
    host[:] = 3
    assert read(dst.data.ptr, a) == {2}


READERS = {
    "numpy": lambda tensor: tensor.numpy(),
    "tolist": lambda tensor: tensor.tolist(),
    "tobytes": lambda tensor: list(tensor.tobytes()),
    "buffer": memoryview,
    "dlpack": lambda tensor: np.from_dlpack(tensor),
    "copy": lambda tensor: interop.asarray(tensor, device="cpu", copy=True),
    "copy_many": lambda tensor: (interop.copy_many([out := np.zeros(256, "u1")], [tensor]), out)[1],
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("labelled", ["pinned", "cpu"])
@fails_without(HOST_WAITS)
def test_a_non_blocking_download_is_waited_for_by(reader, labelled, a):
    host = interop.asarray(pinned_bytes(0), device=labelled)
    interop.copy(host, late(2, a), stream=a, non_blocking=True)
    assert not a.done
    assert values(READERS[reader](host)) == {2}


@fails_without(HOST_WAITS)
def test_the_host_does_not_overwrite_what_an_upload_has_yet_to_read(a):
    host, dst = interop.asarray(pinned_bytes(2), device="pinned"), filled(0)
    stall(a)
    interop.copy(dst, host, stream=a, non_blocking=True)
    interop.copy(host, np.uint8(3))
    assert read(dst.data.ptr, a) == {2}


@fails_without(HOST_WAITS)
def test_synchronize_waits_for_the_users_work_too(a, b):
    array = filled(1)
    tensor = interop.asarray(array)
    tensor.record_stream(a)
    slow_fill(array, 2, a)
    tensor.synchronize()
    assert read(array.data.ptr, b) == {2}


@fails_without(HOST_WAITS)
def test_a_chunk_is_not_refilled_while_it_is_in_flight(small_chunks, a):
    source = np.repeat(np.arange(3 * ring.CHUNKS, dtype=np.uint8), 256)
    stall(a)
    tensor = interop.asarray(source, device="cuda", stream=a)
    assert np.array_equal(tensor.cupy().get(a), source)


@fails_without(HOST_WAITS)
def test_a_download_does_not_take_a_chunk_from_under_an_upload(small_chunks, a, b):
    with b:
        other = filled(9)
    stall(a)
    tensors = [interop.asarray(np.full(256, 2, "u1"), device="cuda", stream=a) for _ in range(8)]
    with b:
        interop.convert(other, "numpy")
    b.synchronize()
    assert [read(tensor.data_ptr, a) for tensor in tensors] == [{2}] * ring.CHUNKS


@fails_without(STREAM_WAITS)
def test_two_threads_that_both_use_handle_two_are_ordered():
    # It is of no framework, whose current stream, the legacy one, would order the two anyway.
    with Stream.ptds:
        tensor = interop.zeros(256, "uint8", device="cuda")
        array = tensor.cupy()
    slow_fill(array, 2, Stream.ptds)

    def consume():
        tensor.__dlpack__(stream=2)
        return read(tensor.data_ptr, Stream.ptds)

    def consume_elsewhere():
        stream = new_stream()
        tensor.__dlpack__(stream=stream.ptr)
        tensor.record_stream(stream)  # Which keeps it alive.
        return read(tensor.data_ptr, stream)

    assert in_thread(consume) == {2}
    slow_fill(array, 3, Stream.ptds)
    assert in_thread(consume_elsewhere) == {3}


@pytest.mark.parametrize("named", ["default", 1, 2, "handle"])
@fails_without(STREAM_WAITS)
def test_dlpack_makes_the_data_ready_on_the_consumers_stream(named, a, b):
    stream = {"default": Stream.null, 1: Stream.null, 2: Stream.ptds, "handle": b}[named]
    tensor = late(2, a)
    tensor.__dlpack__(stream={"default": None, "handle": b.ptr}.get(named, named))
    assert read(tensor.data_ptr, stream) == {2}


def test_dlpack_orders_nothing_for_minus_one(a):
    tensor = late(2, a)
    tensor.__dlpack__(stream=-1)
    assert read(tensor.data_ptr, Stream.null) == {1}


@fails_without(STREAM_WAITS)
def test_a_copy_for_dlpack_is_ready_on_the_consumers_stream(a, b):
    tensor = late(2, a)
    capsule = tensor.__dlpack__(stream=b.ptr, copy=True, max_version=(1, 0))
    copied = interop.from_dlpack(capsule)
    assert copied.data_ptr != tensor.data_ptr and read(copied.data_ptr, b) == {2}


@fails_without(STREAM_WAITS)
def test_cupy_gets_a_tensor_ready_on_its_current_stream(a, b):
    for take in (interop.Tensor.cupy, cupy.from_dlpack):
        tensor = late(2, a)
        with b:
            assert read(take(tensor).data.ptr, b) == {2}


@fails_without(STREAM_WAITS)
def test_a_consumer_sees_writes_made_after_it_took_the_tensor(a, b):
    tensor, src = interop.zeros(256, "uint8", device="cuda", stream=a), late(2, a)
    with b:
        array = tensor.cupy()
    interop.copy(tensor, src, stream=a)
    assert read(array.data.ptr, b) == {2}


@fails_without(STREAM_WAITS)
def test_the_exported_interface_names_a_stream_that_covers_all_pending_work(a, b):
    tensor = late(2, a)
    with b:
        assert tensor.__cuda_array_interface__["stream"] == b.ptr
    assert read(tensor.data_ptr, b) == {2}


def produced(kind, array, stream):
    WithTable.stream = stream
    return WithTable(array) if kind == "table" else WithInterface(array, stream=stream.ptr)


@pytest.mark.parametrize("kind", ["table", "interface"])
@fails_without(STREAM_WAITS)
def test_a_producer_that_names_its_stream_is_ordered_in_both_directions(kind, a, b):
    array, dst = filled(1), filled(0)
    slow_fill(array, 2, a)
    stall(b)
    interop.copy(dst, produced(kind, array, a), stream=b)
    fill(array, 3, a)
    a.synchronize()
    assert read(dst.data.ptr, b) == {2}


@pytest.mark.parametrize("named", [False, True])
@fails_without(STREAM_WAITS)
def test_a_producer_with_no_current_stream_is_told_ours(named, a, b):
    producer = WithDLPack(filled(1), a)
    slow_fill(producer.array, 2, a)
    result = interop.convert(producer, "cupy", stream=b if named else None)
    assert producer.asked == [b.ptr if named else 1]
    assert read(result.data.ptr, b if named else Stream.null) == {2}


@pytest.mark.parametrize("kind", ["dlpack", "capsule", "interface"])
@pytest.mark.parametrize("use", ["copy", "convert", "copy_many", "write"])
@fails_without(HOST_WAITS)
def test_a_producer_that_hides_its_stream_may_go_on_when_the_call_returns(kind, use, a, b):
    array, other = filled(1), filled(2)
    producer = {
        "dlpack": WithDLPack(array, a),
        "capsule": array.__dlpack__(stream=-1),
        "interface": WithInterface(array),
    }[kind]
    stall(b)
    if use == "convert":
        other = interop.convert(producer, "cupy", copy=True, stream=b)
    elif use == "copy_many":
        interop.copy_many([other, filled(0)], [producer, filled(0)], stream=b)
    else:
        interop.copy(*((producer, other) if use == "write" else (other, producer)), stream=b)
    assert read(array.data.ptr, a) == {2 if use == "write" else 1}
    fill(array, 3, a)
    a.synchronize()
    assert read(other.data.ptr, b) == {2 if use == "write" else 1}


@fails_without(STREAM_WAITS)
def test_a_consumer_with_no_current_stream_is_ordered_through_dlpack(a, b):
    consumer = WithDLPack.from_dlpack(late(2, a), b)
    assert read(consumer.array.data.ptr, b) == {2}


@pytest.mark.two_gpus
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("runs_on", ["source", "destination", None])
@fails_without(STREAM_WAITS)
def test_a_copy_between_devices_is_ordered_with_both(runs_on, step, a, b):
    with cupy.cuda.Device(1):
        far, spare = new_stream(), new_stream()
        dst = late(5, far)
    stream = {"source": b, "destination": spare, None: None}[runs_on]
    interop.copy(dst, late(2, a)[::step], stream=stream)
    with cupy.cuda.Device(1):
        assert read(dst.data_ptr, far) == {2}


@pytest.mark.two_gpus
@fails_without(STREAM_WAITS)
def test_a_stream_of_another_device_is_ordered_with_the_work(a):
    with cupy.cuda.Device(1):
        src, dst = filled(1), filled(0)
    stall(a)
    cupy.cuda.runtime.memcpyAsync(src.data.ptr, (two := filled(2)).data.ptr, 256, 4, a.ptr)
    interop.copy(dst, src, stream=a)
    assert queue_read(dst.data.ptr, a)() == {2} and two.size


@pytest.mark.simulator
def test_work_on_the_operands_own_stream_needs_no_event_and_no_wait(a):
    calls = ("cuEventRecord", "cuStreamWaitEvent", "cuEventSynchronize", "cuStreamSynchronize")
    before = [*map(cudasim.count, calls)]
    with a:
        interop.asarray(interop.zeros(256, "uint8", device="cuda"), copy=True).cupy()
    assert [*map(cudasim.count, calls)] == before


class Protocol:
    def __init__(self, stream):
        self.stream = stream

    def __cuda_stream__(self):
        return 0, self.stream.ptr


@pytest.mark.parametrize("name", [lambda stream: stream.ptr, Protocol, Stream.from_external])
def test_every_way_to_name_a_stream(name, a):
    dst, src = interop.empty(256, "uint8", device="cuda"), filled(2)
    stall(a)
    interop.copy(dst, src, stream=name(a))
    assert not a.done and read(dst.data_ptr, a) == {2}
