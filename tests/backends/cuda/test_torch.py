"""torch's CUDA build: its streams, its allocators and its graphs."""

import os
import time

import cupy
import cupyx
import numpy as np
import pytest
import torch

import interop
from interop.backends.cuda import loans
from interop.memory import pin, trim
from interop.transfer import prefetch
from tests import cudasim
from tests.backends.cuda import support
from tests.backends.cuda.support import (
    HOLDS,
    STREAM_WAITS,
    capture,
    fails_without,
    fill,
    filled,
    no_whole_device_calls,
    poll,
    queue_read,
    read,
    run_on_device,
    slow_fill,
    stall,
    torch_stream,
)
from tests.support import assert_same

VALUES = np.arange(24, dtype=np.float32).reshape(4, 6)
ONES = np.ones(256, np.uint8)


@pytest.fixture(autouse=True)
def empty_caches():
    yield
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def delay():
    """Delays what is queued next on torch's current stream."""
    torch.cuda._sleep(200_000_000)


def distinct(tensor):
    return set(tensor.cpu().flatten().tolist())


def test_torch_and_cupy_share():
    array = cupy.asarray(VALUES).T
    tensor = interop.convert(array, "torch", copy=False)
    assert (tensor.device.type, tensor.stride()) == ("cuda", (1, 6))
    assert interop.convert(tensor, "cupy").data.ptr == tensor.data_ptr() == array.data.ptr
    assert_same(interop.convert(tensor, "numpy"), VALUES.T)
    assert_same(interop.convert(interop.convert(array[::-1], "torch"), "numpy"), VALUES.T[::-1])


@fails_without(STREAM_WAITS)
def test_torch_gets_cupys_data_ready_on_its_current_stream(a, b):
    array = filled(1)
    slow_fill(array, 2, a)
    with a, torch_stream(b):
        assert read(interop.convert(array, "torch").data_ptr(), b) == {2}


@fails_without(STREAM_WAITS)
def test_cupy_gets_torchs_data_ready_on_its_current_stream(a, b):
    tensor = interop.convert(array := filled(1), "torch")
    slow_fill(array, 2, a)
    with torch_stream(a), b:
        assert read(interop.convert(tensor, "cupy").data.ptr, b) == {2}


def test_work_for_torch_runs_on_its_current_stream(a):
    with torch_stream(a):
        stall(a)
        tensor = interop.convert(np.full(256, 2, np.uint8), "torch", device="cuda")
        interop.copy(tensor, np.full(256, 3, np.uint8))
    assert cupy.cuda.Stream.null.done and read(tensor.data_ptr(), a) == {3}


@fails_without(HOLDS)
def test_memory_given_to_torch_outlives_its_reads(pool, a, prompt_recall):
    with torch_stream(a):
        tensor = interop.convert(filled(1), "torch")
    result = queue_read(tensor.data_ptr(), a, slow=True)
    del tensor
    poll()
    filled(9)
    assert result() == {1}


def test_a_copy_between_torch_tensors_is_captured_on_torchs_stream(a):
    src, dst = (interop.convert(filled(byte), "torch") for byte in (1, 0))
    with capture(a) as graphs, cupy.cuda.Stream.null, torch_stream(a):
        interop.copy(dst, src)
    fill(interop.convert(src, "cupy"), 5, a)
    graphs[0].launch(a)
    assert read(dst.data_ptr(), a) == {5}


def test_torchs_own_streams_memory_and_pinned_memory():
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        delay()
        tensor = torch.from_numpy(VALUES).pin_memory().to("cuda", non_blocking=True)
        array = interop.convert(tensor.T, "cupy", dtype="float16")
    assert_same(array.get(), VALUES.T.astype(np.float16))
    host = torch.empty(4, 6, pin_memory=True)
    interop.copy(host, array.T, stream=side, non_blocking=True)
    side.synchronize()
    assert_same(host.numpy(), VALUES)


def from_a_checkpoint(values, device, path):
    interop.checkpoint.save(path, {"w": values}, fsync=False)
    return interop.checkpoint.load(path, "torch", device=device)["w"]


# Each gives a new torch tensor of these values on this device.
NEW = {
    "convert": lambda values, device, _: interop.convert(values, "torch", device=device),
    "tree": lambda values, device, _: interop.convert([values, ONES], "torch", device=device)[0],
    "stack": lambda values, device, _: interop.stack([values], to="torch", device=device)[0],
    "take": lambda values, device, _: interop.take(values[None], 0, to="torch", device=device),
    "prefetch": lambda values, device, _: next(iter(prefetch([values], "torch", device=device))),
    "load": from_a_checkpoint,
}


def in_pinned_memory(values):
    return interop.asarray(values, device="pinned")


