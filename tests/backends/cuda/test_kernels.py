"""Copies on the device give the same bytes as NumPy, and write no others."""

import math
import re

import cupy
import numpy as np
import pytest

import interop
from interop.backends.cuda.kernels import launch
from tests.backends.cuda.operands import Operand, copy_on_device, random_strides


def assert_copies_as_numpy_does(dst, src):
    result = copy_on_device(dst, src)
    dst.array[...] = src.array
    np.testing.assert_array_equal(result, dst.memory)


def dense(dtype, *shape):
    return np.empty(shape, dtype)


def repeated(dtype, shape, to):
    return np.broadcast_to(dense(dtype, *shape), to)


# Each source is copied to a dense destination, by a kernel whose name holds the given text.
LAYOUTS = {
    "aligned": ("strided", dense("u1", 1 << 16)),
    "odd length": ("bulk", dense("u1", 40001)),
    "crop": ("bulk", dense("u1", 3, 40, 333)[:, 3:, 5:]),
    "rows": ("strided", dense("u2", 3, 50, 7, 64).swapaxes(1, 2)),
    "step": ("strided", dense("u4", 40000)[::2]),
    "flip": (", 4, 1, ", dense("u1", 20003)[::-1]),
    "fill": (", 16, 1, ", repeated("u1", (), (50001,))),
    "fill by channel": (", 4, 1, ", repeated("u4", (5, 1), (3, 5, 2000))),
    "broadcast rows": ("strided", repeated("u4", (100,), (300, 100))),
    "transpose bytes": ("transpose", dense("u1", 264, 136).T),
    "transpose halves": ("transpose", dense("u2", 2, 140, 132).swapaxes(1, 2)),
    "transpose words": ("transpose", dense("u4", 132, 200).T),
    "transpose doubles": ("transpose", dense("u8", 130, 134).T),
    "transpose complex": ("transpose", dense("c16", 131, 130).T),
    "transpose odd": ("transpose", dense("u4", 131, 259).T),
    "transposes of odd sizes": (", 1, true", dense("u1", 3, 257, 259).swapaxes(1, 2)),
    "transpose pairs": ("transpose", dense("u2", 131, 259, 2).swapaxes(0, 1)),
    "rotate": ("transpose", np.rot90(dense("u4", 131, 259))),
    "five channels": ("transpose", dense("u4", 4001, 5).T),
    "five planes": ("transpose", dense("u4", 5, 4001).T),
    "reverse axes": ("transpose", dense("u4", 4, 8, 3, 5, 8, 12).T),
    "pixels to planes": ("channels", dense("u1", 2, 4112, 3).swapaxes(1, 2)),
    "BGR to planes": ("channels", dense("u1", 2, 4112, 3)[..., ::-1].swapaxes(1, 2)),
    "odd pixels to planes": ("channels", dense("u2", 3, 2051, 4).swapaxes(1, 2)),
    "pairs to planes": ("channels", dense("u4", 9000, 2).T),
    "planes to pairs": ("channels", dense("u4", 2, 9000).T),
    "planes to BGR": ("channels", dense("u4", 3, 3, 2051)[:, ::-1].swapaxes(1, 2)),
    "planes to RGBA": ("channels", dense("u1", 2, 4, 4112).swapaxes(1, 2)),
    "64 axes": ("u64", dense("u4", *[2, 1, 1, 1] * 14, *[1] * 8).T),
}


@pytest.mark.parametrize(("kernel", "view"), LAYOUTS.values(), ids=LAYOUTS)
def test_layout(kernel, view):
    dst, src = Operand(view.dtype, view.shape), Operand.like(view, seed=1)
    assert kernel in launch.kernels_for(dst.upload(), src.upload())[0]
    assert_copies_as_numpy_does(dst, src)


