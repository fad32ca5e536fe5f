"""The columns of a batch that are not numbers: text, categories and dates.

Most frameworks have no tensor for these, but their rows must stay beside the rows of the tensors.
"""

import copy
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, Literal

import numpy as np

from interop.core.native import Tensor
from interop.routing.native import Framework, framework_of

Elements = Literal["str", "bytes", "dates"]


class ColumnKind:
    """An adapter for a library's columns that cannot be treated as NumPy's arrays are."""

    types: tuple[type, ...]
    holds_objects = False  # Whether they wrap Python objects, and so are never tensors.

    def elements(self, column: Any) -> Elements | None:
        """None for numbers, and for anything else that is not text or dates."""
        return None

    def has_rows(self, column: Any) -> bool:
        return True

    def take(self, column: Any, positions: Any, axis: int) -> Any:
        """The rows at a NumPy array of positions. None if its class cannot have that shape."""
        raise NotImplementedError

    def decoded(self, column: Any) -> Any:
        """A column that was made from a string tensor, with `str` in place of UTF-8 bytes."""
        return column


_loaders: dict[str, Callable[[], ColumnKind]] = {}


def declare_columns(package: str, load: Callable[[], ColumnKind]) -> None:
    """`load` is called once a class of this top-level package turns up."""
    _loaders[package] = load


def kind_of(value: object) -> ColumnKind | None:
    return _kind_of_class(type(value))  # type: ignore[arg-type]


@lru_cache(maxsize=1024)
def _kind_of_class(cls: type) -> ColumnKind | None:
    for base in cls.__mro__:
        load = _loaders.get(str(base.__module__).partition(".")[0])
        if load and issubclass(cls, (kind := load()).types):
            return kind
    return None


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
    if kind := kind_of(value):
        return kind.elements(value) in ("str", "bytes")
    return getattr(getattr(value, "dtype", None), "name", None) == "string"


def is_dates(value: object) -> bool:
    """Whether it is an array of dates, times or durations."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "mM"
    return (kind := kind_of(value)) is not None and kind.elements(value) == "dates"


def is_foreign_column(value: Any) -> bool:
    """Whether it is an array that trees do not count as a tensor, as pandas' text is not."""
    if (kind := kind_of(value)) and kind.holds_objects:
        return kind.has_rows(value)
    framework = framework_of(value)
    return (
        framework is not None
        and not isinstance(value, str | bytes | type)
        and not framework.is_leaf(value)
        and (kind is not None or len(getattr(value, "shape", ())) > 0)
    )


def is_non_tensor_data(value: object) -> bool:
    """Whether it is a wrapper of text or other objects, such as a TensorDict has."""
    return (kind := kind_of(value)) is not None and kind.holds_objects


def is_arrow_column(value: object) -> bool:
    """Whether it is a typed column in Arrow's manner, which has a length but no shape."""
    return (kind := kind_of(value)) is not None and not kind.holds_objects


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
    if (kind := kind_of(result)) and kind.elements(result) == "bytes" and _are_str(sources):
        return kind.decoded(result)
    return result


def _is_missing(value: object) -> bool:
    return value is None or (type(value) is float and value != value)


def _are_str(sources: list[Any]) -> bool:
    """Empty ones say nothing, unless all are."""
    filled = [each for each in sources if (len if is_arrow_column(each) else np.size)(each)]
    return all(map(_is_str, filled or sources))


def _is_str(source: Any) -> bool:
    if kind := kind_of(source):
        return kind.elements(source) == "str"
    array = np.asarray(source)
    if array.dtype.kind == "O":
        return array.size > 0 and all(isinstance(each, str) for each in array.flat)
    return array.dtype.kind in "TU"
