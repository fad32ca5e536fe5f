"""Arrow's columns of text and dates."""

from typing import Any

import pyarrow as pa

from interop.routing.labels import ColumnKind, Elements

_ELEMENTS: dict[Elements, tuple[str, ...]] = {
    "str": ("string", "large_string"),
    "bytes": ("binary", "large_binary", "fixed_size_binary"),
    "dates": ("date", "time", "duration"),
}


class ArrowColumns(ColumnKind):
    types = (pa.Array, pa.ChunkedArray)

    def elements(self, column: Any) -> Elements | None:
        name = _element_name(column)
        return next((kind for kind, names in _ELEMENTS.items() if name.startswith(names)), None)

    def take(self, column: Any, positions: Any, axis: int) -> Any:
        if positions.ndim != 1:
            return None
        taken = column.take(positions)
        return taken.combine_chunks() if isinstance(taken, pa.ChunkedArray) else taken

    def decoded(self, column: Any) -> Any:
        if _element_name(column) != "large_binary":
            return column
        if isinstance(column, pa.FixedShapeTensorArray):
            kind = pa.fixed_shape_tensor(pa.large_string(), column.type.shape)
            return pa.ExtensionArray.from_storage(kind, self.decoded(column.storage))
        if isinstance(column, pa.FixedSizeListArray):
            return column.cast(pa.list_(pa.large_string(), column.type.list_size))
        return column.cast(pa.large_string())


def _element_name(column: Any) -> str:
    """The name of the type that is inside any lists or dictionary."""
    kind = column.type
    while hasattr(kind, "value_type"):
        kind = kind.value_type
    return str(kind)


COLUMNS = ArrowColumns()
