"""The description of a tensor in a file, which every format's header is read into."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from interop.api.shards import Region, shape_of
from interop.api.types import Buffer, DType, Tensor
from interop.api.views import mark_lazy
from interop.checkpoint import limits
from interop.checkpoint.files import Source
from interop.errors import FormatError, LimitError

Axes = tuple[int, ...]


class Encoding(NamedTuple):
    """What must be done to the stored bytes to give the values."""

    swapped: bool = False
    conjugate: bool = False
    negate: bool = False


PLAIN = Encoding()


class Stored:
    """`offset` counts bytes, and `strides`, which are never negative, count elements.

    Types of under 8 bits are packed, and such a tensor is contiguous and fills whole bytes.
    """

    __slots__ = ("dtype", "encoding", "offset", "shape", "source", "strides")

    def __init__(
        self,
        source: Source,
        offset: int,
        dtype: DType,
        shape: Axes,
        strides: Axes | None = None,
        encoding: Encoding = PLAIN,
    ) -> None:
        self.source, self.offset, self.dtype, self.shape = source, offset, dtype, shape
        self.strides = row_major(shape) if strides is None or 0 in shape else strides
        self.encoding = encoding

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.bits // 8

    @property
    def span(self) -> int:
        """The bytes from the first element to the end of the last."""
        if 0 in self.shape:
            return 0
        last = sum([(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)])
        return (last + 1) * self.dtype.bits // 8

    @property
    def is_contiguous(self) -> bool:
        step = 1
        for size, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if size > 1 and stride != step:
                return False
            step *= size or 1
        return True

    def key(self) -> Hashable:
        """Equal for two names of one tensor."""
        if 0 in self.shape:
            return self
        return self.source, self.offset, self.dtype, self.shape, self.strides, self.encoding

    def moved(self, source: Source, distance: int) -> "Stored":
        offset = self.offset + distance
        return Stored(source, offset, self.dtype, self.shape, self.strides, self.encoding)

    def part(self, skipped: int, shape: Axes, strides: Axes | None) -> "Stored":
        """Some of the elements, starting `skipped` elements in."""
        offset = self.offset + skipped * self.dtype.bits // 8
        return Stored(self.source, offset, self.dtype, shape, strides, self.encoding)

    def cut(self, region: Region) -> "Stored | None":
        """The elements in a region. None if they are packed, and not one run of whole bytes."""
        skipped = sum(
            axis.start * stride for axis, stride in zip(region, self.strides, strict=True)
        )
        part = self.part(skipped if all(region) else 0, shape_of(region), self.strides)
        bits = self.dtype.bits
        if bits < 8 and (skipped * bits % 8 or math.prod(part.shape) * bits % 8):
            return None
        return part if bits >= 8 or part.is_contiguous else None

    def view(self, buffer: Buffer, start: int = 0) -> Tensor:
        """The tensor, in a buffer that has the source's bytes from `start` on."""
        offset = self.offset - start if 0 not in self.shape else 0
        if self.dtype.bits < 8:
            packed = Tensor.from_buffer(buffer, "uint8", self.nbytes, offset=offset)
            return packed.bitcast(self.dtype, self.shape)
        view = Tensor.from_buffer(
            buffer, self.dtype, self.shape, strides=self.strides, offset=offset
        )
        return view if self.encoding == PLAIN else mark_lazy(view, *self.encoding)


class Unreadable:
    """An entry that is no tensor of ours. It is an error only once it is asked for."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


def row_major(shape: Axes) -> Axes:
    strides, step = [], 1
    for size in shape[::-1]:
        strides.append(step)
        step *= size or 1
    return tuple(strides[::-1])


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 63


def checked_axes(values: object, what: str) -> Axes:
    if isinstance(values, Sequence) and len(values) > limits.MAX_AXES:
        raise LimitError(f"its {what} has {len(values):,} axes; the limit is {limits.MAX_AXES}")
    if not isinstance(values, list | tuple) or not all(map(is_count, values)):
        raise FormatError(f"its {what} is not a list of integers from 0 to 2**63")
    return tuple(values)


def checked_shape(values: object, dtype: DType) -> Axes:
    shape = checked_axes(values, "shape")
    if math.prod(filter(None, shape)) * dtype.itemsize >= 1 << 63:
        raise FormatError(f"its shape {shape} overflows 64 bits")
    return shape
