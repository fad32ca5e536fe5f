"""Encoded bytes on their way in, and the tensors that view them."""

import math
import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from interop.api import asarray, copy, empty
from interop.core.native import Buffer, DType, Tensor
from interop.errors import ArgumentError, ArgumentTypeError, FormatError, a_type
from interop.routing.native import framework_of

Shape: TypeAlias = tuple[int, ...]

MAX_AXES = 64
INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


def byte_view(data: Any) -> memoryview:
    """The bytes of a bytes-like object, a contiguous tensor of bytes, or a string scalar."""
    if not isinstance(data, bytes | bytearray | memoryview | Buffer):
        if framework_of(data) is None:
            raise ArgumentTypeError(f"expected bytes or a Buffer, not {a_type(data)}")
        tensor = asarray(data, device="cpu")
        if tensor.dtype.name == "string" and tensor.ndim == 0:
            return memoryview(tensor.tolist())
        if tensor.dtype.name not in ("uint8", "int8"):
            raise ArgumentTypeError(
                f"expected bytes or one string, not a {tensor.dtype} tensor of shape {tensor.shape}"
            )
        data = tensor
    try:
        view = memoryview(data)
    except ValueError as error:
        raise FormatError(f"cannot read the bytes: {error}") from None
    if view.itemsize != 1 or not view.c_contiguous:
        raise ArgumentTypeError("expected contiguous bytes, not wider or strided items")
    return view.cast("B") if view.nbytes else memoryview(b"")


def checked_int(value: Any, what: str, lowest: int, highest: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{what} must be an integer, not {value!r}") from None
    if not lowest <= number <= highest:
        raise ArgumentError(f"{what} must be from {lowest:,} to {highest:,}, not {number:,}")
    return number


def checked_shape(sizes: Iterable[SupportsIndex], dtype: DType) -> Shape:
    try:
        shape = tuple(map(operator.index, sizes))
    except TypeError:
        raise ArgumentTypeError(f"a shape is a sequence of integers, not {sizes!r}") from None
    if len(shape) > MAX_AXES:
        raise FormatError(f"the shape has {len(shape)} axes, and a tensor has at most {MAX_AXES}")
    if any(size < 0 for size in shape):
        raise FormatError(f"the shape {shape} has a negative size")
    if math.prod(size or 1 for size in shape) * dtype.itemsize >= 2**63:
        raise FormatError(f"the size of {dtype} {shape} overflows 64 bits")
    return shape


def check_size(data: memoryview, dtype: DType, shape: Shape, *, packed: bool = False) -> None:
    needed = dense_size(dtype, shape, packed=packed)
    if len(data) != needed:
        raise FormatError(f"{dtype} {shape} takes {needed:,} bytes, but there are {len(data):,}")


def view_values(data: memoryview, dtype: DType, shape: Shape, *, packed: bool = False) -> Tensor:
    """A tensor over row-major values, which must fill `data` exactly."""
    check_size(data, dtype, shape, packed=packed)
    array = np.frombuffer(data, np.uint8)
    if dtype.name == "bool" and array.max(initial=0) > 1:
        raise FormatError(f"a bool must be stored as 0 or 1, not {array.max()}")
    return asarray(array).bitcast(dtype, shape)


def allocate(nbytes: int) -> Buffer:
    return empty(nbytes, "uint8", label="formats").buffer


def dense_size(dtype: DType, shape: Shape, *, packed: bool = False) -> int:
    return (math.prod(shape) * (dtype.bits if packed else 8 * dtype.itemsize) + 7) // 8


def store_values(data: memoryview, source: Tensor, stream: object) -> None:
    """Fills `data` with the row-major values of a loaded tensor, packed if it is that short."""
    if not data:
        return
    array = np.frombuffer(data, np.uint8)
    array[-1] = 0  # Packing leaves the bits past the last value alone.
    copy(asarray(array).bitcast(source.dtype, source.shape), source, stream=stream)
    if source.dtype.name == "bool" and array.max() > 1:
        np.minimum(array, 1, out=array)
