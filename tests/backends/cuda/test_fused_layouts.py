"""Indices, scales and packed values are steps of each family, and give the CPU's bits."""

import math
import re

import cupy
import ml_dtypes  # noqa: F401 (it names NumPy's narrow types)
import numpy as np
import pytest

import interop
from interop.backends.cuda.kernels import warming
from tests.backends.cuda import support
from tests.backends.cuda.operands import launched_kernels

PLANES, TURNED = (0, 3, 1, 2), (1, 0)


def codes(device, dtype, *shape):
    """Random bits, so floats include NaNs. Types of 4 bits are packed."""
    nbytes = math.prod(shape) * interop.DType(dtype).bits // 8
    noise = np.random.default_rng(nbytes).integers(0, 256, nbytes, np.uint8)
    return interop.asarray(noise, device=device).bitcast(dtype, shape)


def factors(device, *shape, dtype="float32", seed=0):
    """From three on, they include zero and infinity, which make NaNs of their own."""
    values = np.random.default_rng(seed).normal(0, 3, math.prod(shape))
    if values.size >= 3:
        values[seed : seed + 3 : 2] = [0, np.inf][: len(values[seed : seed + 3 : 2])]
    if "e8m0" in dtype:
        values = np.abs(values) + 1e-3
    if dtype.startswith("float8"):  # Theirs would be NaN, and which of two NaNs is kept varies.
        values[np.isinf(values)] = 1
    return interop.asarray(values.astype(dtype).reshape(shape), device=device)


def normalized(values, *shape):
    return interop.scaled(values, factors("cpu", *shape), factors(values.device, *shape, seed=1))


def images(device, height=40, width=56, count=4):
    return normalized(codes(device, "uint8", count, height, width, 3), 3)


def planes(device):
    return normalized(codes(device, "uint8", 4, 3, 40, 56), 3, 1, 1)


def weights(device, dtype, block, factor="float32"):
    grid = math.ceil(192 / block[0]), math.ceil(128 / block[1])
    scale = factors(device, *grid, dtype=factor)
    return interop.scaled(codes(device, dtype, 192, 128), scale, block=block)


def float8(device, *block, factor="float32"):
    return weights(device, "float8_e4m3fn", block, factor)


def float4(device, *block, factor="float8_e8m0fnu"):
    return weights(device, "float4_e2m1fn", block, factor)


def far_apart(device):
    """Two images, the second of which starts 2 GiB after the first."""
    gap, near = 1 << 31, codes("cpu", "uint8", 2, 64, 48, 3)
    if device == "cpu":
        return near
    with cupy.cuda.using_allocator(None):
        memory = cupy.empty(gap + near[0].size, np.uint8)
    buffer = interop.Buffer.wrap(memory.data.ptr, memory.size, device="cuda:0", owner=memory)
    far = interop.Tensor.from_buffer(buffer, "uint8", near.shape, strides=(gap, *near.strides[1:]))
    for i in range(2):
        interop.copy(far[i], near[i])
    return far


def check(kernels, make, axes=None, *, dtype="bfloat16", lead=0, **options):
    """Copies `make(device)` on each device, to memory that is dense in the order of `axes`."""
    results = []
    for device in ("cpu", "cuda"):
        source = make(device)
        shape = list(source.shape)
        if "src_index" in options and "dst_index" not in options:
            shape[options.get("axis", 0)] = len(options["src_index"])
        nbytes = math.prod(shape) * interop.DType(dtype).itemsize
        memory = codes(device, "uint8", lead + nbytes)
        order = axes or range(len(shape))
        dst = interop.Tensor.from_buffer(
            memory.buffer, dtype, [shape[i] for i in order], offset=lead
        )
        dst = dst.permute(np.argsort(order).tolist())
        with launched_kernels() as launched:
            interop.copy(dst, source, **options)
        results.append(np.frombuffer(memory.tobytes(), np.uint8))
    np.testing.assert_array_equal(results[1], results[0])
    if support.simulated:
        found = [re.sub(r"Cast<.*?>, |interop::(cuda::)?", "", kernel) for kernel in launched]
        assert sorted(found) == sorted(f"fused<{kernel}>" for kernel in kernels.split(" + "))
        source_type = re.search(r"Scalar::(\w+)", launched[0])[1].lower()
        stored = interop.DType(re.sub(r"(?<=\d)e(?=\dm)", "_e", source_type, count=1))
        assert set(launched) <= set(warming.expressions_for([(stored, dst.dtype)], False))


TO_PLANES, TO_PIXELS, PIXELS = (f"Channels<8, 3, {sides}, u32>" for sides in (2, 1, 3))
DENSE, GATHER, COLUMNS = (f"Strided<8, {gather}, u32>" for gather in range(3))
SINGLES = "Strided<1, 0, u32>"
SQUARES, TILES = "Transpose<4, u32>", "Transpose<1, u32>"


def bgr(device):
    return normalized(codes(device, "uint8", 4, 40, 56, 3)[::-1, ..., ::-1], 3)


def cropped(device, *region):
    return normalized(codes(device, "uint8", 3, 120, 64)[(..., *region)], 3, 1, 1)


