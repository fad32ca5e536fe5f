"""The columns of a batch that are not numbers: text, categories and dates.

Most frameworks have no tensor for these, but their rows must stay beside the rows of the tensors.
"""

import copy
import sys
from functools import cache
from typing import Any

import numpy as np

from interop.core.tensor import Tensor
from interop.routing.framework import Framework, framework_of

_ARROW_STR = ("string", "large_string", "string_view")
_ARROW_BYTES = ("binary", "large_binary", "binary_view", "fixed_size_binary")


@cache
def holds_strings(target: Framework) -> bool:
    return "string" in target.describe()["dtypes"]


def is_text(value: object) -> bool:
    """Whether it is an array of `str` or `bytes`. Some of them may be missing."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind != "O":
            return value.dtype.kind in "STU"
        kinds = {type(each) for each in value.flat if not _is_missing(each)}
        return all(issubclass(kind, str | bytes) for kind in kinds)
    if (name := _arrow_element(value)) is not None:
        return name.startswith(_ARROW_STR + _ARROW_BYTES)
    return getattr(getattr(value, "dtype", None), "name", None) == "string"


def is_dates(value: object) -> bool:
    """Whether it is a NumPy or Arrow array of dates, times or durations."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "mM"
    return (_arrow_element(value) or "").startswith(("date", "time", "duration"))


def is_foreign_column(value: Any) -> bool:
    """Whether it is an array that trees do not count as a tensor, as pandas' text is not."""
    if is_non_tensor_data(value):
        return len(value.batch_size) > 0
    framework = framework_of(value)
    return (
        framework is not None
        and not isinstance(value, str | bytes | type)
        and not framework.is_leaf(value)
        and (is_arrow_column(value) or len(getattr(value, "shape", ())) > 0)
    )


def is_non_tensor_data(value: object) -> bool:
    """Whether it is how a TensorDict holds text and other objects."""
    tensordict = sys.modules.get("tensordict")
    classes = [getattr(tensordict, name, ()) for name in ("NonTensorData", "NonTensorStack")]
    return isinstance(value, tuple(classes))


def is_arrow_column(value: object) -> bool:
    pa = sys.modules.get("pyarrow")
    return isinstance(value, (getattr(pa, "Array", ()), getattr(pa, "ChunkedArray", ())))


def as_python_list(column: Any) -> Any:
    """The rows as Python's own objects."""
    for name in ("to_pylist", "to_list", "tolist"):
        if hasattr(type(column), name):
            return getattr(column, name)()
    return np.asarray(column).tolist()


def detached(column: Any) -> Any:
    """The same values, which later writes to `column` do not reach. Any other leaf as it is."""
    if isinstance(column, np.ndarray | Tensor):
        return copy.copy(column)
    if hasattr(type(column), "__setitem__") and is_foreign_column(column):
        for name in ("copy", "clone"):
            if hasattr(type(column), name):
                return getattr(column, name)()
    return column


def restore_text(result: Any, sources: list[Any]) -> Any:
    """A string tensor holds UTF-8 bytes, so a result that was made of `str` is decoded again."""
    if result is sources[0] or any(isinstance(each, Tensor) for each in sources):
        return result
    if isinstance(result, np.ndarray) and result.dtype == object and _are_str(sources):
        decoded = np.array([each.decode() for each in result.flat], object).reshape(result.shape)
        kinds = {each.dtype.kind if isinstance(each, np.ndarray) else "O" for each in sources}
        if kinds == {"U"}:  # As wide as the sources, or a later write would be cut short.
            return decoded.astype(np.result_type(*{each.dtype for each in sources}))
        return decoded.astype("T") if kinds == {"T"} else decoded
    if _arrow_element(result) == "large_binary" and _are_str(sources):
        return _as_arrow_text(result)
    return result


def _is_missing(value: object) -> bool:
    return value is None or (type(value) is float and value != value)


def _arrow_element(value: Any) -> str | None:
    """The name of the type that is inside any lists or dictionary. None if it is not Arrow's."""
    if not is_arrow_column(value):
        return None
    kind = value.type
    while hasattr(kind, "value_type"):
        kind = kind.value_type
    return str(kind)


def _are_str(sources: list[Any]) -> bool:
    """Empty ones say nothing, unless all are."""
    filled = [each for each in sources if (len if is_arrow_column(each) else np.size)(each)]
    return all(map(_is_str, filled or sources))


def _is_str(source: Any) -> bool:
    if (name := _arrow_element(source)) is not None:
        return name in _ARROW_STR
    array = np.asarray(source)
    if array.dtype.kind == "O":
        return array.size > 0 and all(isinstance(each, str) for each in array.flat)
    return array.dtype.kind in "TU"


def _as_arrow_text(column: Any) -> Any:
    pa = sys.modules["pyarrow"]
    if isinstance(column, pa.FixedShapeTensorArray):
        kind = pa.fixed_shape_tensor(pa.large_string(), column.type.shape)
        return pa.ExtensionArray.from_storage(kind, _as_arrow_text(column.storage))
    if isinstance(column, pa.FixedSizeListArray):
        return column.cast(pa.list_(pa.large_string(), column.type.list_size))
    return column.cast(pa.large_string())
