"""The launcher, driven directly. Operands are pinned, so NumPy and torch can describe them."""

import concurrent.futures
import sys
import threading

import cupy
import cupyx
import numpy as np
import pytest
from cuda.bindings.driver import CUresult

import interop
from interop.backends.cuda.kernels import compiler, launch, loader
from interop.routing.native import framework_of
from tests import cudasim
from tests.backends.cuda import support


def pinned(values, dtype=None):
    values = np.asarray(values, dtype)
    array = cupyx.empty_pinned(values.shape, values.dtype)
    array[...] = values
    return array


def tensor(obj):
    """As a backend gets it: byte order and torch's lazy bits are still to be resolved."""
    return framework_of(obj).read(obj, None)


def queue_copy(dst, src, stream, scratch=0):
    launch.launch_copy(tensor(dst), tensor(src), False, 0, stream.ptr, scratch)


def noise(count, seed=0):
    return pinned(np.random.default_rng(seed).integers(0, 256, count, np.uint8))


@pytest.mark.parametrize("size", [0, 1, 15, 16, 17, 47, 16384, 40001])
def test_zeroing_touches_only_its_bytes(size, a):
    for start in (0, 1, 15):
        memory = pinned(np.full(start + size + 20, 7, np.uint8))
        launch.launch_zero(memory.ctypes.data + start, size, 0, a.ptr)
        a.synchronize()
        assert memory.tobytes() == b"\7" * start + bytes(size) + b"\7" * 20


@pytest.mark.parametrize("bits", [2, 4])
@pytest.mark.parametrize("count", [0, 1, 3, 16, 19, 8190])
def test_packing_keeps_the_bits_past_the_end_and_unpacking_clears_padding(bits, count, a):
    for padded_start, packed_start in [(0, 0), (1, 0), (0, 1)]:
        padded, packed = noise(padded_start + count + 3), noise(count * bits // 8 + 3, seed=1)
        values = padded[padded_start:][:count]
        expected = np.unpackbits(packed, bitorder="little")
        value_bits = np.unpackbits(values[:, None], axis=1, count=bits, bitorder="little")
        expected[8 * packed_start :][: count * bits] = value_bits.ravel()
        pointers = packed.ctypes.data + packed_start, padded.ctypes.data + padded_start
        launch.launch_pack(*pointers, count, bits, 0, a.ptr)
        a.synchronize()
        np.testing.assert_array_equal(np.unpackbits(packed, bitorder="little"), expected)

        expected = padded.copy()
        expected[padded_start:][:count] &= (1 << bits) - 1
        values[:] = 0xFF
        launch.launch_unpack(*pointers[::-1], count, bits, 0, a.ptr)
        a.synchronize()
        np.testing.assert_array_equal(padded, expected)


@pytest.mark.parametrize("count", [100, 1 << 14])
@pytest.mark.parametrize(("conjugate", "negate"), [(True, False), (False, True), (True, True)])
def test_lazy_bits_are_resolved(conjugate, negate, count, a):
    import torch

    values = pinned(np.arange(count) - 1j * np.arange(count)[::-1], np.complex64)
    lazy = torch.from_numpy(values)
    lazy = lazy.conj() if conjugate else lazy
    lazy = torch._neg_view(lazy) if negate else lazy
    dst = pinned(np.zeros(count, np.complex64))
    queue_copy(dst, lazy, a)
    a.synchronize()
    expected = values.conj() if conjugate else values
    assert dst.tobytes() == (-expected if negate else expected).tobytes()


def test_overlap_needs_scratch_and_nothing_else_does(a):
    values = pinned(np.arange(100, dtype=np.int32))
    assert launch.scratch_bytes(tensor(values[:50]), tensor(values[50:])) == 0
    assert launch.scratch_bytes(tensor(values), tensor(values)) == 0
    assert launch.scratch_bytes(tensor(values), tensor(values[::-1])) == 400
    with pytest.raises(interop.InteropError, match="overlap"):
        queue_copy(values, values[::-1], a)
    scratch = pinned(np.zeros(400, np.uint8))
    queue_copy(values, values[::-1], a, scratch.ctypes.data)
    a.synchronize()
    assert values.tolist() == list(range(99, -1, -1))


def test_a_loaded_kernel_is_launched_with_no_python_frame(a):
    dst, src = tensor(noise(64)), tensor(noise(64))
    stream, events = a.ptr, []
    launch.launch_copy(dst, src, False, 0, stream)
    sys.setprofile(lambda frame, event, _: events.append(event))
    launch.launch_copy(dst, src, False, 0, stream)
    sys.setprofile(None)
    a.synchronize()
    assert "c_call" in events
    assert "call" not in events


# Kernels stay loaded, so each test of a first use takes a cast that no other test makes.
def first_use(source, destination):
    src = pinned(np.arange(1 << 14) % 100, source)
    return pinned(np.zeros(src.size, destination)), src


def test_a_first_use_can_be_captured(a):
    dst, src = first_use(np.uint16, np.int8)
    with support.capture(a) as graphs:
        queue_copy(dst, src, a)
    a.synchronize()
    assert not dst.any()
    graphs[0].launch(a)
    a.synchronize()
    np.testing.assert_array_equal(dst, src)


def test_threads_that_race_to_a_first_use_compile_it_once(monkeypatch):
    requests, cubin_for = [], compiler.cubin_for
    monkeypatch.setattr(compiler, "cubin_for", lambda *key: requests.append(key) or cubin_for(*key))
    start = threading.Barrier(4)

    def copy(operands):
        cupy.cuda.Device(0).use()
        stream = support.new_stream()
        start.wait()
        queue_copy(*operands, stream)
        stream.synchronize()
        return np.array_equal(*operands)

    with concurrent.futures.ThreadPoolExecutor(start.parties) as threads:
        assert all(threads.map(copy, [first_use(np.uint16, np.uint8) for _ in range(4)]))
    assert len(requests) == 1


@pytest.mark.simulator
def test_every_driver_failure_is_raised_with_nothing_written(a):
    dst, src = first_use(np.uint16, np.uint32)
    calls = ["cuDeviceGetAttribute", "cuModuleLoadData", "cuModuleGetFunction", "cuLaunchKernel"]
    for name in calls:
        with (
            cudasim.failing(name, CUresult.CUDA_ERROR_UNKNOWN),
            pytest.raises(RuntimeError, match="CUDA_ERROR_UNKNOWN"),
        ):
            queue_copy(dst, src, a)
        a.synchronize()
        assert not dst.any()
    queue_copy(dst, src, a)
    a.synchronize()
    np.testing.assert_array_equal(dst, src)


def test_after_a_warm_up_a_first_use_neither_compiles_nor_loads(a, monkeypatch, tmp_path):
    dst, src = first_use(np.uint16, np.int32)
    needed, kernels_of_cast = launch.kernels_for(tensor(dst), tensor(src)), launch.kernels_of_cast
    # All of them would take minutes on the simulator.
    monkeypatch.setattr(launch, "common_kernels", list)
    monkeypatch.setattr(
        launch, "kernels_of_cast", lambda *cast: set(kernels_of_cast(*cast)) & set(needed)
    )
    monkeypatch.setenv("INTEROP_CACHE_DIR", str(tmp_path))
    assert support.in_thread(lambda: interop.warm_up({"uint16": "int32"})) == tmp_path
    assert len(list(tmp_path.iterdir())) == len(needed)

    monkeypatch.delattr(compiler, "cubin_for")
    monkeypatch.delattr(loader, "_load")
    queue_copy(dst, src, a)
    a.synchronize()
    np.testing.assert_array_equal(dst, src)
