"""Memory that one stream used is free for that stream at once, and costs it no event."""

import cupy
import numpy as np
import pytest

import interop
from interop import memory
from tests import cudasim
from tests.backends.cuda.support import fill, filled, poll, read, stall

SIZE = 4096


def fresh(byte, stream):
    array = cupy.empty(SIZE, np.uint8)
    fill(array, byte, stream)
    return array


USES = {
    "copy": interop.copy,
    "tensor": lambda dst, src: interop.copy(dst, interop.asarray(src)),
    "batch": lambda dst, src: interop.copy_many([dst[:9], dst[9:]], [src[:9], src[9:]]),
    "ours": lambda dst, src: interop.copy(dst, interop.convert(src, "cupy", copy=True)),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("default", [False, True])
def test_queued_copies_from_temporaries_hold_nothing(use, default, pool, a):
    pool.set_limit(size=43 * SIZE)
    with cupy.cuda.Stream.null if default else a as stream:
        dst = cupy.empty((40, SIZE), np.uint8)
        stall(stream)
        for i in range(40):
            USES[use](dst[i], fresh(i, stream))
        assert pool.used_bytes() == dst.nbytes and not stream.done
        assert (dst.get() == np.arange(40)[:, None]).all()


def test_a_batch_is_held_if_any_of_it_came_from_another_stream(pool, a, b):
    with a:
        other = filled(1)
    with b:
        dsts, srcs = [filled(0), filled(0)], [filled(2), other]
        stall(b)
        interop.copy_many(dsts, srcs)
    del other, srcs
    poll()
    with a:
        filled(9)
    assert read(dsts[1].data.ptr, b) == {1}


@pytest.mark.simulator
def test_a_small_copy_between_cupy_arrays_makes_at_most_four_driver_calls(a):
    for stream in (cupy.cuda.Stream.null, a):
        with stream:
            dst, src = filled(0), filled(1)
            interop.copy(dst, src)
            before = cudasim.count("all")
            interop.copy(dst, src)
            assert cudasim.count("all") - before <= 4


@pytest.mark.parametrize("bare", [False, True])
def test_the_stream_ordered_pool_gets_its_block_back_before_the_work_ends(bare, a):
    counted, stream = memory.Statistics("stream-ordered"), a.ptr if bare else a
    with a:
        dst = cupy.empty((20, SIZE), np.uint8)
        rows = interop.asarray(dst)
    stall(a)
    for i in range(20):
        tensor = interop.empty(SIZE, "uint8", device="cuda", allocator=counted, stream=stream)
        cupy.cuda.runtime.memsetAsync(tensor.data_ptr, i, SIZE, a.ptr)
        interop.copy(rows[i], tensor, stream=stream)
        del tensor
    assert counted.peak_bytes == SIZE and not a.done
    assert (dst.get(a) == np.arange(20)[:, None]).all()


def test_the_stream_ordered_pool_waits_for_a_second_stream(a, b):
    with b:
        dst = filled(0)
    tensor = interop.asarray(np.full(256, 7, "u1"), device="cuda", stream=a)
    with memory.use("stream-ordered"):
        tensor = interop.asarray(tensor, copy=True, stream=a)
    tensor.record_stream(b)
    a.synchronize()
    stall(b)
    dst.data.copy_from_async(tensor.data_ptr, 256, b)
    del tensor
    poll()
    a.synchronize()
    assert read(dst.data.ptr, b) == {7}


def test_an_allocator_in_cupys_hook_gets_its_block_back_before_the_work_ends(a):
    pool = cupy.cuda.MemoryPool()

    def allocate(nbytes):  # As RMM does.
        block = pool.malloc(nbytes)
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(block.ptr, nbytes, block, 0), 0)

    with a:
        source = filled(1, SIZE)
        stall(a)
        with cupy.cuda.using_allocator(allocate):
            for _ in range(20):
                interop.asarray(source, copy=True)
    assert pool.total_bytes() == SIZE and not a.done
    a.synchronize()