def in_cupys_pool(values):
    array = cupyx.empty_like_pinned(values)
    array[...] = values
    return array


# Each gives torch a view of pinned memory that torch does not own.
LENT_PINNED = {
    "shared": lambda values, *_: interop.convert(in_pinned_memory(values), "torch"),
    "from_dlpack": lambda values, *_: torch.from_dlpack(in_pinned_memory(values)),
    "cupyx": lambda values, *_: interop.convert(in_cupys_pool(values), "torch"),
    "cupyx, as a Tensor": lambda values, *_: torch.from_dlpack(pin(in_cupys_pool(values))),
    "numpy": lambda values, *_: torch.from_numpy(in_pinned_memory(values).numpy()),
    "allocator": lambda values, *_: interop.convert(values, "torch", copy=True, allocator="pinned"),
}


@pytest.mark.parametrize("on_a_side_stream", [False, True])
@pytest.mark.parametrize("how", [*NEW, *LENT_PINNED])
def test_pinned_memory_outlives_torchs_upload(how, on_a_side_stream, tmp_path, monkeypatch):
    monkeypatch.setattr(loans, "MOST_BUFFERS", 2)
    stream = torch.cuda.Stream() if on_a_side_stream else torch.cuda.current_stream()
    uploads = []
    with no_whole_device_calls():
        for i in range(6):
            pinned = (NEW | LENT_PINNED)[how](np.full(256, i, "u1"), "pinned", tmp_path)
            assert pinned.is_pinned()
            with torch.cuda.stream(stream):
                delay()
                uploads.append(pinned.to("cuda", non_blocking=True))
            del pinned
    stream.synchronize()
    assert list(map(distinct, uploads)) == [{i} for i in range(6)]


@pytest.mark.parametrize("how", NEW)
def test_a_new_result_is_torchs_own_and_goes_straight_back(how, pool, tmp_path):
    before = torch.cuda.memory_allocated()
    result = NEW[how](np.full(4096, 3, "u1"), "cuda", tmp_path)
    assert distinct(result) == {3} and result.untyped_storage().resizable()
    assert torch.cuda.memory_allocated() == before + 4096
    del result
    assert torch.cuda.memory_allocated() == before


@pytest.mark.simulator
def test_torch_can_use_the_memory_of_a_large_result_that_was_dropped():
    size = 10 << 30
    # Never run, and so never touched.
    with cudasim.failing("cuLaunchKernel", 0, times=9):
        interop.convert(interop.asarray(filled(1, 1)).broadcast_to((size,)), "torch", copy=True)
    assert torch.empty(size, dtype=torch.uint8, device="cuda").nbytes == size


@pytest.mark.parametrize("create", [interop.empty, interop.zeros])
def test_a_tensor_like_torchs_is_torchs_own(create):
    like, before = torch.zeros(1, device="cuda"), torch.cuda.memory_allocated()
    result = create(4096, "uint8", like=like)
    assert torch.cuda.memory_allocated() == before + 4096 and result.untyped_storage().resizable()


def on_gpu(values, **options):
    return interop.asarray(values, device="cuda", **options)


GPU_RESULTS = {
    "default": lambda values: interop.convert(values, "torch", device="cuda"),
    "torch": lambda values: interop.convert(values, "torch", device="cuda", allocator="torch"),
    "cupy": lambda values: interop.convert(values, "torch", device="cuda", allocator="cupy"),
    "prefetch": lambda values: next(iter(prefetch([values], "torch", device="cuda"))),
    "shared": lambda values: interop.convert(cupy.asarray(values), "torch"),
    "from_dlpack": lambda values: torch.from_dlpack(on_gpu(values)),
    "as_tensor": lambda values: torch.as_tensor(on_gpu(values)),
}


@pytest.mark.parametrize("how", GPU_RESULTS)
def test_record_stream_keeps_a_result_for_a_side_stream(how, pool, prompt_recall):
    side, snapshot = torch.cuda.Stream(), torch.zeros(256, dtype=torch.uint8, device="cuda")
    with no_whole_device_calls():
        result = GPU_RESULTS[how](ONES)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            delay()
            snapshot.copy_(result)
        result.record_stream(side)
        del result
        for _ in range(4):
            assert distinct(GPU_RESULTS[how](ONES * 9)) == {9}
    side.synchronize()
    assert distinct(snapshot) == {1}


def test_lent_memory_comes_back_without_trim(pool):
    for _ in range(3 * loans.MOST_BUFFERS):
        distinct(interop.convert(filled(1), "torch"))
    assert pool.used_bytes() <= (loans.MOST_BUFFERS + 2) * 512
    interop.convert(filled(1, loans.MOST_BYTES), "torch")
    poll()
    torch.cuda.synchronize()
    poll()
    assert pool.used_bytes() == 0


