"""Indexed, scaled and packed copies give NumPy's bits on every instruction set."""

import itertools
import math
import zlib

import numpy as np
import pytest

import interop
from interop.backends.cpu import native
from tests.fused import check_random_copies, decoded, host_memory
from tests.kernels.support import each_instruction_set, fenced, noise

UNSCALED = [
    *((name, name) for name in ("uint8", "uint16", "uint32", "int64", "complex128")),
    ("float32", "bfloat16"),
    ("uint8", "float32"),
    ("int64", "int8"),
    ("int4 packed", "float32"),
    ("uint2 packed", "uint8"),
]
SCALED = [
    ("uint8", "bfloat16"),
    ("uint8", "float32"),
    ("int8", "float16"),
    ("int16", "float32"),
    ("float8_e4m3fn", "bfloat16"),
    ("float8_e4m3fn", "float32"),
    ("float4_e2m1fn packed", "bfloat16"),
    ("int4 packed", "float16"),
    ("int2 packed", "float32"),
    ("float32", "float32"),
    ("float16", "bfloat16"),
    ("bfloat16", "float64"),
    ("int32", "float8_e4m3fn"),
]


def fenced_noise(nbytes, role):
    array = fenced(nbytes, at_end=nbytes % 3 > 0)
    array[:] = noise(nbytes, nbytes % 100 + len(role))
    return host_memory(array)


@pytest.mark.parametrize(
    ("source", "destination", "scaled"),
    [(*pair, False) for pair in UNSCALED] + [(*pair, True) for pair in SCALED],
)
def test_random_copies(source, destination, scaled):
    for name in each_instruction_set():
        first = zlib.crc32(f"{name} {source} {destination}".encode())
        for count, most in ((10, 100), (16, 8000), (1, 200_000)):
            seeds = range(first, first + count)
            check_random_copies(seeds, fenced_noise, source, destination, scaled=scaled, most=most)


@pytest.mark.parametrize("source", ["uint8", "int8", "float8_e4m3fn", "float8_e4m3fnuz"])
@pytest.mark.parametrize("destination", ["float32", "float16", "bfloat16"])
def test_every_byte_meets_special_scales(source, destination):
    values = np.tile(np.arange(256, dtype=np.uint8).view(source), (7, 1))
    scale = np.float32([[1], [-0.0], [1e-42], [3e38], [np.inf], [0.1], [1 + 2**-8]])
    for offset in (None, np.float32(-1 / 3)):
        expected = interop.asarray(decoded(values, scale, offset)[0], dtype=destination)
        for _ in each_instruction_set():
            found = interop.asarray(interop.scaled(values, scale, offset), dtype=destination)
            assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("source", ["float16", "bfloat16"])
@pytest.mark.parametrize("destination", ["float32", "float16", "bfloat16"])
def test_every_half_is_scaled_along_either_axis(source, destination):
    values = np.arange(1 << 16, dtype=np.uint16).view(source).reshape(256, 256)
    factors = np.linspace(0.1, 3, 256, dtype=np.float32)
    for view, scale in itertools.product((values, values.T), (factors, factors[:, None])):
        expected = interop.asarray(decoded(view, scale)[0], dtype=destination).tobytes()
        for _ in each_instruction_set():
            found = interop.asarray(interop.scaled(view, scale), dtype=destination)
            assert found.tobytes() == expected


