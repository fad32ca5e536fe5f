"""JAX on a GPU: memory outlives its computations, and donation writes only to its own."""

import contextlib
import gc

import cupy
import jax
import ml_dtypes
import numpy as np
import pytest

import interop
from interop.frameworks import jax_memory
from interop.transfer import prefetch
from tests.cuda import support
from tests.cuda.jax_gpus import Array, RealJax, SimulatedJax
from tests.cuda.support import STREAM_WAITS, fails_without, fill, filled, poll, read, slow_fill

ONES = np.ones(256, np.uint8)


@pytest.fixture
def gpu(monkeypatch):
    return SimulatedJax(monkeypatch) if support.simulated else RealJax()


@pytest.fixture
def all_large(monkeypatch):
    monkeypatch.setattr(jax_memory, "SMALLEST_DONATABLE", 1)


# Each gives 256 bytes of 1 in memory that nothing else refers to.
COPIES = {
    "copy": lambda: interop.convert(filled(1), "jax"),
    "upload": lambda: interop.convert(ONES, "jax", device="cuda"),
    "tree": lambda: interop.convert([ONES, ONES], "jax", device="cuda")[0],
    "allocator": lambda: interop.convert(filled(1), "jax", allocator="cupy"),
    "prefetch": lambda: next(iter(prefetch([ONES], "jax", device="cuda"))),
}
VIEWS = {
    "copy=False": lambda: interop.convert(filled(1), "jax", copy=False),
    "from_dlpack": lambda: jax.dlpack.from_dlpack(interop.asarray(filled(1))),
}


def reuse_dropped_memory():
    poll()
    return [filled(9) for _ in range(4)]


@pytest.mark.parametrize("how", [*COPIES, *VIEWS])
def test_memory_outlives_its_computation(gpu, pool, how):
    gpu.queue_read(COPIES["copy"]())()
    other = interop.asarray(filled(0))
    gpu.stall()
    result = gpu.queue_read((COPIES | VIEWS)[how]())
    # The stream that it names for imports comes up again, and is idle.
    for _ in range(8):
        jax.dlpack.from_dlpack(other)
        cupy.cuda.Stream.null.synchronize()
        if support.simulated:
            gpu.gpus[0].for_imports.synchronize()
    reuse_dropped_memory()
    assert result() == {1}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("how", COPIES)
def test_a_copy_can_be_donated(gpu, pool, how, is_large, request):
    if is_large:
        request.getfixturevalue("all_large")
    array = COPIES[how]()
    address = array.unsafe_buffer_pointer()
    result = gpu.donate(array).block_until_ready()
    del array
    reuse_dropped_memory()
    assert result.unsafe_buffer_pointer() == address and gpu.queue_read(result)() == {2}


@pytest.mark.parametrize("source", ["cupy", "a view of jax"])
def test_by_default_donation_leaves_the_source_alone(gpu, source):
    source = filled(1) if source == "cupy" else interop.asarray(COPIES["copy"]())
    assert interop.explain(source, "jax").copies
    assert gpu.queue_read(gpu.donate(interop.convert(source, "jax")))() == {2}
    assert set(interop.convert(source, "numpy").tolist()) == {1}


def test_shared_memory_is_never_donated_and_is_released_with_the_array(gpu, pool):
    source = filled(1)
    shared = interop.convert(source, "jax", copy=False)
    assert shared.unsafe_buffer_pointer() == source.data.ptr
    with contextlib.suppress(RuntimeError, ValueError):  # Some releases copy, and some refuse.
        gpu.donate(shared).block_until_ready()
    assert set(source.get().tolist()) == {1}
    del source, shared
    gc.collect()
    interop.memory.trim()
    assert pool.used_bytes() == 0


def test_a_large_copy_goes_straight_into_its_memory(gpu, pool, all_large, a):
    source = filled(1)
    slow_fill(source, 2, a)
    gpu.stall()
    with a:
        array = interop.convert(source, "jax")
    assert pool.total_bytes() == pool.used_bytes() == source.data.mem.size
    assert gpu.queue_read(array)() == {2}


@pytest.mark.parametrize("copy", [None, False])
@fails_without(STREAM_WAITS)
def test_it_computes_after_the_work_on_its_source(gpu, copy, a):
    source = filled(1)
    slow_fill(source, 2, a)
    with a:
        array = interop.convert(source, "jax", copy=copy)
    assert gpu.queue_read(array)() == {2}


def test_its_array_can_be_donated_as_soon_as_our_copy_returns(gpu, a):
    array = COPIES["copy"]()
    support.stall(a)
    with a:
        result = interop.convert(array, "cupy", copy=True)
    gpu.donate(array).block_until_ready()
    assert read(result.data.ptr, a) == {1}


def test_the_source_can_be_written_as_soon_as_the_call_returns(gpu, a):
    source = filled(1)
    gpu.stall()
    with a:
        array = interop.convert(source, "jax")
    fill(source, 3, a)
    a.synchronize()
    assert gpu.queue_read(array)() == {1}


@pytest.mark.parametrize("copy", [None, False])
def test_a_result_is_committed_only_if_a_device_was_named(gpu, copy):
    free = interop.convert(filled(1), "jax", copy=copy)
    assert not free.committed and not interop.convert(free, "jax", dtype="int8").committed
    for device in ("cuda", "cuda:0", free.device):
        placed = interop.convert(filled(1), "jax", device=device, copy=copy)
        assert placed.committed and placed.device == free.device
        assert interop.convert(placed, "jax", dtype="int8").committed
        assert interop.convert(placed, "jax", device=device) is placed
    on_host = interop.convert(placed, "jax", device="cpu")
    assert on_host.committed and on_host.device.platform == "cpu" and set(on_host.tolist()) == {1}


@pytest.mark.two_gpus
@pytest.mark.parametrize("is_large", [False, True])
def test_a_result_stays_on_a_gpu_that_is_not_the_default(gpu, is_large, request):
    if is_large:
        request.getfixturevalue("all_large")
    with cupy.cuda.Device(1):
        results = [COPIES["copy"](), COPIES["upload"]()]
    results.append(interop.convert(COPIES["copy"](), "jax", device="cuda:1"))
    for array in results:
        assert array.committed and array.device.local_hardware_id == 1
        assert set(interop.convert(array, "numpy").tolist()) == {1}


@pytest.mark.simulator
def test_a_type_with_no_dlpack_export_stays_on_its_gpu(gpu):
    values = np.array([1, -2, 3], ml_dtypes.int4)

    class Int4(Array):
        dtype = values.dtype

        def __array__(self, dtype=None, copy=None):
            return values

    tensor = interop.asarray(Int4(gpu.gpus[1].allocate(2, "uint8"), gpu.gpus[1], True))
    assert (tensor.device, tensor.dtype, tensor.tolist()) == ("cuda:1", "int4", [1, -2, 3])
