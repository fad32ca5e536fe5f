"""The shape and type of a tensor that may not exist yet."""

import math
from collections.abc import Iterable
from numbers import Integral, Number
from typing import Any, final

from interop.core.native import DType
from interop.errors import ArgumentTypeError, LayoutError


@final
class Spec:
    """The shape and type of a tensor, with no data.

    The `results` function of a `custom_op` or a `bridge` gets one for each input, and returns one
    for each result.

    Parameters
    ----------
    shape : int or tuple of int
        Under `torch.compile` with dynamic shapes, an input's sizes may be symbolic. Do arithmetic
        on them as on integers.
    dtype : dtype

    Attributes
    ----------
    shape : tuple of int
    dtype : DType

    Raises
    ------
    LayoutError
        If a size is negative or is no integer.

    Examples
    --------
    >>> interop.Spec((2, 3), torch.float16)
    Spec((2, 3), 'float16')
    """

    __slots__ = ("dtype", "shape")
    shape: tuple[Any, ...]
    dtype: DType

    def __init__(self, shape: Any, dtype: object) -> None:
        sizes = shape if isinstance(shape, Iterable) else (shape,)
        self.shape, self.dtype = tuple(map(_checked_size, sizes)), DType(dtype)

    @property
    def ndim(self) -> int:
        """The number of axes.

        Examples
        --------
        >>> interop.Spec((2, 3), "int8").ndim
        2
        """
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements.

        Examples
        --------
        >>> interop.Spec((2, 3), "int8").size
        6
        """
        count: int = math.prod(self.shape)
        return count

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Spec):
            return NotImplemented
        return self.dtype is other.dtype and self.shape == other.shape

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype.name!r})"


def _checked_size(size: Any) -> Any:
    if type(size) is int or isinstance(size, Integral):
        if int(size) >= 0:
            return int(size)
    elif not isinstance(size, Number) and hasattr(size, "__index__"):
        return size  # It is symbolic, and int() would fix its value.
    raise LayoutError(f"a size must be an integer that is not negative, not {size!r}")


def spec_of(array: Any) -> Spec:
    """For any framework's array, whose shape needs no check."""
    spec = Spec.__new__(Spec)
    spec.shape, spec.dtype = tuple(array.shape), DType(array.dtype)
    return spec


def as_spec(described: Any, name: str) -> Spec:
    """For what the `results` of the op called `name` gave."""
    if type(described) is Spec:
        return described
    if hasattr(described, "shape") and hasattr(described, "dtype"):
        return Spec(described.shape, described.dtype)
    raise ArgumentTypeError(
        f"the results of {name} must be given as interop.Spec(shape, dtype), not as {described!r}"
    )


def is_inexact(dtype: object) -> bool:
    """Whether values of this type have gradients."""
    return DType(dtype).kind in ("float", "complex")
