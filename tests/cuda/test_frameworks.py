"""torch and JAX on the GPU.

torch's CPU build can hold a pointer to a device, so on the simulator its real adapter runs with
only torch's current stream stood in for. JAX needs its CUDA plug-in.
"""

import cupy
import numpy as np
import pytest
import torch

import interop
from tests.cuda import support
from tests.cuda.support import (
    HOLDS,
    STREAM_WAITS,
    capture,
    fails_without,
    fill,
    filled,
    poll,
    queue_read,
    read,
    slow_fill,
    stall,
)
from tests.support import assert_same

VALUES = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.fixture
def torch_on():
    """`with torch_on(stream)` makes one of CuPy's streams torch's current stream."""
    if not support.simulated:
        yield support.torch_stream
        return
    with support.torch_stream(cupy.cuda.Stream.null):
        yield support.torch_stream


def test_torch_and_cupy_share(torch_on):
    array = cupy.asarray(VALUES).T
    tensor = interop.convert(array, "torch", copy=False)
    assert (tensor.device.type, tensor.stride()) == ("cuda", (1, 6))
    assert interop.convert(tensor, "cupy").data.ptr == tensor.data_ptr() == array.data.ptr
    assert_same(interop.convert(tensor, "numpy"), VALUES.T)
    assert_same(interop.convert(interop.convert(array[::-1], "torch"), "numpy"), VALUES.T[::-1])


@fails_without(STREAM_WAITS)
def test_torch_gets_cupys_data_ready_on_its_current_stream(torch_on, a, b):
    array = filled(1)
    slow_fill(array, 2, a)
    with a, torch_on(b):
        assert read(interop.convert(array, "torch").data_ptr(), b) == {2}


@fails_without(STREAM_WAITS)
def test_cupy_gets_torchs_data_ready_on_its_current_stream(torch_on, a, b):
    tensor = interop.convert(array := filled(1), "torch")
    slow_fill(array, 2, a)
    with torch_on(a), b:
        assert read(interop.convert(tensor, "cupy").data.ptr, b) == {2}


def test_work_for_torch_runs_on_its_current_stream(torch_on, a):
    with torch_on(a):
        stall(a)
        tensor = interop.convert(np.full(256, 2, np.uint8), "torch", device="cuda")
        interop.copy(tensor, np.full(256, 3, np.uint8))
    assert cupy.cuda.Stream.null.done and read(tensor.data_ptr(), a) == {3}


@fails_without(HOLDS)
def test_memory_given_to_torch_outlives_its_reads(torch_on, pool, a):
    with torch_on(a):
        tensor = interop.convert(filled(1), "torch")
    result = queue_read(tensor.data_ptr(), a, slow=True)
    del tensor
    poll()
    filled(9)
    assert result() == {1}


def test_a_copy_between_torch_tensors_is_captured_on_torchs_stream(torch_on, a):
    src, dst = (interop.convert(filled(byte), "torch") for byte in (1, 0))
    with capture(a) as graphs, cupy.cuda.Stream.null, torch_on(a):
        interop.copy(dst, src)
    fill(interop.convert(src, "cupy"), 5, a)
    graphs[0].launch(a)
    assert read(dst.data_ptr(), a) == {5}


@pytest.mark.hardware
def test_torchs_own_streams_memory_and_pinned_memory():
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        tensor = torch.arange(24.0, device="cuda").reshape(4, 6)
        array = interop.convert(tensor.T, "cupy", dtype="float16")
    assert_same((array + 0).get(), VALUES.T.astype(np.float16))
    host = torch.empty(4, 6, pin_memory=True)
    interop.copy(host, array.T, stream=side, non_blocking=True)
    side.synchronize()
    assert_same(host.numpy(), VALUES)


@pytest.mark.hardware
def test_torchs_graphs_keep_our_temporaries():
    graph, source = torch.cuda.CUDAGraph(), torch.zeros(256, device="cuda")
    with torch.cuda.graph(graph):
        result = interop.convert(source, "torch", dtype="float16") * 2
    source.fill_(3)
    graph.replay()
    assert result.tolist() == [6] * 256


@pytest.mark.hardware
def test_torchs_exports_take_a_tensor():
    tensor = interop.asarray(VALUES, device="cuda")
    for taken in (torch.from_dlpack(tensor), torch.as_tensor(tensor, device="cuda")):
        assert taken.data_ptr() == tensor.data_ptr and taken.sum().item() == VALUES.sum()


@pytest.mark.hardware
@pytest.mark.parametrize("other", ["cupy", "torch"])
def test_jax_shares_in_both_directions(other, a):
    array = filled(1)
    slow_fill(array, 2, a)
    with a:
        source = interop.convert(array, other)
        taken = interop.convert(source, "jax", copy=False)
    assert taken.unsafe_buffer_pointer() == array.data.ptr
    result = taken + 1
    back = interop.convert(result, other, copy=False)
    assert set(back.tolist()) == {3}
    assert interop.asarray(back).data_ptr == result.unsafe_buffer_pointer()


@pytest.mark.hardware
def test_memory_given_to_jax_outlives_its_computation(pool):
    import jax

    @jax.jit
    def slow_sum(x):
        return jax.lax.fori_loop(0, 2000, lambda i, total: total + x * (i % 2), x * 0)

    ones = np.ones(1 << 22, np.int32)
    slow_sum(jax.numpy.asarray(ones)).block_until_ready()
    result = slow_sum(interop.convert(ones, "jax", device="cuda"))
    interop.zeros(1 << 22, "int32", device="cuda").synchronize()
    assert set(np.asarray(result).tolist()) == {1000}
