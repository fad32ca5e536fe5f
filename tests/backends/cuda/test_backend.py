"""The backend's values: allocation, uploads, downloads and copies on and between devices."""

import concurrent.futures
import sys

import cupy
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import interop
from interop.backends.cuda import ring
from interop.backends.cuda.driver import describe_devices
from tests import cudasim
from tests.backends.cuda.operands import calls
from tests.backends.cuda.support import filled, new_stream, pinned_bytes, run_on_device
from tests.kernels.support import layouts, noise, shapes
from tests.support import assert_same, numpy_dtype

DEVICES = ["cuda:0", "pinned", "managed"]
SECOND = pytest.param("cuda:1", marks=pytest.mark.two_gpus)
GUARD = 64


def placed(memory, layout, dtype, device):
    """A copy of some bytes on a device, and a view of it that starts after the guard."""
    whole = interop.asarray(memory, device=device, copy=True)
    offset = layout.view(memory, dtype, GUARD).ctypes.data - memory.ctypes.data
    view = interop.Tensor.from_buffer(
        whole.buffer, dtype, layout.shape, strides=layout.strides, offset=offset
    )
    return whole, view


@pytest.mark.parametrize(
    ("origin", "to"),
    [
        ("cpu", "cuda"),
        ("cuda", "cpu"),
        ("pinned", "cuda"),
        ("cuda", "pinned"),
        ("cuda", "cuda"),
        ("managed", "cuda"),
        ("cpu", "managed"),
        pytest.param("cuda:0", "cuda:1", marks=pytest.mark.two_gpus),
    ],
)
def test_random_layouts_and_casts_match_numpy(origin, to, small_chunks):
    @settings(max_examples=40)
    @given(st.data(), st.sampled_from([("int32", "int32"), ("int32", "int16"), ("int16", "int32")]))
    def check(data, pair):
        src_dtype, dst_dtype = map(numpy_dtype, pair)
        shape = data.draw(shapes(1, 1500))
        src_layout = data.draw(layouts(shape, broadcasts=True))
        dst_layout = data.draw(layouts(shape))
        values = noise(src_layout.span(src_dtype) + GUARD)
        expected = np.full(dst_layout.span(dst_dtype) + 2 * GUARD, 0xA5, np.uint8)
        whole, dst = placed(expected, dst_layout, dst_dtype, to)
        interop.copy(dst, placed(values, src_layout, src_dtype, origin)[1])
        dst_layout.view(expected, dst_dtype, GUARD)[...] = src_layout.view(values, src_dtype, GUARD)
        assert_same(whole.numpy(), expected)

    check()


def test_a_transfer_larger_than_the_ring():
    values = noise(ring.CHUNKS * ring.CHUNK_BYTES + 12345)
    tensor = interop.asarray(values, device="cuda")
    assert np.array_equal(tensor.cupy().get(), values)
    assert np.array_equal(tensor.numpy(), values)


@pytest.mark.simulator
def test_staging_is_bounded_and_the_driver_never_sees_pageable_memory(small_chunks):
    pool, before = cupy.cuda.PinnedMemoryPool(), cudasim.count("pageable copy")
    cupy.cuda.set_pinned_memory_allocator(pool.malloc)
    allocations = cudasim.count("cuMemHostAlloc")
    try:
        tensors = [interop.asarray(noise(1500, seed), device="cuda") for seed in range(20)]
        for seed, tensor in enumerate(tensors):
            assert_same(tensor.numpy(), noise(1500, seed))
    finally:
        cupy.cuda.set_pinned_memory_allocator(cupy.get_default_pinned_memory_pool().malloc)
    assert 1 < cudasim.count("cuMemHostAlloc") - allocations <= ring.CHUNKS
    assert cudasim.count("pageable copy") == before


@pytest.mark.simulator
def test_the_narrower_type_crosses_the_link_and_a_repeated_value_once(small_chunks):
    wide, narrow = np.arange(256, dtype=np.int32), np.arange(256, dtype=np.int16)
    for dtype, source, pieces in [("int16", wide, 2), ("int32", narrow, 2), ("int32", wide[7], 1)]:
        dst = interop.empty(256, dtype, device="cuda")
        with calls(transfers=pieces):
            interop.copy(dst, source)
        assert dst.tolist() == np.broadcast_to(source, 256).tolist()


def test_threads_share_the_ring(small_chunks):
    def round_trips(seed):
        stream = new_stream()
        for _ in range(2):
            tensor = interop.asarray(noise(1500, seed), device="cuda", stream=stream)
            assert_same(tensor.to("cpu", stream=stream).numpy(), noise(1500, seed))

    with concurrent.futures.ThreadPoolExecutor(ring.CHUNKS + 2) as executor:
        list(executor.map(round_trips, range(20)))


@pytest.mark.parametrize("dtype", ["int16", "int32"])
def test_an_upload_resolves_byte_order_and_odd_strides(dtype):
    records = np.zeros(50, [("pad", "u1"), ("value", ">i2")])
    records["value"] = np.arange(-25, 25)
    tensor = interop.asarray(records["value"], dtype=dtype, device="cuda")
    assert_same(tensor.numpy(), np.arange(-25, 25, dtype=dtype))


def test_an_upload_resolves_lazy_bits_and_a_download_can_write_through_them():
    tensor = interop.asarray(torch.tensor([1 + 2j, 3j]).conj(), device="cuda")
    assert tensor.tolist() == [1 - 2j, -3j]
    lazy = torch.zeros(2, dtype=torch.complex64).conj()
    interop.copy(lazy, tensor)
    assert lazy.tolist() == [1 - 2j, -3j]