@pytest.mark.parametrize("name", ["odd length", "crop", "flip", "pixels to planes", "rotate"])
def test_a_cast_joins_any_layout(name):
    view = LAYOUTS[name][1]
    strides = [stride // view.itemsize for stride in view.strides]
    src = Operand("u1", view.shape, strides, lead=12, seed=1)
    assert_copies_as_numpy_does(Operand("f4", view.shape, lead=4 * (view.ndim == 1)), src)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize(
    ("rows", "columns"), [(129, 191), (191, 129), (128, 133), (189, 189), (35, 515), (515, 35)]
)
def test_a_transpose_of_odd_sizes_ends_anywhere_in_a_tile(dtype, rows, columns):
    view = dense(dtype, rows, columns).T
    for flipped in (view, view[::-1], view[:, ::-1]):
        dst = Operand(dtype, view.shape, lead=3 * view.itemsize)
        src = Operand.like(flipped, lead=view.itemsize, seed=1)
        assert re.search("transpose<.*, 1, true", launch.kernels_for(dst.upload(), src.upload())[0])
        assert_copies_as_numpy_does(dst, src)


@pytest.mark.parametrize("size", [1, 15, 16, 17, 33, 48, 100])
def test_every_pair_of_alignments(size):
    for dst_lead in (0, 1, 8, 15):
        for src_lead in range(16):
            src = Operand("u1", [size], lead=src_lead, seed=1)
            assert_copies_as_numpy_does(Operand("u1", [size], lead=dst_lead), src)


def random_shape(rng):
    sizes = [1, 2, 3, 4, 5, 7, 8, 16, 24, 33, 64, 100, 257, 1000, 20001]
    low = rng.choice([0, 1 << 14, 1 << 14])  # Smaller copies all take the same few kernels.
    while True:
        shape = rng.choice(sizes, rng.integers(1, 7)).tolist()
        if low <= math.prod(shape) < 50000:
            return shape


@pytest.mark.parametrize("seed", range(200))
def test_random_layouts(seed):
    rng = np.random.default_rng(seed)
    shape, tidy = random_shape(rng), rng.random() < 0.4
    pairs = [("u1", "u1"), ("u2", "u2"), ("f4", "f4"), ("i8", "i8"), ("c16", "c16"), ("f4", "u1")]

    def operand(dtype, *, may_repeat):
        size = np.dtype(dtype).itemsize
        strides = random_strides(rng, shape, size, tidy=tidy)
        if may_repeat and rng.random() < 0.15:
            strides[rng.integers(len(shape))] = 0
        lead = 0 if tidy else int(rng.choice([0, 0, 1, size, 16]))
        return Operand(dtype, shape, strides, lead=lead, seed=rng)

    dst_type, src_type = pairs[seed % len(pairs)]
    dst, src = operand(dst_type, may_repeat=False), operand(src_type, may_repeat=True)
    assert_copies_as_numpy_does(dst, src)


@pytest.mark.parametrize("count", [100, 1 << 14])
@pytest.mark.parametrize(("source", "destination"), [(">f4", "f4"), (">c8", "c8"), (">i2", "f8")])
def test_foreign_byte_order(source, destination, count):
    assert_copies_as_numpy_does(Operand(destination, [count]), Operand(source, [count], seed=1))


def test_a_bitcast_that_cannot_be_a_view_runs_a_kernel():
    src = Operand.like(dense("u1", 4, 5000).T)
    result = src.upload().bitcast("uint32").to("cpu").numpy()
    np.testing.assert_array_equal(result, np.ascontiguousarray(src.array).view("u4")[:, 0])


@pytest.mark.parametrize("gap", [(1 << 30) + 16, (1 << 31) + 16], ids=["2 GiB", "4 GiB"])
@pytest.mark.parametrize(
    ("view", "dtype"),
    [
        (dense("u1", 3, 5), "u1"),
        (dense("u1", 3, 5), "f4"),
        (dense("u1", 3, 301), "u1"),
        (dense("u1", 3, 80, 80).swapaxes(1, 2), "u1"),
        (dense("u1", 3, 2048, 3).swapaxes(1, 2), "u1"),
    ],
    ids=["strided", "convert", "bulk", "transpose", "channels"],
)
def test_few_elements_far_apart(view, dtype, gap):
    with cupy.cuda.using_allocator(None):
        memory = cupy.empty(2 * gap + view[0].size, np.uint8)
    buffer = interop.Buffer.wrap(memory.data.ptr, memory.size, device="cuda:0")
    spread = interop.Tensor.from_buffer(
        buffer, "uint8", view.shape, strides=(gap, *view.strides[1:])
    )
    src, dst = Operand("u1", view.shape, seed=1), Operand(dtype, view.shape)

    interop.copy(spread, src.upload(), stream=0)
    for i, expected in enumerate(src.array):
        stored = memory[i * gap :][: expected.size].get()
        np.testing.assert_array_equal(stored, expected.ravel("F"))
    interop.copy(dst.upload(), spread[::-1], stream=0)
    np.testing.assert_array_equal(dst.device_memory.get().view(dtype), src.array[::-1].ravel())
