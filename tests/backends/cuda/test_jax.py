"""JAX on a GPU: memory outlives its computations, and donation writes only to its own."""

import contextlib
import gc
import threading

import cupy
import jax
import ml_dtypes
import numpy as np
import pytest
import torch

import interop
from interop.frameworks.jax import memory as jax_memory
from interop.transfer import prefetch
from tests.backends.cuda import jax_work, support
from tests.backends.cuda.jax_work import donate, queue_read, values_of
from tests.backends.cuda.support import (
    STREAM_WAITS,
    capture,
    fails_without,
    fill,
    filled,
    in_thread,
    no_whole_device_calls,
    poll,
    read,
    slow_fill,
)
from tests.support import no_jax_compilation

ONES = np.ones(256, np.uint8)
pytestmark = pytest.mark.starts_jax


@pytest.fixture(autouse=True)
def running_jax(prompt_recall):
    """Every test starts with its copy compiled, and may make no call on a whole device."""
    queue_read(COPIES["copy"]())()
    interop.memory.trim()
    with no_whole_device_calls():
        yield
    jax_work.resume()


@pytest.fixture
def no_room(monkeypatch):
    """Every result counts as too large to exist twice."""
    monkeypatch.setattr(jax_memory, "SMALLEST_UNSTAGED", 1)
    monkeypatch.setattr(jax_memory, "STAGING_SHARE", 0)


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
    "asarray": lambda: jax.numpy.asarray(interop.asarray(filled(1))),
}


def reuse_dropped_memory():
    poll()
    return [filled(9) for _ in range(4)]


@pytest.mark.parametrize("how", [*COPIES, *VIEWS])
def test_memory_outlives_its_computation(pool, how):
    jax_work.stall()
    result = queue_read((COPIES | VIEWS)[how]())
    gc.collect()
    reuse_dropped_memory()
    assert result() == {1}
    gc.collect()
    interop.memory.trim()
    assert pool.used_bytes() == 0


@pytest.mark.parametrize("take", [jax.numpy.asarray, jax.numpy.array], ids=["asarray", "array"])
def test_jaxs_own_calls_give_an_array_that_outlives_the_tensor(take, pool, a):
    with a:
        arrays = [take(interop.asarray(filled(i))) for i in range(20)]
    assert list(map(values_of, arrays)) == [{i} for i in range(20)]


def test_a_write_waits_until_jax_has_read_what_it_imported():
    tensor = interop.asarray(filled(1))
    result = queue_read(jax.dlpack.from_dlpack(tensor))
    threading.Timer(0.2, jax_work.resume).start()
    interop.copy(tensor, filled(2))
    assert result() == {1} and read(tensor.data_ptr, support.new_stream()) == {2}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("how", COPIES)
def test_a_copy_can_be_donated(pool, how, is_large, request):
    if is_large:
        request.getfixturevalue("no_room")
    array = COPIES[how]()
    address = array.unsafe_buffer_pointer()
    result = donate(array).block_until_ready()
    del array
    reuse_dropped_memory()
    assert result.unsafe_buffer_pointer() == address and queue_read(result)() == {2}


@pytest.mark.parametrize("source", ["cupy", "a view of jax"])
def test_by_default_donation_leaves_the_source_alone(source):
    source = filled(1) if source == "cupy" else interop.asarray(COPIES["copy"]())
    assert interop.explain(source, "jax").copies
    assert values_of(donate(interop.convert(source, "jax"))) == {2}
    assert set(interop.convert(source, "numpy").tolist()) == {1}


def test_shared_memory_is_never_donated_and_is_released_with_the_array(pool):
    source = filled(1)
    shared = interop.convert(source, "jax", copy=False)
    assert shared.unsafe_buffer_pointer() == source.data.ptr
    with contextlib.suppress(RuntimeError, ValueError):  # Some releases copy, and some refuse.
        donate(shared).block_until_ready()
    assert set(source.get().tolist()) == {1}
    del source, shared
    gc.collect()
    interop.memory.trim()
    assert pool.used_bytes() == 0


def loaded(values, folder):
    interop.checkpoint.save(folder, {"w": values})
    return interop.checkpoint.load(folder, "jax", device="cuda")["w"]


