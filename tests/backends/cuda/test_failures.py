"""Missing parts, bad arguments, exhausted memory and a driver that fails."""

import os

import cupy
import pytest
import torch
from cuda.bindings import driver
from cuda.bindings.driver import CUresult

import interop
from interop.backends.cuda.driver import shares_managed_memory
from interop.memory import trim
from tests import cudasim
from tests.backends.cuda.standins import WithInterface
from tests.backends.cuda.support import filled, in_thread, read, run_on_device, stall
from tests.kernels.support import noise
from tests.support import assert_same

OUT_OF_MEMORY = CUresult.CUDA_ERROR_OUT_OF_MEMORY
ASK = """
    import interop
    try:
        interop.empty(1, "uint8", device="cuda")
    except RuntimeError as error:
        print(isinstance(error, interop.InteropError), error)
"""


@pytest.mark.parametrize(
    ("module", "words"), [("cupy", "needs CuPy"), ("cuda.bindings.driver", "needs cuda-bindings")]
)
def test_a_missing_package_is_named(module, words):
    printed = run_on_device(f"\n    import sys; sys.modules[{module!r}] = None{ASK}")
    assert printed.startswith(f"True CUDA {words}") and "[cuda13]" in printed


@pytest.mark.simulator
def test_a_driver_with_no_gpu_says_so():
    failure = "cudasim.failing('cuInit', 100)"
    printed = run_on_device(f"\n    (failure := {failure}).__enter__(){ASK}")
    assert printed.startswith("True the NVIDIA driver sees no GPU")


@pytest.mark.hardware
def test_hidden_gpus_are_no_gpus():
    printed = run_on_device(ASK, environment=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert printed.startswith("True the NVIDIA driver sees no GPU")


def test_a_device_that_is_not_there():
    with pytest.raises(RuntimeError, match=r"no cuda:99; the driver sees \d+ GPU"):
        interop.asarray([1], device="cuda:99")


@pytest.mark.parametrize(
    ("stream", "error"),
    [("0", TypeError), (1.0, TypeError), (True, TypeError), (-1, ValueError), (7, ValueError)],
)
def test_a_bad_stream_is_refused_with_nothing_written(stream, error, a):
    dst = filled(0)
    with pytest.raises(error, match="stream") as caught:
        interop.copy(dst, filled(1), stream=stream)
    assert isinstance(caught.value, interop.InteropError) and read(dst.data.ptr, a) == {0}


def test_the_host_is_refused_device_memory():
    with pytest.raises(BufferError, match="on cuda:0"):
        memoryview(interop.asarray(filled(0)))


@pytest.mark.parametrize("nbytes", [1 << 45, (1 << 63) - 1])
def test_out_of_memory_gives_the_sizes(nbytes):
    with pytest.raises(MemoryError, match=rf"{nbytes:,} bytes on cuda:0: [\d,]+ of") as caught:
        interop.empty(nbytes, "uint8", device="cuda")
    assert isinstance(caught.value, interop.InteropError)


@pytest.mark.simulator
@pytest.mark.parametrize("device", ["pinned", "managed"])
def test_out_of_host_visible_memory(device):
    with pytest.raises(MemoryError, match=f"35,184,372,088,832 bytes o. {device}"):
        interop.empty(1 << 45, "uint8", device=device)


def test_out_of_memory_first_releases_what_we_hold(pool, a):
    pool.set_limit(size=1 << 20)
    tensor = interop.empty(1 << 20, "uint8", device="cuda")
    tensor.record_stream(a)
    stall(a)
    del tensor
    assert interop.empty(1 << 20, "uint8", device="cuda").nbytes == 1 << 20


@pytest.mark.simulator
def test_torchs_cache_is_emptied_before_an_allocation_fails(pool):
    torch.empty(10 << 30, dtype=torch.uint8, device="cuda")
    assert interop.empty(10 << 30, "uint8", device="cuda").nbytes == 10 << 30
    with pytest.raises(interop.errors.OutOfMemoryError, match="bytes on cuda:0"):
        interop.empty(1 << 45, "uint8", device="cuda", allocator="torch")
    pool.free_all_blocks()


def test_another_librarys_allocator_can_be_shared():
    class OutOfMemoryError(RuntimeError):
        pass

    def allocate(nbytes):
        if nbytes > 1000:
            raise OutOfMemoryError
        blocks.append(cupy.get_default_memory_pool().malloc(nbytes))
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(blocks[-1].ptr, nbytes, None, 0), 0)

    blocks = []
    with cupy.cuda.using_allocator(allocate):
        assert interop.empty(100, "uint8", device="cuda").data_ptr == blocks[0].ptr
        with pytest.raises(MemoryError, match="2,000 bytes"):
            interop.empty(2000, "uint8", device="cuda")


