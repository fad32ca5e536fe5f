"""pandas as a source. Its own `__array__` turns nulls into NaN, and rounds large integers."""

from typing import Any

import numpy as np
import pandas as pd

from interop.core.tensor import Tensor
from interop.errors import ArgumentError, UnsupportedSourceError
from interop.frameworks.numpy import read_array, read_array_method
from interop.routing.framework import Framework, mark_copied

_EXACT = 2**53


def _dtypes(obj: Any) -> list[Any]:
    return list(obj.dtypes) if isinstance(obj, pd.DataFrame) else [obj.dtype]


def _refuse_nulls(column: Any) -> None:
    if not isinstance(column.dtype, np.dtype) and (count := pd.isna(column).sum()):
        name = getattr(column, "name", None)
        raise UnsupportedSourceError(
            f"the pandas column{'' if name is None else f' {name!r}'} has {count} nulls; "
            "call .fillna() or .dropna()"
        )


def _matrix(frame: Any) -> Any:
    """The columns side by side, in the type that NumPy promotes them to."""
    arrays = []
    for name, column in frame.items():
        _refuse_nulls(column)
        arrays.append(array := np.asarray(column))
        if array.dtype.kind not in "biufc":
            raise UnsupportedSourceError(
                f"the column {name!r} holds {column.dtype}; select the numeric columns, or "
                "convert dict(frame.items())"
            )
    dtype = np.result_type(*{array.dtype for array in arrays})
    for name, array in zip(frame, arrays, strict=True):
        may_round = array.dtype.kind in "iu" and dtype.kind in "fc" and array.size
        if may_round and max(int(array.max()), -int(array.min())) > _EXACT:
            raise UnsupportedSourceError(
                f"the column {name!r} has integers that {dtype} would round; convert "
                "dict(frame.items()), which keeps each column's type"
            )
    return np.stack(arrays, axis=1, dtype=dtype)


class Pandas(Framework):
    def read(self, obj: Any, stream: object) -> Tensor:
        dtypes = set(_dtypes(obj))
        if not isinstance(obj, pd.DataFrame):
            _refuse_nulls(obj)
        elif len(dtypes) > 1 or not all(isinstance(dtype, np.dtype) for dtype in dtypes):
            return mark_copied(read_array(_matrix(obj)))
        return read_array_method(obj)

    def is_leaf(self, obj: Any) -> bool:
        """A frame with text among its numbers is refused, since it would pass unconverted."""
        dtypes = [getattr(dtype, "categories", dtype) for dtype in _dtypes(obj)]
        return not dtypes or any(map(pd.api.types.is_numeric_dtype, dtypes))

    def check_alike(self, objs: list[Any]) -> None:
        frames = [(i, obj.columns) for i, obj in enumerate(objs) if isinstance(obj, pd.DataFrame)]
        for position, columns in frames[1:]:
            first = frames[0][1]
            if not columns.equals(first) and set(columns) == set(first):
                raise ArgumentError(
                    f"items[{position}] has the first frame's columns in another order"
                )


ADAPTER = Pandas("pandas", (pd.DataFrame, pd.Series, pd.Index, pd.api.extensions.ExtensionArray))