TO_JAX = {"to": "jax", "device": "cuda"}
LARGE_COPIES = {
    "upload": lambda values, _: interop.convert(values, **TO_JAX),
    "copy": lambda values, _: interop.convert(cupy.asarray(values), "jax"),
    "stack": lambda values, _: interop.stack(list(values), **TO_JAX),
    "take": lambda values, _: interop.take(values, range(len(values)), **TO_JAX),
    "prefetch": lambda values, _: next(prefetch([values], **TO_JAX)),
    "load": loaded,
}


@pytest.mark.parametrize("how", LARGE_COPIES)
def test_a_large_copy_neither_waits_for_a_step_nor_compiles(how, tmp_path, monkeypatch):
    monkeypatch.setattr(jax_memory, "SMALLEST_UNSTAGED", 1)
    state, rows = COPIES["copy"]().block_until_ready(), 3 + list(LARGE_COPIES).index(how)
    LARGE_COPIES[how](np.ones((2, 64), np.uint8), tmp_path / "a").block_until_ready()
    jax_work.stall()
    step = state.copy()
    with no_jax_compilation():
        array = LARGE_COPIES[how](np.ones((rows, 64), np.uint8), tmp_path / "b")
    assert not step.is_ready()
    assert values_of(array.copy()) == {1} and values_of(donate(array)) == {2}


def test_copies_that_are_made_and_donated_during_a_step_keep_their_values(pool, monkeypatch):
    monkeypatch.setattr(jax_memory, "SMALLEST_UNSTAGED", 1)
    state, source, results = donate(COPIES["copy"]()).block_until_ready(), filled(0), []
    jax_work.stall()
    step = state.copy()
    for value in range(10, 13):
        support.fill(source, value, cupy.cuda.get_current_stream())
        array = interop.convert(source, "jax")
        results += array.copy(), donate(array)
        del array
        gc.collect()
        reuse_dropped_memory()
    assert not step.is_ready()
    assert [queue_read(each)() for each in results] == [{10}, {2}, {11}, {2}, {12}, {2}]


@pytest.mark.simulator
def test_a_load_stages_only_a_share_of_the_free_memory(pool, tmp_path, monkeypatch):
    size, (free, _) = 1 << 16, cupy.cuda.Device().mem_info
    monkeypatch.setattr(jax_memory, "SMALLEST_UNSTAGED", size)
    monkeypatch.setattr(jax_memory, "STAGING_SHARE", 2.5 * size / free)
    interop.checkpoint.save(tmp_path, [np.full(size, i, np.uint8) for i in range(8)])
    staging = jax_memory.staging(interop.Device("cuda:0"))
    before = staging.total_count
    arrays = interop.checkpoint.load(tmp_path, "jax", device="cuda")
    assert staging.total_count - before == 2
    assert list(map(values_of, arrays)) == [{i} for i in range(8)]


def test_a_copy_with_no_room_to_stage_goes_straight_into_its_memory(pool, no_room, a):
    source = filled(1)
    slow_fill(source, 2, a)
    with a:
        array = interop.convert(source, "jax")
    assert pool.total_bytes() == pool.used_bytes() == source.data.mem.size
    assert queue_read(array)() == {2}


@pytest.mark.parametrize("copy", [None, False])
@fails_without(STREAM_WAITS)
def test_it_computes_after_the_work_on_its_source(copy, a):
    source = filled(1)
    slow_fill(source, 2, a)
    with a:
        array = interop.convert(source, "jax", copy=copy)
    assert queue_read(array)() == {2}


def test_its_array_can_be_donated_as_soon_as_our_copy_returns(a):
    array = COPIES["copy"]()
    support.stall(a)
    with a:
        result = interop.convert(array, "cupy", copy=True)
    donate(array).block_until_ready()
    assert read(result.data.ptr, a) == {1}


def test_the_source_can_be_written_as_soon_as_the_call_returns(a):
    source = filled(1)
    jax_work.stall()
    with a:
        array = interop.convert(source, "jax")
    fill(source, 3, a)
    a.synchronize()
    assert values_of(array) == {1}


@pytest.mark.parametrize("other", ["cupy", "torch"])
def test_it_shares_in_both_directions(other, a):
    array = filled(1)
    slow_fill(array, 2, a)
    with a:
        taken = interop.convert(interop.convert(array, other), "jax", copy=False)
    assert taken.unsafe_buffer_pointer() == array.data.ptr
    result = taken.copy()
    back = interop.convert(result, other, copy=False)
    assert set(back.tolist()) == {2}
    assert interop.asarray(back).data_ptr == result.unsafe_buffer_pointer()


