"""`stream=` orders the same, whether the work is a kernel, the CPU's, or only a view."""

import ctypes

import cupy
import numpy as np
import pytest
from cuda.bindings import driver

import interop
from interop.backends.cuda.driver import check
from interop.routing.native import Framework, declare_framework
from tests.backends.cuda import support


def copied(copy, array, stream):
    result = np.zeros(256, np.uint8)
    copy(result, array, stream=stream)
    return result


@pytest.mark.parametrize(
    "read",
    [
        lambda x, s: copied(interop.copy, x, s),
        lambda x, s: copied(lambda a, b, stream: interop.copy_many([a], [b], stream=stream), x, s),
        lambda x, s: interop.convert(x, "numpy", dtype="int32", stream=s),
        lambda x, s: interop.convert(x, "numpy", stream=s),
    ],
)
def test_the_cpu_follows_the_stream_for_pinned_memory_that_is_called_cpu(read, a):
    array, source = support.pinned_bytes(0), support.filled(7)
    support.stall(a)
    interop.copy(array, source, stream=a, non_blocking=True)
    assert set(read(array, a)) == {7}


def test_record_stream_keeps_such_memory(a):
    tensor = interop.asarray(support.pinned_bytes(7))
    tensor.record_stream(a)
    seen = support.queue_read(tensor.data_ptr, a, slow=True)
    del tensor
    others = [support.pinned_bytes(9) for _ in range(4)]
    assert seen() == {7} and others


@pytest.mark.parametrize(
    "view",
    [
        lambda x, s: x.contiguous(stream=s),
        lambda x, s: x.astype("uint8", stream=s),
        lambda x, s: x.to("cuda", stream=s),
        lambda x, s: x.bitcast("int8", stream=s),
        lambda x, s: interop.asarray(x, stream=s),
    ],
)
def test_a_view_is_ready_on_the_stream_as_a_copy_would_be(view, a, b):
    tensor = interop.asarray(support.filled(0))
    support.stall(a)
    interop.copy(tensor, support.filled(7), stream=a)
    assert support.read(view(tensor, b).data_ptr, b) == {7}


def test_a_target_that_copies_waits_for_a_non_blocking_download(a):
    class Copier(Framework):
        def wrap(self, tensor):
            return ctypes.string_at(tensor.data_ptr, tensor.nbytes)

    declare_framework("copier", [], lambda: Copier("copier", dtypes=["uint8"], copied=["uint8"]))
    source = support.filled(3)
    support.stall(a)
    result = interop.convert(source, "copier", device="pinned", stream=a, non_blocking=True)
    assert set(result) == {3}


@pytest.mark.parametrize("dtype", ["uint8", "int4"])
def test_a_handle_may_be_destroyed_after_a_copy_with_a_temporary(dtype):
    memory = interop.asarray(np.arange(8), dtype="uint8", device="cuda")
    tensor = memory.bitcast(dtype, 16 if dtype == "int4" else 8)
    expected = tensor.tolist()[:-1][::-1]
    handle = int(check(driver.cuStreamCreate(1), "create a stream"))
    with cupy.cuda.using_allocator(None):
        interop.copy(tensor[:-1], tensor[:-1][::-1], stream=handle)
    check(driver.cuStreamDestroy(handle), "destroy a stream")
    interop.memory.trim()
    assert tensor.tolist()[:-1] == expected
