"""Indexed, scaled and packed copies on the device and across the link."""

import re
import zlib

import cupy
import cupyx
import numpy as np
import pytest

import interop
from interop.backends.cuda.kernels import warming
from interop.errors import DeviceError
from tests.backends.cuda import support
from tests.backends.cuda.operands import Arena, calls, launched_kernels
from tests.backends.cuda.support import STREAM_WAITS, fails_without
from tests.backends.cuda.test_batches import routes
from tests.fused import Memory, check_random_copies, decoded

# Each pair of types costs the simulator several builds.
KINDS = [
    ("uint16", "uint16", False),
    ("int64", "int16", False),
    ("int4 packed", "int16", False),
    ("uint8", "float32", True),
    ("float4_e2m1fn packed", "bfloat16", True),
]


def memory_on(to, origin):
    def memory(nbytes, role):
        places = {"dst": to, "src": origin, "factor": ["cuda", "pageable", origin][nbytes % 3]}
        arena = Arena(nbytes, places[role], seed=nbytes + len(role))
        return Memory(arena.twin, interop.asarray(arena.memory).buffer, arena.read)

    return memory


def placed(array, place):
    if place == "cuda":
        return interop.asarray(array, device="cuda")
    host = (cupyx.empty_pinned if place == "pinned" else np.empty)(array.shape, array.dtype)
    host[...] = array
    return host


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def on_host(tensor):
    return interop.convert(tensor, "numpy")


@routes
@pytest.mark.parametrize(("source", "destination", "scaled"), KINDS)
def test_random_copies(route, source, destination, scaled):
    first = zlib.crc32(f"{route} {source}".encode())
    seeds = range(first, first + (25 if route == ("cuda", "cuda") else 6))
    check_random_copies(seeds, memory_on(*route), source, destination, scaled=scaled, most=5000)


@pytest.mark.parametrize("route", [("cuda", "pageable"), ("pageable", "cuda")], ids=" from ".join)
@pytest.mark.parametrize(("source", "destination", "scaled"), KINDS[::2])
def test_a_copy_may_take_many_chunks(route, source, destination, scaled, monkeypatch, small_chunks):
    monkeypatch.setattr("interop.backends.cuda.ring.CHUNK_BYTES", 6000)
    check_random_copies(range(4), memory_on(*route), source, destination, scaled=scaled, most=20000)


@routes
@pytest.mark.parametrize("layers", [2, 40])
def test_swapping_blocks_of_every_layer_is_one_launch(route, layers):
    shapes = [(2, 12, 4, 8 + 8 * (layer % 2)) for layer in range(layers)]
    twins = [[noise(*shape, seed=i + side) for i, shape in enumerate(shapes)] for side in (0, 99)]
    dsts, srcs = (
        [placed(x, place) for x in side] for side, place in zip(twins, route, strict=True)
    )
    with calls(launches=1):
        interop.copy_many(dsts, srcs, dst_index=[3, 4, 11, 0], src_index=[7, 8, -1, 7], axis=1)
    for found, dst, src in zip(dsts, *twins, strict=True):
        dst[:, [3, 4, 11, 0]] = src[:, [7, 8, -1, 7]]
        assert np.array_equal(on_host(found), dst)


def test_pixels_cross_the_link_as_bytes_and_are_decoded_there(monkeypatch, small_chunks):
    """As float32 they would fill four chunks."""
    monkeypatch.setattr("interop.backends.cuda.ring.CHUNK_BYTES", 1 << 16)
    images, scale = noise(20, 32, 48, 3).transpose(0, 3, 1, 2), [[[0.5]], [[0.1]], [[3.0]]]
    expected = decoded(images, scale, -1)[0]
    with calls(launches=1, transfers=1):
        taken = interop.take(
            interop.scaled(images, scale, -1), range(19, 0, -2), device="cuda", to="cupy"
        )
    with calls(launches=1, transfers=1):
        stacked = interop.stack([interop.scaled(x, scale, -1) for x in images[:10]], to="cupy")
    assert np.array_equal(taken.get(), expected[19:0:-2])
    assert np.array_equal(stacked.get(), expected[:10])


def test_an_index_on_the_gpu_is_checked_by_the_call():
    table, dst = cupy.asarray(noise(5, 16)), support.filled(0, 48).reshape(3, 16)
    with pytest.raises(IndexError, match=r"src_index\[1\] is 5"), calls(launches=0):
        interop.copy(dst, table, src_index=cupy.asarray([0, 5, 1]))
    index = cupy.asarray(np.int64([4, 0, -1]))
    assert np.array_equal(interop.take(table, index).get(), noise(5, 16)[[4, 0, 4]])
    assert np.array_equal(interop.take(noise(5, 16), index), noise(5, 16)[[4, 0, 4]])


def test_rows_of_one_tensor_overlap_as_in_numpy():
    expected = noise(6, 16)
    found = cupy.asarray(expected)
    interop.copy(found, found, dst_index=[1, 2, 1], src_index=[0, 1, 2])
    expected[[1, 2, 1]] = expected[[0, 1, 2]]
    assert np.array_equal(found.get(), expected)


@fails_without(STREAM_WAITS)
def test_the_copy_follows_work_on_its_scale(a, b):
    with a:
        scale = support.filled(0, 4)
        view = interop.asarray(scale.view(np.float32), stream=a)
    values, dst = placed(np.ones(8, np.uint8), "cuda"), interop.empty(8, "float32", device="cuda")
    support.synchronize_devices()
    support.slow_fill(scale, 0x40, a)
    interop.copy(dst, interop.scaled(values, view), stream=b)
    assert support.read(dst.data_ptr, b, 32) == {0x40}


def test_a_graph_replays_the_index_that_it_captured(a):
    with a:
        table, dst = cupy.asarray(noise(1100, 16)), support.filled(0, 32).reshape(2, 16)
        a.synchronize()
    with support.capture(a) as graphs:
        interop.copy(dst, table, src_index=[5, 2], stream=a)
        with pytest.raises(DeviceError, match="staged by the host"):
            interop.copy(dst, noise(9, 16), src_index=[5, 2], stream=a)
        with pytest.raises(DeviceError, match="4 KiB"):
            interop.copy(table, dst, src_index=[0] * 1100, stream=a)
    graphs[0].launch(a)
    assert np.array_equal(dst.get(a), noise(1100, 16)[[5, 2]])


@pytest.mark.two_gpus
def test_between_two_gpus():
    values, dst = placed(noise(6, 16), "cuda"), interop.zeros((4, 16), "float32", device="cuda:1")
    interop.copy(dst, interop.scaled(values, 0.5), dst_index=[3, 0], src_index=[5, 1])
    assert np.array_equal(on_host(dst)[[3, 0]], noise(6, 16)[[5, 1]] / 2)
    assert not on_host(dst)[1:3].any()


@pytest.mark.simulator
@pytest.mark.parametrize(("source", "destination", "scaled"), KINDS)
def test_a_warm_up_covers_them(source, destination, scaled):
    first = zlib.crc32(f"{('cuda', 'cuda')} {source}".encode())  # These need no more builds.
    memory, seeds = memory_on("cuda", "cuda"), range(first, first + 25)
    with launched_kernels() as kernels:
        check_random_copies(seeds, memory, source, destination, scaled=scaled, most=5000)
    cast = interop.DType(source.split()[0]), interop.DType(destination)
    # A factor that no kernel can read in place is first converted by a copy of its own.
    ours = {kernel for kernel in kernels if not re.search(r"Cast<\S+Float(8|16|32|64)", kernel)}
    assert len(ours) >= 2 and ours <= set(warming.expressions_for([cast], False))
