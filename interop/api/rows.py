"""The leaves of a batch that are not numeric tensors, but have one value for each row."""

from collections import UserString
from collections.abc import Callable, Sequence, Set, Sized
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interop.api.native import asarray, check_copy, copy
from interop.core.native import Tensor
from interop.errors import (
    ArgumentError,
    ArgumentTypeError,
    IndexingError,
    LayoutError,
    ReadOnlyError,
)
from interop.routing import labels
from interop.routing.cloning import SCALARS
from interop.routing.containers import container_of
from interop.routing.native import framework_of
from interop.routing.slots import Slots
from interop.routing.trees import Leaf, flatten

_TEXT = (str, bytes, bytearray, UserString)
_SEARCH_DEPTH = 4


def is_rows(node: object) -> bool:
    """Whether it is a sequence with a plain value for each row, and not a container of columns.

    A tuple that holds lists is a container, since `stack` makes one of items that are tuples.
    """
    if isinstance(node, tuple):
        is_plain = type(node) is tuple and all(
            is_rows(each) if type(each) is tuple else not _may_have_rows(each) for each in node
        )
        return is_plain and any(each is not None for each in node)
    if not isinstance(node, Sequence) or isinstance(node, _TEXT) or framework_of(node):
        return False
    return len(node) > 0 and (isinstance(node, range) or not _has_tensors(node))


def is_column(leaf: Leaf) -> bool:
    """Whether it is a sequence, or an array of text or dates, whose rows `take_rows` picks."""
    value = leaf.value
    if leaf.framework is None:
        return is_rows(value) or labels.is_foreign_column(value)
    return labels.is_text(value) or labels.is_dates(value)


def size_along(column: Any, axis: int) -> int:
    """A column of one axis, as `stack` makes of labels, has its rows there whatever `axis` is."""
    shape = (len(column),) if _has_one_axis(column) else tuple(column.shape)
    if len(shape) != 1 and not -len(shape) <= axis < len(shape):
        raise IndexingError(f"axis {axis} is out of range for shape {shape}")
    return int(shape[axis if len(shape) > 1 else 0])


def take_rows(column: Any, positions: NDArray[np.int64], axis: int) -> Any:
    """The column at these positions, which are in range and not negative. It keeps its class if
    that can have the result's shape."""
    if isinstance(column, Sequence):
        rows = _picked(column, positions.tolist())
        return tuple(rows) if type(column) is tuple and positions.ndim else rows
    if _has_one_axis(column):
        axis = 0
    if kind := labels.kind_of(column):
        if (taken := kind.take(column, positions, axis)) is not None:
            return taken
        return np.array(_picked(labels.as_python_list(column), positions.tolist()), object)
    if isinstance(column, np.ndarray):
        return column.take(positions.ravel(), axis).reshape(_shape_after(column, positions, axis))
    if positions.ndim == 1 and hasattr(type(column), "take"):  # pandas
        return column.take(positions, axis=axis) if axis else column.take(positions)
    if positions.ndim == 1 and hasattr(type(column), "gather") and not axis:  # polars
        return column.gather(positions)
    return take_rows(np.asarray(column), positions, axis)


def column_writer(slots: Slots, place: Leaf | None, column: object) -> Callable[[], object]:
    """A function that puts a column of labels in its place in `out`, beside the tensors."""
    if place is None:
        raise ArgumentError("out has no place for this column; give it one, such as None")
    old = place.value
    if isinstance(old, Tensor):
        source = asarray(column)
        if old.shape != source.shape:
            raise LayoutError(f"out has shape {old.shape}, but the result has {source.shape}")
        check_copy(old, source)
        return partial(copy, old, source)
    if isinstance(old, np.ndarray) and isinstance(column, np.ndarray):
        # A cast that is not safe would cut strings short.
        fits = old.shape == column.shape and np.can_cast(column.dtype, old.dtype)
        if not fits or not old.flags.writeable:
            raise ReadOnlyError(
                f"out needs a writable array of shape {column.shape} that holds {column.dtype}"
            )
        return partial(np.copyto, old, column)
    if place.path is None or (put := slots.writer(place.path, column)) is None:
        raise ReadOnlyError(
            "out cannot be changed here; put a list in this place, or hold it in a dict"
        )
    return put


def check_has_no_rows(value: object) -> None:
    """Refuses a leaf that would pass through with its rows in their old order."""
    if type(value) in SCALARS or isinstance(value, (*_TEXT, type)) or framework_of(value):
        return
    if labels.is_non_tensor_data(value) or (isinstance(value, Sequence) and not value):
        return
    # `hasattr` would find what an Enum's metaclass defines.
    is_indexed = any("__getitem__" in vars(cls) for cls in type(value).__mro__)
    if _hides_tensors(value, _SEARCH_DEPTH, set()):
        why = "holds tensors"
    elif is_indexed and isinstance(value, Sized):
        why = "has a length"
    else:
        return
    raise ArgumentTypeError(
        f"this {type(value).__name__} {why}, but take cannot pick its rows; make it a list, add "
        "its class with register_container, or leave it out"
    )


def _may_have_rows(value: object) -> bool:
    if type(value) in SCALARS or isinstance(value, np.generic):
        return False
    return bool(framework_of(value) or container_of(value) or isinstance(value, range))


def _has_tensors(rows: Sequence[Any], depth: int = 0) -> bool:
    """NumPy's scalars do not count, since they have no axis to be indexed."""
    kinds = set(map(type, rows)) - SCALARS
    for row in rows if kinds else ():
        if type(row) in (list, tuple) and depth < _SEARCH_DEPTH:
            if _has_tensors(row, depth + 1):
                return True
        elif _may_have_rows(row) and any(
            leaf.framework and not isinstance(leaf.value, np.generic) for leaf in flatten([row])[0]
        ):
            return True
    return False


def _hides_tensors(value: Any, depth: int, seen: set[int]) -> bool:
    is_code = isinstance(value, type | ModuleType | FunctionType)
    if type(value) in SCALARS or isinstance(value, np.generic) or is_code or id(value) in seen:
        return False
    if framework_of(value):
        return True
    seen.add(id(value))
    if container := container_of(value):
        parts = list(container.flatten(value)[0].values())
    elif isinstance(value, Set):
        parts = list(value)
    else:
        slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ())]
        parts = [getattr(value, name, None) for name in slots]
        parts += vars(value).values() if type(value).__dictoffset__ else ()
    return depth > 0 and any(_hides_tensors(part, depth - 1, seen) for part in parts)


def _has_one_axis(column: Any) -> bool:
    return isinstance(column, Sequence) or labels.is_arrow_column(column) or len(column.shape) == 1


def _shape_after(array: NDArray[Any], positions: NDArray[Any], axis: int) -> tuple[int, ...]:
    axis %= array.ndim
    return (*array.shape[:axis], *positions.shape, *array.shape[axis + 1 :])


def _picked(rows: Sequence[Any], positions: Any) -> Any:
    if isinstance(positions, int):
        return rows[positions]
    return [_picked(rows, each) for each in positions]
