"""pandas as a source. Its own `__array__` turns nulls into NaN, and rounds large integers."""

from typing import Any

import numpy as np
import pandas as pd

from interop.core.tensor import Tensor
from interop.errors import UnsupportedSourceError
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
        return all(map(pd.api.types.is_numeric_dtype, _dtypes(obj)))


ADAPTER = Pandas("pandas", (pd.DataFrame, pd.Series, pd.Index, pd.api.extensions.ExtensionArray))
