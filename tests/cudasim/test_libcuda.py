"""The driver double fails where a GPU only might. What both must do is in tests/backends/cuda."""

import ctypes
import os
import signal
import struct

import cupy
import pytest
from cuda.bindings import driver
from cuda.bindings.driver import CUresult

from interop.backends.cuda.driver import check
from tests import cudasim
from tests.backends.cuda.support import fill, filled, new_stream, read, with_device
from tests.cudasim import device
from tests.support import try_python

SOURCE = """
struct Arguments { int* dst; };
extern "C" __global__ void mark(Arguments a) { a.dst[threadIdx.x] = 0x07070707; }
"""


@pytest.fixture(autouse=True)
def simulator():
    cudasim.install()
    cupy.cuda.Device(0).use()


def mark(pointer, stream=0, threads=64):
    module = check(driver.cuModuleLoadData(device.compile_kernel(SOURCE)), "load")
    function = check(driver.cuModuleGetFunction(module, b"mark"), "find")
    argument = ctypes.create_string_buffer(struct.pack("P", pointer))
    arguments = (ctypes.c_void_p * 1)(ctypes.addressof(argument))
    address = ctypes.addressof(arguments)
    return driver.cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, stream, address, 0)[0]


def test_a_missing_stream_wait_always_reads_stale_bytes():
    array, writer, reader = filled(1), new_stream(), new_stream()
    check(mark(array.data.ptr, writer.ptr), "launch")
    assert read(array.data.ptr, reader) == {1}
    reader.wait_event(writer.record())
    assert read(array.data.ptr, reader) == {7}


def test_new_memory_holds_a_pattern():
    memory = cupy.cuda.Memory(256)
    assert read(memory.ptr, new_stream()) == {0xCD}


def test_copies_stay_inside_live_allocations():
    large, small = cupy.cuda.Memory(512), cupy.cuda.Memory(100)
    pointer = small.ptr
    assert driver.cuMemcpyAsync(large.ptr, pointer, 100, 0)[0] == CUresult.CUDA_SUCCESS
    assert driver.cuMemcpyAsync(large.ptr, pointer, 101, 0)[0] == CUresult.CUDA_ERROR_INVALID_VALUE
    del small
    assert driver.cuMemcpyAsync(large.ptr, pointer, 100, 0)[0] == CUresult.CUDA_ERROR_INVALID_VALUE


def test_a_launch_needs_a_valid_shape_and_a_stream_of_its_device():
    array = filled(0)
    assert mark(array.data.ptr, threads=1025) == CUresult.CUDA_ERROR_INVALID_VALUE
    with cupy.cuda.Device(1):
        stream = new_stream()
    assert mark(array.data.ptr, stream.ptr) == CUresult.CUDA_ERROR_INVALID_HANDLE


def test_a_kernel_fault_surfaces_at_the_wait_and_stays():
    array = filled(0, 512)
    check(mark(array.data.ptr + 1), "launch")
    try:
        for _ in range(2):
            assert driver.cuStreamSynchronize(0)[0] == CUresult.CUDA_ERROR_MISALIGNED_ADDRESS
    finally:
        cudasim.clear_faults()


def test_a_destroyed_stream_is_refused_and_counted():
    array, stream, before = filled(0), new_stream(), cudasim.count("stale handle")
    handle = stream.ptr
    del stream
    assert driver.cuMemsetD8Async(array.data.ptr, 0, 1, handle)[0]
    assert cudasim.count("stale handle") == before + 1


def test_injected_failures_hit_the_chosen_calls():
    array, stream = filled(0), new_stream()
    with cudasim.failing("cuMemsetD8Async", CUresult.CUDA_ERROR_LAUNCH_FAILED, skip=1):
        fill(array, 1, stream)
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="LaunchFailure"):
            fill(array, 2, stream)
        assert read(array.data.ptr, stream) == {1}
        fill(array, 3, stream)
    assert read(array.data.ptr, stream) == {3}


def test_the_host_cannot_touch_device_memory():
    script = with_device("""
        import ctypes
        from cuda.bindings import driver
        driver.cuInit(0)
        driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
        ctypes.string_at(int(driver.cuMemAlloc(8)[1]), 8)
    """)
    done = try_python("-c", script)
    assert done.returncode == -signal.SIGSEGV or "SEGV" in done.stderr


def test_the_sanitizer_sees_an_overrun_of_device_memory():
    script = with_device("""
        from tests.cudasim.test_libcuda import cupy, mark
        for size in (64, 63):
            array = cupy.empty(size, "int32")
            mark(array.data.ptr)
            print(array.get().size, flush=True)
    """)
    done = try_python("-c", script, environment=os.environ | device.sanitizer_environment())
    assert done.stdout.split() == ["64"]
    assert "AddressSanitizer: use-after-poison" in done.stderr
