import asyncio
import contextvars
import dataclasses
import gc
import re
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import interop
from interop import memory

MIB = 1 << 20


def empty(nbytes, allocator=None):
    return interop.empty(nbytes, "uint8", allocator=allocator)


def cached_bytes():
    return memory.stats()["cpu"].cached_bytes


@pytest.fixture
def pool():
    memory.trim()
    return memory.allocator("pool", max_cached_bytes=10 * MIB)


def test_the_pool_reuses_a_block_only_once_it_is_free_and_if_it_fits(pool):
    first = empty(4 * MIB, pool)
    address, export = first.data_ptr, first.numpy()
    assert address % (2 * MIB) == 0
    del first
    assert cached_bytes() == 0
    del export
    assert cached_bytes() == 4 * MIB
    others = [empty(2 * MIB, pool), empty(4 * MIB + 1, pool)]
    assert address not in [other.data_ptr for other in others]
    assert empty(4 * MIB - 500_000, pool).data_ptr == address


def test_the_cache_is_bounded_and_trim_empties_it(pool):
    tensors = [empty(size * MIB, pool) for size in (3, 3, 4, 4, 11)]
    while tensors:
        tensors.pop(0)
        assert cached_bytes() <= 10 * MIB
    assert cached_bytes() == 8 * MIB
    memory.trim()
    assert cached_bytes() == 0


def test_a_block_outlives_its_pool_which_then_frees_its_cache():
    memory.trim()
    tensor = empty(2 * MIB, memory.allocator("pool", max_cached_bytes=10 * MIB))
    gc.collect()
    interop.copy(tensor, 1)
    del tensor
    assert cached_bytes() == 0


def test_zeros_from_a_reused_block_are_zero(pool):
    interop.copy(empty(2 * MIB, pool), 255)
    assert not interop.zeros(2 * MIB, "uint8", allocator=pool).numpy().any()


def test_a_chosen_alignment():
    pages = memory.allocator("aligned", alignment=4096)
    assert all(tensor.is_aligned(4096) for tensor in [empty(size, pages) for size in range(9)])


@pytest.mark.parametrize("name", ["pool", "aligned"])
def test_host_allocations_show_in_tracemalloc(name):
    def large_traces():
        return [trace.size for trace in tracemalloc.take_snapshot().traces if trace.size > MIB]

    tracemalloc.start()
    try:
        tensor = empty(8 * MIB, name)
        assert large_traces() == [8 * MIB]
        del tensor
        assert large_traces() == []
    finally:
        tracemalloc.stop()


def test_the_totals_count_each_allocation_once():
    gc.collect()
    before = memory.stats()["cpu"]
    tensor = empty(1000, memory.Limit(memory.Statistics("pool"), 1000))
    during = memory.stats()["cpu"]
    del tensor
    after = memory.stats()["cpu"]
    assert (during.live_bytes, during.live_count) == (
        before.live_bytes + 1000,
        before.live_count + 1,
    )
    assert (after.live_bytes, after.total_count) == (before.live_bytes, before.total_count + 1)
    assert after.peak_bytes >= during.live_bytes


def test_a_limit_gives_the_figures_and_stays_usable():
    counted = memory.Statistics(memory.Limit("aligned", 1000))
    first = empty(600, counted)
    with pytest.raises(MemoryError, match=r"500 bytes for convert on cpu: 600 of .* 1,000"):
        interop.convert(np.ones(500), "numpy", dtype="int8", allocator=counted)
    second = empty(400, counted)
    assert second.buffer.describe().allocator_name == "aligned"
    del first
    assert (counted.live_bytes, counted.live_count) == (400, 1)
    assert (counted.peak_bytes, counted.total_count) == (1000, 2)


def test_a_limit_holds_across_threads():
    counted = memory.Statistics("aligned")
    limited = memory.Limit(counted, 300)

    def churn(_):
        held = []
        for _ in range(2000):
            try:
                held.append(empty(100, limited))
            except MemoryError:
                held.clear()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(churn, range(8)))
    assert (counted.peak_bytes, counted.live_bytes, limited.live_bytes) == (300, 0, 0)


def test_the_leak_report_names_the_line_and_the_operation():
    with memory.use(memory.Tracker("pool")) as tracker:
        empty(5)
        leaked = interop.convert([np.ones(1000), np.ones(500)], "numpy", copy=True)
    assert [record.nbytes for record in tracker.live()] == [8000, 4000]
    assert re.fullmatch(rf"12,000 bytes in 2 from {__file__}:\d+ \(convert\)", tracker.report())
    del leaked
    assert tracker.report() == "no live allocations"