def test_a_result_made_on_a_side_stream_does_not_wait_for_the_current_one():
    side = torch.cuda.Stream()
    delay()
    busy = torch.cuda.current_stream().record_event()
    result = interop.convert(ONES, "torch", device="cuda", stream=side)
    side.synchronize()
    assert not busy.query()
    snapshot = result.clone()
    del result
    interop.convert(ONES * 9, "torch", device="cuda", stream=side)
    side.synchronize()
    assert distinct(snapshot) == {1}


@pytest.mark.parametrize("lazy", [torch.conj, torch._neg_view])
def test_reading_a_tensor_with_a_lazy_bit_leaks_nothing(lazy):
    values, before = torch.tensor([1 + 2j, 3 - 4j]), torch.cuda.memory_allocated()
    for _ in range(200):
        found = interop.convert(lazy(values.cuda()), "numpy")
    assert found.tolist() == lazy(values).tolist()
    trim()
    assert torch.cuda.memory_allocated() == before


def test_queued_copies_from_torchs_temporaries_hold_nothing():
    dst = torch.empty(1 << 10, device="cuda")
    before = torch.cuda.memory_allocated()
    delay()
    for i in range(100):
        interop.copy(dst, torch.full_like(dst, i))
    assert torch.cuda.memory_allocated() == before and distinct(dst) == {99}


def test_torchs_allocator_gets_a_tensors_block_back_at_once():
    before = torch.cuda.memory_allocated()
    with torch_stream(None) as stream, stream:
        stall(stream)
        tensor = interop.zeros(512, "uint8", device="cuda", allocator="torch")
        assert torch.cuda.memory_allocated() == before + 512
        del tensor
    assert torch.cuda.memory_allocated() == before and not stream.done


@pytest.mark.parametrize("take", [torch.as_tensor, torch.from_dlpack], ids=lambda f: f.__name__)
@pytest.mark.parametrize("device", ["cuda", "managed"])
@fails_without(STREAM_WAITS)
def test_torchs_own_calls_get_a_tensor_ready_on_its_current_stream(take, device, a):
    tensor, twos = interop.asarray(filled(1), device=device), filled(2)
    tensor.synchronize()
    with a:
        stall(a)
        interop.copy(tensor, twos, non_blocking=True)
        with torch.cuda.stream(torch.cuda.Stream()):
            taken = take(tensor)
            assert taken.is_cuda and taken.data_ptr() == tensor.data_ptr
            assert distinct(taken) == {2}


def test_from_dlpack_waits_for_a_pinned_tensor_and_shares_it(a):
    tensor, twos = in_pinned_memory(ONES), filled(2)
    stall(a)
    interop.copy(tensor, twos, stream=a, non_blocking=True)
    taken = torch.from_dlpack(tensor)
    assert taken.is_pinned() and taken.data_ptr() == tensor.data_ptr and distinct(taken) == {2}


@pytest.mark.two_gpus
@pytest.mark.parametrize("generic", [False, True])
def test_a_default_stream_keeps_its_device(generic):
    stream = torch.accelerator.current_stream(1) if generic else torch.cuda.default_stream(1)
    pinned, source = torch.zeros(256, pin_memory=True), torch.full((256,), 3.0, device="cuda:0")
    delay()
    interop.copy(pinned, source, stream=stream, non_blocking=True)
    stream.synchronize()
    assert distinct(pinned) == {3}


def test_the_accelerators_stream_is_a_stream():
    with torch.cuda.stream(side := torch.cuda.Stream()):
        stream = torch.accelerator.current_stream()
    tensor = interop.zeros(256, "uint8", device="cuda", stream=stream)
    assert read(tensor.data_ptr, cupy.cuda.Stream.from_external(side)) == {0}


@pytest.mark.parametrize("to", ["torch", "cupy", "interop"])
@pytest.mark.parametrize("dtype", [None, "float16"])
def test_a_conversion_is_captured_in_torchs_graph(to, dtype):
    graph, source = torch.cuda.CUDAGraph(), torch.zeros(256, device="cuda")
    interop.convert(source, "cupy", dtype="float16")
    with torch.cuda.graph(graph):
        source.clone()
        result = interop.convert(source, to, dtype=dtype, stream=torch.cuda.current_stream())
    source.fill_(3)
    graph.replay()
    torch.cuda.synchronize()
    assert set(interop.asarray(result).tolist()) == {3}


def test_a_result_in_torchs_graph_comes_from_the_graphs_pool():
    graph, source = torch.cuda.CUDAGraph(), torch.zeros(256, device="cuda")
    with torch.cuda.graph(graph):
        first = interop.convert(source, "torch", dtype="float16")
        result, address = first.clone(), first.data_ptr()
        del first
        assert interop.convert(source, "torch", dtype="int16").data_ptr() == address
    others = [torch.full((256,), 9, dtype=torch.half, device="cuda") for _ in range(4)]
    source.fill_(3)
    graph.replay()
    assert distinct(result) == {3} and list(map(distinct, others)) == [{9}] * 4