@pytest.mark.usefixtures("each_tuning")
@pytest.mark.parametrize(
    ("source", "destination", "shape"),
    [
        ("int8", "bfloat16", (2100, 259)),  # The last tile has fewer columns than a vector.
        ("float32", "float32", (1100, 128)),
        ("float64", "float16", (700, 5)),
        ("int16", "float64", (3, 2000)),
        ("uint8", "float32", (2050, 1700)),  # Its writes bypass the cache.
    ],
)
def test_scaled_transposes_take_each_tile_s_own_factors(source, destination, shape):
    stored = fenced(math.prod(shape) * np.dtype(source).itemsize, at_end=True).view(source)
    stored[:] = noise(stored.size)
    values, found = stored.reshape(shape[::-1]).T, np.empty(shape, destination)
    blocks = [shape, (1, shape[1]), (shape[0], 1), (32, 1), (128, 128), (1, 1)]
    for block in blocks if values.size < 1 << 20 else [(128, 128)]:
        grid = [-(-size // n) for size, n in zip(shape, block, strict=True)]
        scale = noise(math.prod(grid), 1).reshape(grid).astype(np.float16) / 64
        offset = scale[:, :1].astype(np.float32)
        expected = decoded(values, scale, offset, block)[0].astype(destination).tobytes()
        for _ in each_instruction_set():
            found[...] = -1
            interop.copy(found, interop.scaled(values, scale, offset, block=block))
            assert found.tobytes() == expected, block


@pytest.mark.parametrize("source", ["uint8", "int16", "float32", "int64", "complex128"])
@pytest.mark.parametrize(
    ("rows", "length", "count"), [(1100, 9, 3), (7, 3000, 1031), (3, 500, 4097), (1, 99, 70_001)]
)
def test_an_index_along_the_last_axis(source, rows, length, count):
    stored = fenced(rows * length * np.dtype(source).itemsize, at_end=True).view(source)
    stored[:] = noise(stored.size)
    index = np.random.default_rng(0).integers(-length, length, count)
    for step, index_type, dtype in ((1, "i8", source), (-1, "i4", "complex64"), (-1, "i8", source)):
        values = stored.reshape(rows, length)[:, ::step]
        expected = values.take(index, 1).astype(dtype)
        for _ in each_instruction_set():
            found = interop.take(values, index.astype(index_type), axis=1, dtype=dtype)
            assert np.array_equal(found, expected)


def test_an_index_along_a_row_of_over_two_gibibytes():
    values = np.ndarray((2, 3), np.uint8, fenced((1 << 31) + 4, at_end=True), 0, (1, (1 << 30) + 1))
    values[...] = [[1, 2, 3], [4, 5, 6]]
    assert np.array_equal(interop.take(values, [2, 0, 2], axis=1), [[3, 1, 3], [6, 4, 6]])


@pytest.mark.parametrize("channels", [slice(3), slice(2, None, -1), slice(1, 2)])
@pytest.mark.parametrize("shape", [(37, 301, 3), (33, 50, 4), (5, 16, 4), (2, 9, 3)])
def test_pixels_become_planes(shape, channels):
    image = fenced_noise(int(np.prod(shape)), "src").read().reshape(shape)
    planes = image[..., channels].transpose(2, 0, 1)
    scale = np.float32([0.017, 0.0175, 0.0174])[: len(planes), None, None]
    for dtype in ("bfloat16", "float16", "float32"):
        expected = decoded(planes, scale, -100 * scale)[0].astype(dtype)
        for _ in each_instruction_set():
            found = interop.asarray(interop.scaled(planes, scale, -100 * scale, dtype=dtype))
            assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("block", [16, 32, 48, 128])
@pytest.mark.parametrize("source", ["float8_e4m3fn", "float4_e2m1fn"])
def test_blocks_meet_scales_of_every_size(source, block):
    stored = fenced_noise(600 * block * interop.DType(source).bits // 8, "src").read()
    values = interop.asarray(stored).bitcast(source, (600, block))
    mantissas = noise(2400, 1).view(np.int32).reshape(600, 1) / 2**31
    for exponents in ((-60, 60), (-103, -90), (-150, -100), (90, 128)):
        scale = np.ldexp(mantissas, np.linspace(*exponents, 600, dtype=int)[:, None]).astype("f4")
        for offset, dtype in ((None, "bfloat16"), (0.25, "bfloat16"), (None, "float16")):
            exact = decoded(values.numpy(), scale, offset)[0]
            expected = interop.asarray(exact, dtype=dtype).tobytes()
            for _ in each_instruction_set():
                found = interop.asarray(interop.scaled(values, scale, offset, dtype=dtype))
                assert found.tobytes() == expected


@pytest.mark.parametrize("lead", [0, 4, 16])
def test_copies_large_enough_to_bypass_the_cache(lead):
    native.select_tuning("general")
    table, rows = noise(64 * 1100).reshape(64, 1100), noise(6500).astype(np.int64) % 64
    memory = fenced(6500 * 1100 * 4 + lead, at_end=False)
    dst = memory[lead:].view(np.float32).reshape(6500, 1100)
    floats = table.astype(np.float32)
    for src, values in ((floats, floats), (table, floats), (interop.scaled(table, -1), -floats)):
        expected = values[rows].view(np.uint32)
        for _ in each_instruction_set():
            dst[...] = 0.5
            interop.copy(dst, src, src_index=rows)
            assert np.array_equal(dst.view(np.uint32), expected)


def test_more_axes_than_a_plan_holds():
    values = noise(3 << 10).reshape(3, *[2] * 10).transpose(*range(10, -1, -1))
    scale = noise(1 << 5).astype(np.float32).reshape([2, 1] * 5 + [1])
    for axis in (0, 1, 10):
        found = interop.take(interop.scaled(values, scale), [1, 0, 1], axis=axis)
        assert np.array_equal(found, (values * scale).take([1, 0, 1], axis))
