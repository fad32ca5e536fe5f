"""pandas as a source. Its own `__array__` turns nulls into NaN, and rounds large integers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from interop.core.native import Tensor
from interop.errors import UnsupportedSourceError
from interop.frameworks.data_frames import check_column_order, side_by_side
from interop.frameworks.numpy.native import read_array, read_array_method
from interop.routing.native import Framework, mark_copied


def _dtypes(obj: Any) -> list[Any]:
    return list(obj.dtypes) if isinstance(obj, pd.DataFrame) else [obj.dtype]


def _refuse_nulls(column: Any) -> None:
    if not isinstance(column.dtype, np.dtype) and (count := pd.isna(column).sum()):
        name = getattr(column, "name", None)
        raise UnsupportedSourceError(
            f"the pandas column{'' if name is None else f' {name!r}'} has {count} nulls; call "
            ".fillna(value) or .dropna()"
        )


def _columns(frame: Any) -> Iterator[tuple[object, Any]]:
    for name, column in frame.items():
        _refuse_nulls(column)
        yield name, np.asarray(column)


class Pandas(Framework):
    def read(self, obj: Any, stream: object) -> Tensor:
        dtypes = set(_dtypes(obj))
        if not isinstance(obj, pd.DataFrame):
            _refuse_nulls(obj)
        elif len(dtypes) > 1 or not all(isinstance(dtype, np.dtype) for dtype in dtypes):
            return mark_copied(read_array(side_by_side(_columns(obj), "dict(frame.items())")))
        return read_array_method(obj)

    def is_leaf(self, obj: Any) -> bool:
        """A frame with text among its numbers is refused, since it would pass unconverted."""
        dtypes = [getattr(dtype, "categories", dtype) for dtype in _dtypes(obj)]
        return not dtypes or any(map(pd.api.types.is_numeric_dtype, dtypes))

    def check_alike(self, objs: list[Any]) -> None:
        check_column_order(objs)


ADAPTER = Pandas("pandas", (pd.DataFrame, pd.Series, pd.Index, pd.api.extensions.ExtensionArray))
