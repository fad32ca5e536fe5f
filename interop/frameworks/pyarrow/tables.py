"""Arrow's tables and record batches, as dicts of columns."""

from typing import Any

import pyarrow as pa

from interop.errors import UnsupportedSourceError
from interop.routing.cloning import Children
from interop.routing.containers import Container


def _flatten(table: Any) -> tuple[Children, Any]:
    names = table.schema.names
    columns = dict(zip(names, table.columns, strict=True))
    if len(columns) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise UnsupportedSourceError(f"several columns are named {repeated!r}; rename them first")
    return columns, (type(table), table.schema)


def _unflatten(context: Any, columns: Children) -> object:
    cls, schema = context
    kinds = (pa.Array, pa.ChunkedArray) if cls is pa.Table else pa.Array
    if not columns or not all(isinstance(column, kinds) for column in columns.values()):
        return columns
    if all(isinstance(column, pa.ChunkedArray) for column in columns.values()):
        return columns  # They have all passed through, on the way to another framework.
    fields = [field.with_type(columns[field.name].type) for field in schema]
    return cls.from_arrays(list(columns.values()), schema=pa.schema(fields, schema.metadata))


TABLE = Container(_flatten, _unflatten)