def crossed(device):
    scale, offset = factors(device, 132, 1), factors("cpu", 140, seed=1)
    return interop.scaled(codes(device, "float8_e4m3fn", 132, 140), scale, offset)


LAYOUTS = {
    "pixels to planes": (TO_PLANES, images, PLANES),
    "BGR to planes": (TO_PLANES, bgr, PLANES),
    "a scale for each image": (
        TO_PLANES,
        lambda d: normalized(codes(d, "uint8", 4, 40, 56, 3), 4, 1, 1, 3),
        PLANES,
    ),
    "odd pixels to planes": ("Channels<1, 3, 2, u32>", lambda d: images(d, 41, 43), PLANES),
    "planes to pixels": (TO_PIXELS, planes, (0, 2, 3, 1)),
    "pixels to pixels": (PIXELS, images),
    "planes to planes": (DENSE, planes),
    "a crop": (GATHER, lambda d: cropped(d, slice(3, None), slice(5, 53))),
    "a flip": (GATHER, lambda d: cropped(d, slice(None, None, -1))),
    "few pixels": (GATHER, lambda d: images(d, 8, 8), PLANES),
    "float8 blocks": (DENSE, lambda d: float8(d, 64, 64)),
    "float8 columns": (COLUMNS, lambda d: float8(d, 192, 1, factor="float16")),
    "float8 blocks, turned": (SQUARES, lambda d: float8(d, 64, 64), TURNED),
    "float8 rows, turned": (SQUARES, lambda d: float8(d, 1, 128), TURNED),
    "float8 columns, turned": (SQUARES, lambda d: float8(d, 192, 1, factor="bfloat16"), TURNED),
    "a scale for rows and an offset for columns": (SQUARES, crossed, TURNED),
    "a scale for each value, turned": (TILES, lambda d: float8(d, 1, 1), TURNED),
    "MXFP4": (DENSE, lambda d: float4(d, 1, 32)),
    "NVFP4, turned": (SQUARES, lambda d: float4(d, 1, 16, factor="float8_e4m3fn"), TURNED),
    "a last block from the middle of a byte": (TILES, lambda d: float4(d, 1, 25), TURNED),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout(name):
    check(*LAYOUTS[name])


@pytest.mark.parametrize("name", ["pixels to planes", "planes to pixels", "planes to planes"])
def test_an_index_joins_a_layout(name):
    check(*LAYOUTS[name], src_index=[3, 0, -1, 1], dst_index=[2, 3, 0, 1])


def test_an_index_picks_the_factors_too():
    check(*LAYOUTS["a scale for each image"], src_index=[3, 0, 0, 2, 1])
    check(*LAYOUTS["float8 blocks"], src_index=list(range(191, 0, -1)))


def test_an_indexed_axis_is_never_the_side_of_a_tile():
    _, make, axes = LAYOUTS["float8 rows, turned"]
    check(SINGLES, make, axes, src_index=list(range(191, 0, -1)))
    check("Strided<8, 3, u32>", make, axes, src_index=list(range(127, 0, -1)), axis=1)


def test_indexed_bits_are_permuted_by_the_same_families():
    def make(device):
        return codes(device, "uint8", 4, 40, 56, 3)

    check("Channels<16, 3, 2, u32>", make, PLANES, dtype="uint8", src_index=[3, 0, 1])


def test_a_long_run_has_a_head_and_a_tail():
    def make(device):
        return interop.scaled(codes(device, "uint8", 20006)[3:], 0.3, -1)

    check(f"{SINGLES} + {DENSE}", make, lead=6)


def test_a_destination_may_be_misaligned():
    check(SINGLES, images, PLANES, lead=1)


def test_a_scale_may_itself_be_scaled():
    def make(device):
        scale = interop.scaled(factors(device, 192, 8, dtype="float8_e4m3fn"), 0.3)
        return interop.scaled(codes(device, "float4_e2m1fn", 192, 128), scale, block=(1, 16))

    check(DENSE, make)


@pytest.mark.parametrize(
    ("kernel", "axes"),
    [("Channels<8, 3, 2, u64>", PLANES), ("Transpose<1, u64>", (0, 3, 2, 1))],
    ids=["channels", "transpose"],
)
def test_an_index_reaches_past_2_gib(kernel, axes):
    check(kernel, lambda d: normalized(far_apart(d), 3), axes, src_index=[1, 0, 1])


def test_jobs_of_many_sizes_and_families_share_launches():
    def make(device):
        pixels = [codes(device, "uint8", 8 * n, 32, 3).permute((2, 0, 1)) for n in (1, 9, 17, 8)]
        dense = [codes(device, "uint8", 3, n, 56) for n in (1, 7, 40)]
        return [normalized(image, 3, 1, 1) for image in pixels + dense]

    results = []
    for device in ("cpu", "cuda"):
        sources = make(device)
        dsts = [interop.empty(source.shape, "bfloat16", device=device) for source in sources]
        with launched_kernels() as launched:
            interop.copy_many(dsts, sources)
        results.append([dst.tobytes() for dst in dsts])
    assert results[1] == results[0]
    assert len(launched) == 2 * support.simulated
