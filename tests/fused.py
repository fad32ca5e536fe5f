"""Seeded random copies with indices, scales and packed sources, and what NumPy makes of them.

A test gives a `memory(nbytes, role)` function, so that the same cases run on every device.
"""

import math
from dataclasses import dataclass

import ml_dtypes  # noqa: F401 (it names NumPy's narrow types)
import numpy as np

import interop

FACTOR_TYPES = ["float32"] * 3 + ["bfloat16", "float16", "float8_e8m0fnu", "float8_e4m3fn", "f8"]
SIZES = [1, 2, 3, 4, 5, 8, 16, 17, 32, 48, 64, 100, 128, 300, 1030, 4096]


@dataclass
class Memory:
    """Random bytes, and a twin for NumPy. `read` gives the bytes as they are now."""

    twin: np.ndarray
    buffer: interop.Buffer
    read: object


def host_memory(array):
    return Memory(array.copy(), interop.asarray(array).buffer, lambda: array)


def decoded(values, scale=None, offset=None, block=()):
    """The oracle. Where two NaNs meet, processors differ on which is kept, so it says where."""
    result, either = values.astype(np.float32), np.zeros(values.shape, bool)
    blocks = (1,) * (values.ndim - len(block)) + tuple(block)
    for factor, step in ((scale, np.multiply), (offset, np.add)):
        if factor is None:
            continue
        grid = [-(-size // n) for size, n in zip(values.shape, blocks, strict=True)]
        factor = np.broadcast_to(np.asarray(factor).astype(np.float32), grid)
        for axis, n in enumerate(blocks):
            factor = factor.take(np.arange(values.shape[axis]) // n, axis)
        either |= np.isnan(result) & np.isnan(factor)
        with np.errstate(all="ignore"):
            result = step(result, factor)
    return result, either


class Case:
    """One random copy from `source` to `destination`, of at most `most` elements."""

    def __init__(self, seed, memory, source, destination, *, scaled, most):
        self.rng = rng = np.random.default_rng(seed)
        self.memory, self.tidy = memory, rng.random() < 0.6
        while not most / 50 <= math.prod(shape := self.pick(SIZES, rng.integers(1, 5))) <= most:
            pass
        axis = int(rng.integers(len(shape))) * (rng.random() < 0.6)
        gathers, scatters = rng.random(2) < ([0.4, 0.25] if scaled else [0.7, 0.5])
        count, shapes = shape[axis], []
        self.options = {"axis": axis - len(shape) * (rng.random() < 0.3)}
        for name, is_indexed in (("dst_index", scatters), ("src_index", gathers)):
            extent = int(rng.integers(count // 2 + 1, 2 * count + 1)) if is_indexed else count
            shapes.append([*shape[:axis], extent, *shape[axis + 1 :]])
            self.options[name] = self.index(count, extent) if is_indexed else None
        self.dst, self.dst_twin, self.written = self.operand(shapes[0], destination, "dst")
        self.src, self.values, _ = self.operand(shapes[1], source, "src")
        self.unsure = np.zeros(self.values.shape, bool)
        if scaled:
            self.scale(shapes[1])

    def pick(self, choices, count=None):
        return self.rng.choice(choices, count).tolist()

    def index(self, count, extent):
        rng = self.rng
        rows = rng.integers(-extent, extent, count)
        if count <= extent and rng.random() < 0.7:
            rows = rng.permutation(extent)[:count]
        if rng.random() < 0.2:  # A few runs of neighbours.
            rows = (np.arange(count) + np.arange(count) // 70 * 3) % extent
        return rows.tolist() if rng.random() < 0.3 else rows.astype(self.pick(["i4", "i8", "i2"]))

    def operand(self, shape, dtype, role):
        """A tensor of a random layout, its values in NumPy, and its memory."""
        rng, packed = self.rng, dtype.endswith(" packed")
        name = dtype.split()[0]
        dtype, strides, step = np.dtype(name), [0] * len(shape), 1
        order = rng.permutation(len(shape)) if rng.random() < 0.4 else reversed(range(len(shape)))
        for axis in order:
            untidy = (not self.tidy) * rng.random(3)
            step *= 1 + (untidy[0] > 0.85)
            strides[axis] = -step if untidy[1] > 0.85 else step
            step = step * shape[axis] + (untidy[2] > 0.8) * self.pick([1, 16])
        reaches = np.multiply(np.subtract(shape, 1), strides)
        first, count = -int(reaches[reaches < 0].sum()), int(abs(reaches).sum()) + 1
        if packed:
            return self.packed_operand(shape, name, strides, first, count)
        lead = 0 if self.tidy else self.pick([0, 0, 1, dtype.itemsize])
        memory = self.memory(lead + count * dtype.itemsize, role)
        offset = lead + first * dtype.itemsize
        tensor = interop.Tensor.from_buffer(
            memory.buffer, dtype, shape, strides=strides, offset=offset
        )
        byte_strides = [stride * dtype.itemsize for stride in strides]
        return tensor, np.ndarray(shape, dtype, memory.twin, offset, byte_strides), memory

    def packed_operand(self, shape, name, strides, first, count):
        """Only views of a dense tensor can be packed, so it has a layout that those give."""
        bits, order = interop.DType(name).bits, np.argsort(-np.abs(strides), kind="stable")
        stepped = count > math.prod(shape)
        whole = [shape[axis] for axis in order]
        whole[-1] *= 1 + stepped
        memory = self.memory(-(-math.prod(whole) * bits // 8), "src")
        codes = memory.twin[:, None] >> np.arange(0, 8, bits, np.uint8) & (1 << bits) - 1
        values = codes.reshape(-1)[: math.prod(whole)].view(name).reshape(whole)
        tensor = interop.Tensor.from_buffer(memory.buffer, "uint8", memory.twin.shape)
        tensor = tensor.bitcast(name, whole)
        back, steps = np.argsort(order).tolist(), (..., slice(None, None, 1 + stepped))
        return tensor[steps].permute(back), values[steps].transpose(back), memory

    def scale(self, shape):
        rng, block = self.rng, ()
        if rng.random() < 0.5:
            block = tuple(self.pick([1, 1, 2, 7, 16, 32, 128], rng.integers(1, len(shape) + 1)))
        blocks = (1,) * (len(shape) - len(block)) + block
        grid = [-(-size // n) for size, n in zip(shape, blocks, strict=True)]
        factors = []
        for chance in (0.9, 0.5):
            own = [size if rng.random() < (0.8 if block else 0.4) else 1 for size in grid]
            tensor, twin, _ = self.operand(own, self.pick(FACTOR_TYPES), "factor")
            factors.append((tensor, twin) if rng.random() < chance else (None, None))
        (scale, scale_twin), (offset, offset_twin) = factors
        if scale is not None and rng.random() < 0.2:
            scale, scale_twin = interop.scaled(scale, 0.3), decoded(scale_twin, 0.3)[0]
        self.src = interop.scaled(self.src, scale, offset, block=block)
        self.values, self.unsure = decoded(self.values, scale_twin, offset_twin, block)

    def check(self):
        """Every byte of the destination's memory, gaps included."""
        interop.copy(self.dst, self.src, **self.options)
        found = self.written.read()
        twin = self.dst_twin
        offset = twin.ctypes.data - self.written.twin.ctypes.data
        actual = np.ndarray(twin.shape, twin.dtype, found, offset, twin.strides)
        unsure = np.zeros(twin.shape, bool)
        self.assign(unsure, self.unsure)
        self.assign(twin, self.values)
        assert (actual[unsure] != actual[unsure]).all()
        twin[unsure] = actual[unsure]
        # ml_dtypes drops a NaN's payload, and keeps its sign. Our casts keep both.
        if twin.dtype.kind == "V" or twin.dtype.name == "float8_e5m2":
            wide, wide_found = twin.astype(np.float32), actual.astype(np.float32)
            alike = np.isnan(wide) & np.isnan(wide_found)
            alike &= np.signbit(wide) == np.signbit(wide_found)
            twin[alike] = actual[alike]
        np.testing.assert_array_equal(found, self.written.twin)

    def assign(self, dst, src):
        axis, dst_index = self.options["axis"], self.options["dst_index"]
        if self.options["src_index"] is not None:
            src = src.take(self.options["src_index"], axis)
        dst, src = np.moveaxis(dst, axis, 0), np.moveaxis(src, axis, 0)
        dst[slice(None) if dst_index is None else dst_index] = src


def check_random_copies(seeds, memory, source, destination, *, scaled, most):
    for seed in seeds:
        try:
            with np.errstate(all="ignore"):
                Case(seed, memory, source, destination, scaled=scaled, most=most).check()
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