@pytest.mark.simulator
def test_a_transfer_makes_do_with_one_chunk_and_writes_nothing_with_none(small_chunks, a):
    values, dst = noise(5000), filled(0, 5000)
    with cudasim.failing("cuMemHostAlloc", OUT_OF_MEMORY, times=99), pytest.raises(MemoryError):
        interop.copy(dst, values)
    assert read(dst.data.ptr, a, 5000) == {0}
    with cudasim.failing("cuMemHostAlloc", OUT_OF_MEMORY, skip=1, times=99):
        interop.copy(dst, values)
        cupy.cuda.Stream.null.synchronize()
        assert_same(interop.convert(dst, "numpy"), values)


CALLS = [
    "cuCtxGetCurrent",
    "cuCtxPushCurrent_v2",
    "cuThreadExchangeStreamCaptureMode",
    "cuStreamIsCapturing",
    "cuStreamGetCtx",
    "cuPointerGetAttributes",
    "cuEventRecord",
    "cuEventQuery",
    "cuEventSynchronize",
    "cuStreamWaitEvent",
    "cuMemcpyAsync",
    "cuLaunchKernel",
]


@pytest.mark.simulator
@pytest.mark.parametrize("call", CALLS)
def test_each_failed_driver_call_is_an_error_that_leaks_nothing(call, small_chunks, pool, a):
    values, array = noise(600), filled(0, 600)

    def round_trip():
        interop.copy(array, values, stream=a.ptr)
        with cupy.cuda.using_allocator(pool.malloc):
            copied = interop.asarray(array, copy=True, stream=a)
        return copied.to("cpu", stream=a).numpy()

    def attempt(skip):
        with cudasim.failing(call, CUresult.CUDA_ERROR_UNKNOWN, skip=skip):
            try:
                assert_same(round_trip(), values)
            except interop.InteropError as error:
                assert "CUDA could not" in str(error)
                return True
        return False

    def in_own_thread(skip):  # Which has no context, so one is pushed and must be popped.
        failed = attempt(skip)
        assert not int(driver.cuCtxGetCurrent()[1])
        return failed

    before = cudasim.count(call)
    in_thread(round_trip)
    made = cudasim.count(call) - before
    failures = [in_thread(lambda skip=skip: in_own_thread(skip)) for skip in range(made)]
    assert failures and failures[0]
    assert_same(round_trip(), values)
    trim()
    assert pool.used_bytes() == 1024


@pytest.mark.simulator
def test_managed_memory_is_refused_where_the_host_would_fault_on_it(request):
    memory, array = cupy.cuda.malloc_managed(256), filled(0)
    shares_managed_memory.cache_clear()
    request.addfinalizer(shares_managed_memory.cache_clear)
    with cudasim.without_concurrent_managed_access():
        for attempt in (
            lambda: interop.empty(1, "uint8", device="managed"),
            lambda: interop.explain(array, "torch", device="managed"),
            lambda: interop.Buffer.wrap(memory.ptr, 256, device="managed"),
            lambda: interop.from_dlpack(cupy.ndarray(256, "u1", memory).__dlpack__()),
            lambda: interop.asarray(array).__dlpack__(dl_device=(13, 0)),
        ):
            with pytest.raises(interop.InteropError, match="managed memory is unsafe"):
                attempt()
        assert interop.asarray(WithInterface(array, data=(memory.ptr, False))).device == "cuda:0"