def test_a_result_is_held_for_a_graph_that_torch_is_not_capturing():
    source, out = torch.full((256,), 3.0, device="cuda"), torch.zeros(256).half().cuda()
    with torch_stream(None) as stream:
        torch.cuda.synchronize()
        with capture(stream) as graphs:
            interop.copy(out, interop.convert(source, "torch", dtype="float16"))
        others = [torch.full_like(out, 9) for _ in range(3)]
        graphs[0].launch(stream)
        assert distinct(out) == {3} and list(map(distinct, others)) == [{9}] * 3


def test_recalling_loans_on_another_thread_spoils_no_capture(prompt_recall):
    target = torch.zeros(256, device="cuda")
    for step, _ in enumerate(prefetch([ONES] * 60, "interop", device="pinned")):
        time.sleep(0.0001 * (step % 10))
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
            target.fill_(step)
            time.sleep(0.002)
    graph.replay()
    assert distinct(target) == {59}


@pytest.mark.two_gpus
def test_cuda_means_torchs_current_device_before_torch_has_opened_it():
    run_on_device("""
        import interop, numpy as np, torch
        torch.zeros(3, device="cuda:1")
        for device in ("cuda", torch.device("cuda")):
            assert interop.convert(np.ones(3), "torch", device=device).device.index == 0
            assert interop.stack([np.ones(3)], to="torch", device=device).device.index == 0
            assert torch.cuda.current_device() == 0
    """)


@pytest.mark.parametrize("how", ["convert", "copy_many", "stack"])
def test_a_pinned_source_beside_a_pageable_one_is_read_in_stream_order(how):
    pinned, threes = torch.zeros(256, pin_memory=True), torch.full((256,), 3.0, device="cuda")
    sources = [torch.ones(256), pinned]
    delay()
    pinned.copy_(threes, non_blocking=True)
    if how == "convert":
        results = interop.convert(sources, "torch", device="cuda")
    elif how == "stack":
        results = interop.stack(sources, device="cuda")
    else:
        interop.copy_many(results := [torch.empty_like(threes) for _ in sources], sources)
    assert list(map(distinct, results)) == [{1}, {3}]


def test_memory_that_is_pinned_already_is_shared():
    tensor, array = torch.ones(8, pin_memory=True), cupyx.zeros_pinned(8)
    assert interop.convert(tensor, "torch", device="pinned") is tensor
    assert interop.convert(array, "numpy", device="pinned") is array
    for source, address in ((tensor, tensor.data_ptr()), (array, array.ctypes.data)):
        assert not interop.explain(source, "torch", device="pinned").copies
        ours = interop.asarray(source, device="pinned", copy=False)
        assert (ours.device, ours.data_ptr) == ("pinned", address)
        assert pin(ours).data_ptr == address
    assert interop.explain(torch.ones(8), "torch", device="pinned").copies


def test_gradients_flow_through_an_upload_and_a_download():
    weight = torch.ones(4, requires_grad=True)
    there = interop.convert(weight, "torch", device="cuda")
    (interop.convert(there, "torch", device="cpu") * torch.arange(4.0)).sum().backward()
    assert weight.grad.tolist() == [0, 1, 2, 3]


TRAINING = """
    import numpy as np, torch, interop
    from interop.transfer import prefetch

    def batches():
        for step in range(12):
            yield interop.stack([np.full(300, step, "u1")] * 4, to="torch", device="pinned")

    # A step reads its batch late, on its own stream, and logs through CuPy with no wait.
    log, compute = torch.zeros(12, 4, 300, device="cuda"), torch.cuda.Stream()
    seen = torch.zeros(12, 300, pin_memory=True)
    compute.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(compute):
        for step, batch in enumerate(prefetch(batches(), "torch", device="cuda", dtype="float32")):
            torch.cuda._sleep(10_000_000)
            log[step].copy_(batch)
            row = interop.convert(batch[0], "cupy", dtype="float16")
            interop.copy(seen[step], row, stream=compute, non_blocking=True)
    torch.cuda.synchronize()
    for found in (log.cpu(), seen):
        assert [set(rows.flatten().tolist()) for rows in found] == [{i} for i in range(12)]
"""


@pytest.mark.parametrize("setting", ["", "expandable_segments:True", "backend:cudaMallocAsync"])
def test_a_training_loop_under_each_of_torchs_allocators(setting):
    environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": setting}
    check = "    assert not cudasim.count('stale handle')" * support.simulated
    run_on_device(TRAINING + check, environment=environment)
