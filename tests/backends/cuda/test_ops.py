"""`custom_op` and `bridge` on a GPU: the caller's memory and stream, and no wait by the host."""

import contextlib
import functools

import cupy
import jax
import numpy as np
import pytest
import torch

import interop
from interop.ops.callers import jax as jax_caller
from tests import cudasim
from tests.backends.cuda import jax_work, support
from tests.backends.cuda.support import filled, no_whole_device_calls, read, slow_fill, torch_stream
from tests.cudasim.device.raw_kernels import raw_kernel

SOURCE = """
extern "C" __global__ void twice(unsigned char* out, const unsigned char* x, long long size) {
  long long i = blockIdx.x * 64LL + threadIdx.x;
  if (i < size) out[i] = 2 * x[i];
}
"""
HOST_WAITS = ("cuStreamSynchronize", "cuEventSynchronize", "cuCtxSynchronize")
VALUES = np.arange(24, dtype=np.uint8).reshape(4, 6)
seen = {}
pytestmark = pytest.mark.starts_jax


@functools.cache
def kernel(device):
    return (raw_kernel if support.simulated else cupy.RawKernel)(SOURCE, "twice")


@interop.custom_op(results=lambda x: x)
def twice(out, x, stream):
    """Doubles each byte."""
    assert stream is cupy.cuda.get_current_stream() and x.device.index == cupy.cuda.Device().id
    seen.update(out=out.data_ptr, x=x.data_ptr, stream=stream.ptr, kept=x)
    kernel(x.device)((x.nbytes // 64 + 1,), (64,), (out.data_ptr, x.data_ptr, x.nbytes))


twice.backward(lambda grad, x: twice(grad))


@pytest.fixture(autouse=True)
def loaded_kernel():
    twice(filled(1).reshape(16, 16).T)
    support.synchronize_devices()
    with no_whole_device_calls():
        yield
    jax_work.resume()
    seen.clear()


@contextlib.contextmanager
def no_host_waits():
    """Only the simulator counts them."""
    before = [cudasim.count(name) for name in HOST_WAITS * support.simulated]
    yield
    assert [cudasim.count(name) for name in HOST_WAITS * support.simulated] == before


def test_cupy(a):
    x = filled(1)
    slow_fill(x, 2, a)
    with a, no_host_waits():
        result = twice(x)
    assert not a.done and type(result) is cupy.ndarray
    assert (seen["out"], seen["x"], seen["stream"]) == (result.data.ptr, x.data.ptr, a.ptr)
    assert read(result.data.ptr, a) == {4}


@pytest.mark.parametrize("compiled", [False, True])
def test_torch(compiled):
    function = torch.compile(twice, fullgraph=True, backend="aot_eager") if compiled else twice
    with torch_stream(None) as stream:
        x = torch.ones(256, dtype=torch.uint8, device="cuda")
        function(x)
        support.stall(stream)
        x.fill_(2)
        with no_host_waits():
            result = function(x)
        assert not stream.done
        assert (seen["out"], seen["x"]) == (result.data_ptr(), x.data_ptr())
        assert seen["stream"] == stream.ptr and set(result.tolist()) == {4}
    assert cupy.cuda.get_current_stream().ptr == 0


def test_torchs_default_stream_and_an_input_that_is_not_row_major(a):
    x = torch.tensor(VALUES, device="cuda")
    with a, no_host_waits():
        result = twice(x.T)
    assert seen["stream"] == 0 and result.tolist() == (2 * VALUES.T).tolist()


def test_torchs_backward_runs_on_the_forwards_stream():
    with torch_stream(None) as stream:
        x = torch.zeros(4, device="cuda", requires_grad=True)
        seed = torch.full((16,), 3, dtype=torch.uint8, device="cuda").view(torch.float32)
        result = twice(x)
        seen.clear()
        (gradient,) = torch.autograd.grad(result, x, seed)
        assert seen["stream"] == stream.ptr and set(gradient.view(torch.uint8).tolist()) == {6}


def test_a_torch_graph_captures_the_kernel():
    x, graph = torch.ones(256, dtype=torch.uint8, device="cuda"), torch.cuda.CUDAGraph()
    with torch_stream(None):
        graph.capture_begin(capture_error_mode="thread_local")  # JAX may be polling its streams.
        result = twice(twice(x))
        graph.capture_end()
    x.fill_(3)
    graph.replay()
    assert set(result.tolist()) == {12}


@pytest.mark.two_gpus
def test_the_callers_gpu_is_current_only_during_the_call():
    with cupy.cuda.Device(1):
        in_cupy = cupy.asarray(VALUES)
    for x in in_cupy, torch.tensor(VALUES, device="cuda:1"):
        result = interop.asarray(twice(x))
        assert cupy.cuda.Device().id == torch.cuda.current_device() == 0
        assert result.device == "cuda:1" and result.tolist() == (2 * VALUES).tolist()
    result = twice(jax.device_put(VALUES, jax.devices()[1]))
    assert result.device == jax.devices()[1] and result.tolist() == (2 * VALUES).tolist()


@pytest.mark.parametrize("prepare", [jax.jit, lambda op: op], ids=["jit", "eager"])
def test_jax(prepare):
    function, x = prepare(twice), jax.device_put(np.ones(256, np.uint8))
    function(x).block_until_ready()
    jax_work.stall()
    written = function(x)
    result = function(written)
    assert not result.is_ready()
    assert jax_work.values_of(result) == {4} and seen["stream"] > 2
    assert (seen["out"], seen["x"]) == tuple(y.unsafe_buffer_pointer() for y in (result, written))
    with pytest.raises(interop.errors.MoveError):
        seen["kept"].tolist()


@interop.custom_op(results=lambda x: interop.Spec(x.shape[::-1], "float32"))
def transposed(out, x, stream, *, view=None):
    interop.copy(view(out) if view else out, x.T)
    seen["stream"] = stream


def test_a_copy_inside_a_kernel_under_jax_does_not_wait():
    x = jax.device_put(VALUES)
    transposed(x).block_until_ready()
    jax_work.stall()
    result = transposed(x)
    assert not result.is_ready() and not seen["stream"].done
    jax_work.resume()
    assert result.tolist() == VALUES.T.tolist()


@pytest.mark.parametrize("framework", ["cupy", "torch"])
def test_a_view_that_only_queued_work_holds_does_not_count_as_kept(framework):
    result = transposed(jax.device_put(VALUES), view=lambda out: interop.convert(out, framework))
    assert result.tolist() == VALUES.T.tolist()


def test_a_kernel_that_keeps_a_view_of_xlas_memory_fails():
    with pytest.raises(Exception, match="kept a view"):
        result = transposed(jax.device_put(VALUES), view=lambda out: seen.setdefault(0, out[:]))
        result.block_until_ready()
    with pytest.raises(interop.errors.MoveError):
        seen[0].tolist()


def test_a_kernel_under_jax_while_memory_that_jax_borrowed_is_due_back(prompt_recall):
    x, lent = jax.device_put(VALUES), [interop.convert(filled(1), "jax", copy=False)]
    result = transposed(x, view=lambda out, drop=lent.clear: drop() or out)
    assert result.tolist() == VALUES.T.tolist()


@pytest.mark.hardware  # The simulator lacks the copies of XLA's `pure_callback`.
def test_a_jax_with_no_buffer_callback_still_runs_the_kernel_on_the_gpu(monkeypatch):
    monkeypatch.setattr(jax_caller, "buffer_callback", None)
    assert twice(jax.device_put(VALUES[:3])).tolist() == (2 * VALUES[:3]).tolist()


ARRAYS = {
    "cupy": cupy.asarray,
    "torch": lambda values: torch.tensor(values, device="cuda"),
    "jax": jax.device_put,
}


@pytest.mark.parametrize("caller", ARRAYS)
@pytest.mark.parametrize("callee", ARRAYS)
def test_a_bridge_between_any_two(caller, callee):
    def function(x):
        assert interop.framework_of(x) == callee
        return {"twice": twice(x), "same": x}

    results = (lambda x: {"twice": x, "same": x}) if callee == "cupy" else None
    x = ARRAYS[caller](VALUES)
    result = interop.bridge(function, callee, results=results)(x)
    assert type(result["twice"]) is type(x) and interop.asarray(result["same"]).device == "cuda:0"
    assert result["twice"].tolist() == (2 * VALUES).tolist()
    assert result["same"].tolist() == VALUES.tolist()


def test_a_numpy_function_takes_and_gives_gpu_arrays():
    function = interop.bridge(np.flipud, "numpy", results=lambda x: x)
    for make in ARRAYS.values():
        result = function(make(VALUES))
        assert interop.asarray(result).device == "cuda:0"
        assert result.tolist() == VALUES[::-1].tolist()


def test_a_bridge_to_torch_follows_its_callers_stream_with_no_wait(a):
    function, x = interop.bridge(twice, "torch"), filled(1)
    with a:
        function(x)
        slow_fill(x, 2, a)
        with no_host_waits():
            result = function(x)
    assert read(result.data.ptr, a) == {4}
