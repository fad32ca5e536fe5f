"""The host build of a kernel computes what a GPU would, and fails where a GPU might."""

import ctypes
import os
import struct
import subprocess
import sys

import numpy as np
import pytest

from tests.cudasim import device

THREADS = 64
ILLEGAL_ADDRESS, MISALIGNED_ADDRESS, INVALID_VALUE = 700, 716, 1

SOURCE = """
struct Arguments { int* dst; const int* src; int shared_shift, use_barrier; };

extern "C" __global__ void reverse(Arguments a) {
  __shared__ int staged[64];
  const unsigned first = blockIdx.x * blockDim.x;
  staged[threadIdx.x + a.shared_shift] = a.src[first + threadIdx.x];
  if (a.use_barrier) __syncthreads();
  a.dst[first + threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}

extern "C" __global__ void through_pointer(Arguments a) {
  __shared__ int staged[64];
  int* volatile shifted = staged + a.shared_shift;
  shifted[threadIdx.x] = 1;
}

extern "C" __global__ void spread(Arguments a) {
  __shared__ int staged[1024];
  const unsigned place = threadIdx.x * a.shared_shift;
  staged[place] = a.src[place];
  __syncthreads();
  a.dst[place] = staged[place];
}

extern "C" __global__ void narrow(Arguments a) {
  const float* from = reinterpret_cast<const float*>(a.src) + 2 * threadIdx.x;
  unsigned short bytes;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(a.dst[2 * threadIdx.x]) : "f"(from[0]), "f"(from[1]));
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(bytes) : "f"(from[0]), "f"(from[1]));
  a.dst[2 * threadIdx.x + 1] = bytes;
}

extern "C" __global__ void move_vectors(Arguments a) {
  reinterpret_cast<uint4*>(a.dst)[threadIdx.x] = reinterpret_cast<const uint4*>(a.src)[threadIdx.x];
}
"""


def run(name, dst, src, *, blocks=1, threads=THREADS, shared_shift=0, use_barrier=True):
    address, size = device.host_kernel(device.compile_kernel(SOURCE), name)
    argument = struct.pack("PPii", dst.ctypes.data, src.ctypes.data, shared_shift, use_barrier)
    assert size == len(argument)
    extent = ctypes.c_uint * 3
    signature = ctypes.CFUNCTYPE(ctypes.c_int, extent, extent, ctypes.c_uint, ctypes.c_char_p)
    return signature(address)(extent(blocks, 1, 1), extent(threads, 1, 1), 0, argument)


def operands(count=4 * THREADS):
    return np.zeros(count, np.int32), np.arange(count, dtype=np.int32)


def aligned_operands():
    return [array[-array.ctypes.data % 128 // 4 :] for array in operands(2048)]


def run_in_child(statements, environment):
    return subprocess.run(
        [sys.executable, "-c", f"from {__name__} import *; {statements}"],
        env=os.environ | environment,
        cwd=device.toolchain.HERE.parents[2],
        capture_output=True,
        text=True,
    )


def test_threads_share_memory_across_a_barrier():
    dst, src = operands()
    assert run("reverse", dst, src, blocks=4) == 0
    np.testing.assert_array_equal(dst.reshape(4, -1), src.reshape(4, -1)[:, ::-1])


def test_a_missing_barrier_gives_wrong_bytes_even_after_a_right_run():
    dst, src = operands(THREADS)
    assert run("reverse", dst, src) == 0
    assert run("reverse", dst, src, use_barrier=False) == 0
    assert (dst != src[::-1]).sum() == THREADS // 2


def test_a_shared_overrun_faults_and_the_next_launch_is_sound():
    dst, src = operands(THREADS)
    assert run("reverse", dst, src, shared_shift=1) == ILLEGAL_ADDRESS
    assert run("reverse", dst, src) == 0
    np.testing.assert_array_equal(dst, src[::-1])


def test_conversions_lose_a_nans_sign_and_saturate_as_the_gpus_do():
    dst, src = np.zeros(4, np.uint32), np.array([-np.nan, -np.inf, 1000, 2**-133], np.float32)
    assert run("narrow", dst, src, threads=2) == 0
    assert dst.tolist() == [0x7FFF_FF80, 0xFE_7F, 0x447A_0001, 0x00_7E]


def test_a_misaligned_vector_faults():
    dst, src = operands()
    assert run("move_vectors", dst, src, threads=8) == 0
    assert run("move_vectors", dst, src[1:], threads=8) == MISALIGNED_ADDRESS
    assert run("move_vectors", dst[2:], src, threads=8) == MISALIGNED_ADDRESS


@pytest.mark.parametrize(("blocks", "threads"), [(0, 64), (1, 0), (1, 1025), (1 << 31, 64)])
def test_an_impossible_grid_is_refused(blocks, threads):
    assert run("reverse", *operands(), blocks=blocks, threads=threads) == INVALID_VALUE


def test_an_unknown_kernel_is_refused():
    with pytest.raises(LookupError, match="revers"):
        device.host_kernel(device.compile_kernel(SOURCE), "revers")


@pytest.mark.parametrize(
    ("call", "report"),
    [
        ("run('reverse', *operands(511), blocks=8)", "heap-buffer-overflow"),
        ("run('through_pointer', *operands(), shared_shift=1)", "global-buffer-overflow"),
        ("run('move_vectors', operands()[0][1:], operands()[1], threads=8)", "misaligned address"),
    ],
    ids=["global overrun", "shared overrun", "misaligned vector"],
)
def test_the_sanitizers_report(call, report):
    sound = "print(run('reverse', *operands(512), blocks=8), flush=True)"
    done = run_in_child(f"{sound}; {call}", device.sanitizer_environment())
    assert done.stdout == "0\n"
    assert done.returncode != 0
    assert report in done.stderr


@pytest.mark.parametrize(
    ("stride", "expected"),
    [(1, [4, 4, 2, 2, 0]), (2, [8, 8, 2, 2, 2]), (32, [32, 32, 2, 2, 62])],
)
def test_traffic_is_counted(stride, expected):
    call = f"run('spread', *aligned_operands(), threads=32, shared_shift={stride})"
    done = run_in_child(f"{call}; print(list(device.take_traffic()))", {"CUDASIM_TRACE": "1"})
    assert done.stdout == f"{expected}\n", done.stderr