def test_scopes_nest_and_an_argument_wins():
    outer, inner, given = (memory.Statistics("pool") for _ in range(3))
    with memory.use(outer):
        with pytest.raises(KeyError), memory.use(inner):
            empty(1), empty(1, given), {}["missing"]
        interop.asarray([1, 2]).astype("int8"), interop.Buffer.from_bytes(b"a")
    empty(1)
    assert [each.total_count for each in (outer, inner, given)] == [2, 1, 1]


def test_a_scope_belongs_to_its_thread_or_task():
    async def allocate(count):
        with memory.use(memory.Statistics("pool")) as counted:
            for _ in range(count):
                await asyncio.sleep(0)
                empty(1)
                other = threading.Thread(target=contextvars.Context().run, args=(empty, 1))
                other.start(), other.join()
        return counted.total_count

    async def both():
        return await asyncio.gather(allocate(3), allocate(5))

    assert asyncio.run(both()) == [3, 5]


class FromNumPy(memory.Allocator):
    def __init__(self, offset=0, short_by=0, readonly=False):
        super().__init__("numpy")
        self.offset, self.short_by, self.readonly, self.freed = offset, short_by, readonly, 0

    def acquire(self, nbytes, device, stream, label):
        block = np.empty(nbytes + 256, np.uint8)
        start = block.ctypes.data + -block.ctypes.data % 64 + self.offset
        size = nbytes + 32 - self.short_by
        return interop.Buffer.wrap(
            start, size, owner=block, deallocator=self.free, readonly=self.readonly
        )

    def free(self, ptr, nbytes):
        self.freed += 1


def test_a_users_allocator():
    own = FromNumPy()
    tensor = interop.zeros(8, "uint8", allocator=memory.Limit(own, 8))
    assert tensor.buffer.describe()[:3] == (8, 40, "numpy") and tensor.can_move
    del tensor
    assert own.freed == 1


def test_trim_reaches_an_unhashable_allocator_and_survives_a_half_made_one():
    @dataclasses.dataclass
    class Caching(memory.Allocator):
        trims: int = 0

        def trim(self):
            self.trims += 1

    first, second = Caching(), Caching()
    with pytest.raises(ValueError, match="unknown allocator") as holds_the_adaptor:
        memory.Limit("slab", 1)
    memory.trim()
    del holds_the_adaptor
    assert (first.trims, second.trims) == (1, 1)


@pytest.mark.parametrize("fault", [{"offset": 4}, {"short_by": 33}, {"readonly": True}])
def test_memory_that_would_not_do_is_refused_and_freed(fault):
    own = FromNumPy(**fault)
    with pytest.raises(ValueError, match="the allocator numpy gave"):
        empty(8, own)
    gc.collect()
    assert own.freed == 1


@pytest.mark.parametrize(
    ("action", "kind", "cause"),
    [
        (lambda: empty(1, "slab"), ValueError, "unknown allocator 'slab'"),
        (lambda: empty(1, 3), TypeError, "expected an Allocator"),
        (lambda: empty(1, memory.Allocator("bare")), TypeError, "does not define acquire"),
        (lambda: empty(1, memory.Allocator("gpu", "cuda")), ValueError, "pass device='cuda'"),
        (lambda: empty(2**62, "pool"), MemoryError, "4,611,686,018,427,387,904 bytes"),
        (lambda: empty(2**63 - 1, "aligned"), (MemoryError, ValueError), "9.?223"),
        (lambda: interop.empty(1, "int8", label=3), TypeError, "label"),
        (lambda: memory.allocator("pool").allocate(-1), ValueError, "-1 bytes"),
        (lambda: memory.allocator("pool", size=1), TypeError, "size"),
        (lambda: memory.allocator("pool", max_cached_bytes=-1), ValueError, "cannot be negative"),
        (lambda: memory.allocator("aligned", alignment=96), ValueError, "power of two"),
        (lambda: memory.Limit("pool", 1.5), ValueError, "whole number"),
        (lambda: memory.Limit("pool", np.array(1.5)), ValueError, "whole number"),
    ],
)
def test_bad_arguments(action, kind, cause):
    with pytest.raises(kind, match=cause) as caught:
        action()
    assert isinstance(caught.value, interop.InteropError)
