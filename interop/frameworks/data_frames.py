"""Any library's data frame as one matrix."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interop.errors import ArgumentError, UnsupportedSourceError

_EXACT = 2**53


def side_by_side(columns: Iterable[tuple[object, NDArray[Any]]], as_dict: str) -> NDArray[Any]:
    """The columns in the type that NumPy promotes them to.

    `as_dict` tells the user how to take them one by one.
    """
    named = list(columns)
    for name, array in named:
        if array.dtype.kind not in "biufc" or array.ndim != 1:
            raise UnsupportedSourceError(
                f"the column {name!r} holds {array.dtype if array.ndim == 1 else 'lists'}; select "
                f"the numeric columns, or convert {as_dict}"
            )
    dtype = np.result_type(*{array.dtype for _, array in named})
    for name, array in named:
        may_round = array.dtype.kind in "iu" and dtype.kind in "fc" and array.size
        if may_round and max(int(array.max()), -int(array.min())) > _EXACT:
            raise UnsupportedSourceError(
                f"the column {name!r} has integers that {dtype} would round; convert {as_dict}, "
                "which keeps each column's type"
            )
    return np.stack([array for _, array in named], axis=1, dtype=dtype)


def is_reordered(names: Sequence[Hashable], first: Sequence[Hashable]) -> bool:
    return list(names) != list(first) and set(names) == set(first)


def check_column_order(items: list[Any]) -> None:
    """Frames are joined by position, so their columns must not have changed places."""
    frames = [(i, list(item.columns)) for i, item in enumerate(items) if _is_frame(item)]
    for position, names in frames[1:]:
        if is_reordered(names, frames[0][1]):
            raise ArgumentError(
                f"items[{position}] has the first frame's columns in another order; reorder them "
                "to match"
            )


def _is_frame(item: object) -> bool:
    columns = item.columns if hasattr(type(item), "columns") else None  # type: ignore[attr-defined]
    return isinstance(columns, Iterable) and all(isinstance(name, Hashable) for name in columns)