@pytest.mark.parametrize("copy", [None, False])
def test_a_result_is_committed_only_if_a_device_was_named(copy):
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
def test_a_result_stays_on_its_gpu_and_the_current_one_is_unchanged(is_large, request):
    if is_large:
        request.getfixturevalue("no_room")
    with cupy.cuda.Device(1):
        results = [COPIES["copy"](), COPIES["upload"]()]
    results.append(interop.convert(COPIES["copy"](), "jax", device="cuda:1"))
    results.append(interop.convert(results[0], "jax", copy=True))
    for array in results:
        assert array.committed and array.device.local_hardware_id == 1
        assert set(interop.convert(array, "numpy").tolist()) == {1}
    interop.memory.trim()
    assert cupy.cuda.Device().id == torch.cuda.current_device() == 0


@pytest.mark.two_gpus
def test_a_type_with_no_dlpack_export_stays_on_its_gpu():
    array = jax.device_put(np.array([1, -2, 3], ml_dtypes.int4), jax.devices()[1])
    tensor = interop.asarray(array)
    assert (tensor.device, tensor.dtype, tensor.tolist()) == ("cuda:1", "int4", [1, -2, 3])


def test_an_empty_array_goes_both_ways():
    array = interop.convert(np.ones((0, 3), "f4"), "jax", device="cuda")
    assert array.device.platform == "gpu" and interop.convert(array, "cupy").shape == (0, 3)


def batches(count, shape=256):
    return (np.full(shape, i, "f4") for i in range(count))


def test_prefetch_and_another_threads_capture_both_work(a):
    array = filled(0)
    with capture(a, cupy.cuda.runtime.streamCaptureModeThreadLocal) as graphs:  # As XLA does.
        fill(array, 5, a)
        found = in_thread(lambda: list(map(values_of, prefetch(batches(6), "jax", device="cuda"))))
    graphs[0].launch(a)
    assert found == [{i} for i in range(6)] and read(array.data.ptr, a) == {5}


def test_a_training_loop_that_never_waits_gets_each_batch_and_holds_few(pool):
    step = jax.jit(lambda state, batch: (batch.copy(), state.copy()), donate_argnums=0)
    state, history = interop.convert(np.full(256, -1, "f4"), "jax", device="cuda"), []
    for batch in prefetch(batches(40), "jax", device="cuda"):
        state, before = step(state, batch)
        history.append(before)
    assert list(map(values_of, history)) == [{i} for i in range(-1, 39)]
    for _ in range(3):
        values_of(state.copy())
        poll()
    assert pool.used_bytes() <= 4 * 1024


@pytest.mark.hardware
def test_a_matmul_runs_beside_a_prefetch():
    """XLA captures a step that has a matmul, and a call on the whole device would end that."""
    step = jax.jit(lambda x: jax.nn.relu(jax.nn.relu(x @ x.T) @ x + 1).max())
    results = [step(batch) for batch in prefetch(batches(200, (64, 64)), "jax", device="cuda")]
    np.testing.assert_allclose(results, [4096 * i**3 + 1 for i in range(200)], rtol=1e-2)


def test_wide_integers_are_narrowed_only_from_the_host():
    labels = np.array([3, -4])
    for result in (
        interop.convert(labels, "jax", device="cuda"),
        interop.take(labels, [0, 1], to="jax", device="cuda"),
        interop.concat([labels[:1], labels[1:]], to="jax", device="cuda"),
        next(prefetch([labels], "jax", device="cuda")),
    ):
        assert result.dtype == "int32" and interop.asarray(result).device.type == "cuda"
        assert interop.convert(result, "numpy").tolist() == [3, -4]
    with pytest.raises(TypeError, match=r"x64.*cast it to int32 first"):
        interop.convert(cupy.asarray(labels), "jax")


def test_restore_leaves_an_abstract_tensor_uncommitted_on_the_default_gpu(tmp_path):
    interop.checkpoint.save(tmp_path, {"w": ONES})
    template = {"w": jax.ShapeDtypeStruct(ONES.shape, ONES.dtype)}
    result = interop.checkpoint.restore(template, tmp_path)["w"]
    assert not result.committed and result.devices() == {jax.devices()[0]}
    assert interop.convert(result, "numpy").tolist() == ONES.tolist()
