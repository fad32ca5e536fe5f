"""Random layouts, and memory that shows any access outside them."""

import ctypes
import math
import mmap
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from interop.backends.cpu import native

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
# Its length is prime, so no stride meets the same bytes again.
_NOISE = np.random.default_rng(0).integers(0, 256, 1_000_003, np.uint8)


def each_instruction_set():
    for name in native.instruction_sets():
        native.select_instruction_set(name)
        yield name


def noise(nbytes, seed=0):
    return np.resize(np.roll(_NOISE, seed * 4099) if seed else _NOISE, nbytes)


def fenced(nbytes, at_end):
    """Bytes that end, or else begin, at a page which cannot be read or written."""
    page = mmap.PAGESIZE
    inner = -(-nbytes // page) * page
    pages = mmap.mmap(-1, inner + 2 * page, flags=mmap.MAP_PRIVATE)
    memory = np.frombuffer(pages, np.uint8)
    for start in (0, page + inner):
        assert _mprotect(memory.ctypes.data + start, page, 0) == 0
    start = page + (inner - nbytes if at_end else 0)
    return memory[start : start + nbytes]


@dataclass(frozen=True)
class Layout:
    """Strides count elements."""

    shape: tuple
    strides: tuple

    def span(self, dtype):
        reach = sum((n - 1) * abs(step) for n, step in zip(self.shape, self.strides, strict=True))
        return (reach + 1) * dtype.itemsize

    def view(self, memory, dtype, offset=0):
        strides = [step * dtype.itemsize for step in self.strides]
        offset += sum((1 - n) * min(step, 0) for n, step in zip(self.shape, strides, strict=True))
        return np.ndarray(self.shape, dtype, memory, offset, strides)


@st.composite
def shapes(draw, least, most):
    """Of roughly `least` to `most` elements, with channels, powers of two and odd sizes."""
    rng = draw(st.randoms(use_true_random=True))
    left = least * (most / least) ** rng.random()
    shape = []
    for later in reversed(range(1, rng.randint(1, 6))):
        size = max(1, round(left ** min(1, rng.uniform(0.5, 1.5) / (later + 1))))
        size = rng.choice([size, size, 2 ** round(math.log2(size)), rng.randint(1, 4)])
        shape.append(size)
        left /= size
    shape.append(math.ceil(left))
    rng.shuffle(shape)
    return tuple(shape)


@st.composite
def layouts(draw, shape, *, broadcasts=False):
    """Axes in any order, of which a few have steps, run backwards, are padded or repeat."""
    rng = draw(st.randoms(use_true_random=True))
    order = list(reversed(range(len(shape))))
    if rng.random() < 0.7:
        rng.shuffle(order)
    strides, extent = [0] * len(shape), 1
    stepped = rng.randrange(4 * len(shape))
    for axis in order:
        if broadcasts and rng.random() < 0.07:
            continue
        extent *= rng.randint(2, 3) if axis == stepped else 1
        strides[axis] = -extent if rng.random() < 0.15 else extent
        extent = extent * shape[axis] + (rng.randint(1, 3) if rng.random() < 0.1 else 0)
    return Layout(shape, tuple(strides))
