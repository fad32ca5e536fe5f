"""Dtypes and shapes that may be unknown, as resources and TensorLists describe their contents."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, TypeAlias

from interop.core.native import DType
from interop.errors import DTypeError, FormatError
from interop.formats import schema
from interop.formats.native import Message
from interop.formats.type_numbers import TfDataType

PartialShape: TypeAlias = tuple[int | None, ...] | None

MAX_RANK = 254  # TensorFlow's.


def read_dtype(number: int) -> DType | None:
    try:
        return TfDataType(number).dtype if number else None
    except DTypeError:
        raise FormatError(f"the dtype number {number} is not one that TensorFlow defines") from None


def dtype_number(dtype: object) -> int:
    return 0 if dtype is None else TfDataType.of(dtype).value


def read_sizes(parts: Iterable[memoryview], most: int, what: str) -> tuple[list[int], bool]:
    """The sizes in a shape message, which may come in parts, and whether its rank is unknown."""
    sizes: list[int] = []
    unknown_rank = False
    for part in parts:
        shape = Message("Shape", part, what)
        if (rank := len(sizes) + shape.count("dim")) > most:
            raise FormatError(f"{what} has {rank:,} axes, and at most {most} are allowed")
        sizes += [Message("Dim", dim, "a size").integer("size") for dim in shape.entries("dim")]
        if shape.count("unknown_rank"):
            unknown_rank = bool(shape.integer("unknown_rank"))
    return sizes, unknown_rank


def read_shape(parts: Iterable[memoryview], what: str) -> PartialShape:
    sizes, unknown_rank = read_sizes(parts, MAX_RANK, what)
    if unknown_rank and sizes:
        raise FormatError("a shape of unknown rank has sizes")
    if unknown_rank:
        return None
    return checked_partial_shape([None if size == -1 else size for size in sizes])


def shape_message(shape: PartialShape) -> Any:
    sizes = checked_partial_shape(shape)
    message = schema.new("Shape", unknown_rank=sizes is None)
    for size in sizes or ():
        message.dim.add(size=-1 if size is None else size)
    return message


def checked_partial_shape(shape: Any) -> PartialShape:
    if shape is None:
        return None
    if not isinstance(shape, tuple | list):
        raise FormatError(f"a shape is a tuple, or None for an unknown rank, not {shape!r}")
    if len(shape) > MAX_RANK:
        raise FormatError(f"a shape has {len(shape):,} axes, and TensorFlow allows {MAX_RANK}")
    count = 1
    for size in shape:
        if size is not None and not (isinstance(size, Integral) and int(size) >= 0):
            raise FormatError(f"a size is an int of 0 or more, or None if unknown, not {size!r}")
        count *= int(size or 1)
    if count >= 2**63:
        raise FormatError(f"the size of shape {tuple(shape)} overflows 64 bits")
    return tuple(size if size is None else int(size) for size in shape)
