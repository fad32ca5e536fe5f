import cupy
import numpy as np
import pytest

import interop
from interop import memory
from tests import cudasim
from tests.backends.cuda import support
from tests.dlpack.producers import contents

VALUES = np.arange(600, dtype=np.float32).reshape(20, 30)


@pytest.mark.parametrize("name", ["cupy", "stream-ordered", "torch"])
def test_results_come_from_the_scoped_device_allocator(name, a):
    with memory.use(memory.Statistics(name)) as counted:
        result = interop.asarray(VALUES, device="cuda", stream=a).T.astype("int16", stream=a)
        assert interop.empty(0, "int8", device="cuda").size == 0
        assert result.tolist() == VALUES.T.tolist()
    assert result.buffer.describe().allocator_name == name and counted.total_count == 3
    assert memory.stats()["cuda:0"].live_bytes >= result.nbytes
    del result
    memory.trim()
    assert counted.live_bytes == 0


def test_the_description_names_cupys_pool_or_what_replaced_it(pool):
    tensor = interop.empty(100, "int8", device="cuda")
    assert tensor.buffer.describe()[:3] == (100, pool.used_bytes(), "cupy")
    with cupy.cuda.using_allocator(lambda size: cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)):
        assert interop.empty(1, "int8", device="cuda").buffer.describe().allocator_name != "cupy"


def test_the_pinned_allocator_serves_host_results():
    tensor = interop.zeros(8, "int8", allocator="pinned")
    assert (tensor.device, tensor.buffer.describe().allocator_name) == ("cpu", "pinned")
    with memory.use("pinned"):
        assert contents(tensor.__dlpack__(copy=True)).tensor.device_type == 1
    with memory.use(memory.Statistics("pinned")) as counted:
        array = interop.convert(interop.asarray(VALUES, device="cuda"), "numpy")
    assert (array == VALUES).all() and counted.live_bytes == VALUES.nbytes


def test_an_allocator_for_another_device_is_refused():
    with pytest.raises(ValueError, match="pool gives cpu memory, but the result is on cuda:0"):
        interop.explain(VALUES, "cupy", allocator="pool")


def test_a_limit_counts_dropped_memory_only_until_its_work_ends(a):
    limit = memory.Limit("stream-ordered", 256)
    first = interop.zeros(256, "uint8", device="cuda", allocator=limit, stream=a)
    seen = support.queue_read(first.data_ptr, a, slow=True)
    with pytest.raises(MemoryError, match="256 of the limit of 256"):
        interop.empty(1, "uint8", device="cuda", allocator=limit)
    del first
    assert limit.live_bytes == 256
    interop.copy(interop.empty(256, "uint8", device="cuda", allocator=limit), 9)
    assert seen() == {0}


def test_the_stream_ordered_pool_reports_a_lack_of_memory_and_refuses_capture(a):
    with pytest.raises(MemoryError, match="1,125,899,906,842,624 bytes on cuda:0"):
        interop.empty(2**50, "uint8", device="cuda", allocator="stream-ordered")
    with support.capture(a), pytest.raises(interop.InteropError, match="capture"):
        interop.empty(1, "uint8", device="cuda", allocator="stream-ordered")


@pytest.mark.simulator
def test_dropping_stream_ordered_memory_makes_no_cuda_call():
    memory.trim()
    tensor = interop.zeros(8, "uint8", device="cuda", allocator="stream-ordered")
    calls, frees = cudasim.count("all"), cudasim.count("cuMemFreeAsync")
    del tensor
    assert cudasim.count("all") == calls
    memory.trim()
    assert cudasim.count("cuMemFreeAsync") == frees + 1


def test_a_device_deallocator_waits_for_our_work_on_the_memory(a):
    block, destination = support.filled(5), support.filled(0)
    calls = []

    def scribble(ptr, nbytes):
        calls.append(ptr)
        support.fill(block, 0xEE, other := support.new_stream())
        other.synchronize()

    buffer = interop.Buffer.wrap(block.data.ptr, 256, device="cuda", deallocator=scribble)
    support.stall(a)
    interop.copy(destination, interop.Tensor.from_buffer(buffer, "uint8", 256), stream=a)
    del buffer
    assert calls == []
    memory.trim()
    assert calls == [block.data.ptr] and support.read(destination.data.ptr, a) == {5}


def test_a_cupy_export_stops_a_move():
    tensor = interop.zeros(4, "int8", device="cuda")
    array = tensor.cupy()
    assert not tensor.can_move and not tensor.buffer.describe().has_single_reference
    del array
    assert tensor.move().tolist() == [0] * 4