@pytest.mark.parametrize(("origin", "to"), [("cpu", "cuda"), ("cuda", "cpu"), ("cuda", "cuda")])
def test_saturation_reaches_whichever_side_casts(origin, to):
    src = interop.asarray(np.float32([1e9, -1e9, 1]), device=origin)
    dst = interop.empty(3, "float16", device=to)
    interop.copy(dst, src, saturate=True)
    assert dst.tolist() == [65504, -65504, 1]


@pytest.mark.parametrize("device", [*DEVICES, SECOND])
def test_allocation(device):
    tensor = interop.zeros((3, 5), "float32", device=device)
    assert (tensor.device, tensor.is_aligned(), tensor.buffer.owns_memory) == (device, True, True)
    assert_same(tensor.numpy(), np.zeros((3, 5), np.float32))
    empty = interop.zeros((3, 0), "float32", device=device)
    assert empty.to("cpu").shape == empty.cupy().shape == empty.T.astype("int8").T.shape == (3, 0)
    assert interop.asarray(np.int32(7), device=device).tolist() == 7


@pytest.mark.parametrize("device", DEVICES)
def test_overlapping_sides(device):
    tensor = interop.asarray(np.arange(100, dtype=np.int32), device=device)
    interop.copy(tensor[1:], tensor[:-1])
    assert tensor.tolist() == [0, *range(99)]


@pytest.mark.parametrize("upload", [False, True])
def test_a_host_view_may_overlap_a_device_view_of_managed_memory(upload, small_chunks):
    tensor = interop.asarray(np.arange(900, dtype=np.int32), device="managed")
    host, device = tensor.numpy(), tensor.cupy()
    dst, src = (device, host) if upload else (host, device)
    interop.copy(dst[1:], src[:-1])
    assert tensor.tolist() == [0, *range(899)]


@pytest.mark.parametrize("device", DEVICES)
def test_sub_byte_values_are_packed_and_unpacked(device):
    pairs = torch.tensor([0x21, 0x43, 0x65], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    packed = interop.asarray(pairs, device=device)
    assert packed.is_packed
    padded = interop.empty(6, "float4_e2m1fn", device=device)
    interop.copy(padded, packed)
    assert padded.tolist() == [0.5, 1, 1.5, 2, 3, 4]
    interop.copy(packed, padded[::-1])
    assert packed.tobytes() == bytes([0x56, 0x34, 0x12])


def test_a_bitcast_that_strides_forbid_runs_on_the_device():
    values = np.arange(24, dtype=np.int32).reshape(4, 6)
    result = interop.asarray(values, device="cuda").T.bitcast("int64", (12,))
    assert result.device == "cuda:0"
    assert_same(result.numpy(), values.T.copy().view(np.int64).ravel())


def test_few_elements_spread_over_more_than_2_gib():
    step = (1 << 28) + 1
    buffer = interop.empty(4 * step + 1, "int32", device="cuda").buffer
    spread = interop.Tensor.from_buffer(buffer, "int32", (5,), strides=(step,))
    interop.copy(spread, np.arange(1, 6, dtype=np.int32))
    assert [spread[i].cupy().get() for i in range(5)] == [1, 2, 3, 4, 5]
    assert spread[::-1].contiguous().tolist() == [5, 4, 3, 2, 1]


@pytest.mark.simulator
def test_pinned_memory_is_recognised_by_its_address_and_goes_in_one_transfer(small_chunks):
    host, device = pinned_bytes(3, 4096), filled(0, 4096)
    before = cudasim.count("cuMemcpyAsync")
    interop.copy(device, host)
    interop.copy(host, device)
    assert cudasim.count("cuMemcpyAsync") == before + 2


def test_memory_that_is_only_partly_pinned_is_staged():
    memory = noise(3 << 16).copy()
    values = memory[-memory.ctypes.data % (1 << 16) :][: 2 << 16]
    cupy.cuda.runtime.hostRegister(values.ctypes.data, 1 << 16, 0)
    try:
        assert_same(interop.asarray(values, device="cuda").numpy(), values)
    finally:
        cupy.cuda.runtime.hostUnregister(values.ctypes.data)


def test_device_memory_comes_from_the_current_allocator(pool):
    tensor = interop.empty(1024, "uint8", device="cuda")
    assert pool.used_bytes() == 1024
    del tensor
    assert pool.used_bytes() == 0


@pytest.mark.two_gpus
def test_work_runs_on_the_tensors_device_and_the_current_one_is_left_as_found():
    tensor = interop.asarray(np.arange(6, dtype=np.int32), device="cuda:1")
    result = tensor[::-1].contiguous()
    assert (result.device, result.cupy().device.id) == ("cuda:1", 1)
    assert result.tolist() == [5, 4, 3, 2, 1, 0]
    assert cupy.cuda.Device().id == 0
    with cupy.cuda.Device(1):
        assert interop.empty(1, "int8", device="cuda").device == "cuda:1"
        assert result.to("cuda:0").tolist() == [5, 4, 3, 2, 1, 0]
        assert cupy.cuda.Device().id == 1


def test_a_cached_launch_reaches_the_driver_with_no_python_frame(a):
    dst, src, frames = filled(0), filled(1), []
    for profile in (None, lambda frame, event, _: event == "call" and frames.append(frame)):
        sys.setprofile(profile)
        try:
            interop.copy(dst, src, stream=a)
            interop.convert(src, "cupy", copy=True)
        finally:
            sys.setprofile(None)
    assert not frames


def test_the_devices_are_described():
    lines = describe_devices()
    assert len(lines) == cupy.cuda.runtime.getDeviceCount()
    printed = run_on_device("from interop.api.info import report; print(report())")
    assert "compute capability" in lines[0] and f"cuda:0           {lines[0]}" in printed
