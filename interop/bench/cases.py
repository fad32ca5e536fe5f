"""The permutations, casts and indexed copies that are timed, on any device."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interop.api import empty
from interop.api.native import asarray, copy
from interop.bench.verifying import verify
from interop.core.native import Tensor, as_dtype

MOST_CHANNELS = 4


@dataclass(frozen=True)
class Case:
    """A dense array, sliced by `steps`, then permuted, and copied to a dense destination.

    `gather` reads only that many random rows of the source, and `scatter` writes that many random
    rows of the destination. A row is a position on the first axis after the permutation.
    """

    kind: str
    dtype: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    cast: str | None = None
    steps: tuple[int, ...] = ()
    dst_offset: int = 0
    gather: int = 0
    scatter: int = 0

    @property
    def name(self) -> str:
        return f"{self.kind} {'x'.join(map(str, self.shape))}"

    @property
    def index(self) -> tuple[slice, ...]:
        return tuple(slice(None, None, step) for step in self.steps)

    @property
    def dst_dtype(self) -> str:
        return self.cast or self.dtype

    @property
    def nbytes(self) -> int:
        """The size of the larger operand."""
        widest = max(as_dtype(self.dtype).itemsize, as_dtype(self.dst_dtype).itemsize)
        return math.prod(self.shape) * widest

    @property
    def rows(self) -> int:
        axis = self.axes[0]
        step = self.steps[axis] if axis < len(self.steps) else 1
        return len(range(self.shape[axis])[::step])

    def resized(self, nbytes: int) -> "Case":
        """The same kind of copy at about that size. Channels keep their number."""
        if not (self.gather or self.scatter):
            return self._scaled(nbytes)
        # The length of a row decides the speed, so it stays if it can.
        shape = list(self.shape)
        shape[self.axes[0]] = shape[self.axes[0]] * nbytes // self.nbytes
        sized = replace(self, shape=tuple(shape)) if shape[self.axes[0]] else self._scaled(nbytes)
        gather, scatter = (-(-n * sized.rows // self.rows) for n in (self.gather, self.scatter))
        return replace(sized, gather=gather, scatter=scatter)

    def _scaled(self, nbytes: int) -> "Case":
        shape = list(self.shape)
        free = sorted((size, axis) for axis, size in enumerate(shape) if size > MOST_CHANNELS)
        factor = nbytes / self.nbytes
        for done, (size, axis) in enumerate(free):
            scaled = size * factor ** (1 / (len(free) - done))
            # The largest axis takes up what rounding the others to their own kind of size left.
            if size.bit_count() == 1 and done < len(free) - 1:
                scaled = 2 ** round(math.log2(scaled))
            shape[axis] = max(2, round(scaled))
            factor *= size / shape[axis]
        return replace(self, shape=tuple(shape))

    def operands(self, device: str = "cpu") -> tuple[Tensor, Tensor]:
        """A destination, and the dense array that `source` takes its view of."""
        dense = filled(self.shape, self.dtype, device)
        shape = self.source(dense).shape
        nbytes = math.prod(shape) * as_dtype(self.dst_dtype).itemsize
        memory = filled((self.dst_offset + nbytes,), "uint8", device)
        return memory[self.dst_offset :].bitcast(self.dst_dtype, shape), dense

    def source(self, dense: Tensor) -> Tensor:
        return dense[self.index].permute(*self.axes)

    def arguments(self, device: str) -> tuple[Tensor, Tensor, dict[str, Any]]:
        """For `copy`: the destination, the source, and any index, which is on the host."""
        dst, dense = self.operands(device)
        src = self.source(dense)
        count = self.gather or self.scatter
        if not count:
            return dst, src, {}
        index = np.random.default_rng(0).choice(self.rows, count, replace=False)
        if self.gather:
            return dst[:count], src, {"src_index": index}
        return dst, src[:count], {"dst_index": index}

    def verify(self, dst: Tensor, indices: dict[str, Any]) -> None:
        """For what `arguments` gave. The source is made again on the host, and is not read back."""

        def arrange(dense: NDArray[Any]) -> NDArray[Any]:
            return dense[self.index].transpose(self.axes)[: self.scatter or None]

        verify(dst, filled(self.shape, self.dtype, "cpu"), arrange, **indices)


def moved_by(dst: Tensor, src: Tensor) -> int:
    """The bytes that are read and written. An index picks only some rows of the larger operand."""
    return min(dst.size, src.size) * (dst.dtype.itemsize + src.dtype.itemsize)


def filled(shape: tuple[int, ...], dtype: str, device: str) -> Tensor:
    """Values from 0 to 255, in pages that have all been touched."""
    tensor = empty(math.prod(shape), dtype, device=device)
    period = min(tensor.size, 65521)  # A prime, so that no layout lines up with it.
    values = np.random.default_rng(0).uniform(0, 255, period).astype(np.float32)
    block = asarray(values, dtype=dtype, device=device)
    whole = tensor.size // period * period
    copy(tensor[:whole].reshape((-1, period)), block)
    copy(tensor[whole:], block[: tensor.size - whole])
    return tensor.reshape(shape)


_TO_PLANES = (0, 3, 1, 2)
COMMON = (
    Case("transpose float32", "float32", (4096, 8192), (1, 0)),
    Case("transpose float32, odd sizes", "float32", (5000, 6001), (1, 0)),
    Case("transpose uint8", "uint8", (8192, 8192), (1, 0)),
    Case("transpose float16", "float16", (8192, 8192), (1, 0)),
    Case("transpose float64", "float64", (4096, 4096), (1, 0)),
    Case("NHWC to NCHW uint8", "uint8", (128, 512, 512, 3), _TO_PLANES),
    Case("NCHW to NHWC float32", "float32", (32, 64, 112, 112), (0, 2, 3, 1)),
    Case("swap middle axes float16", "float16", (16, 2048, 32, 64), (0, 2, 1, 3)),
    Case("reverse six axes float32", "float32", (16,) * 6, (5, 4, 3, 2, 1, 0)),
    Case("float32 to bfloat16", "float32", (1 << 25,), (0,), "bfloat16"),
    Case("float32 to float8_e4m3fn", "float32", (1 << 25,), (0,), "float8_e4m3fn"),
    Case("NHWC uint8 to NCHW float32", "uint8", (32, 512, 512, 3), _TO_PLANES, "float32"),
)
INDEXED = (
    Case("gather 256 B rows", "float32", (1 << 18, 64), (0, 1), gather=1 << 18),
    Case("gather 16 KiB rows", "float16", (1 << 12, 8192), (0, 1), gather=1 << 12),
    Case("scatter 16 KiB rows", "float16", (1 << 12, 8192), (0, 1), scatter=1 << 12),
)
PLAIN = Case("plain copy", "uint8", (1 << 26,), (0,))
