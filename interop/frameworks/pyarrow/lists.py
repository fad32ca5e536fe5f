"""Finds rows of Arrow's columns of lists, whose lengths may differ, in the columns' own memory."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from interop.errors import UnsupportedSourceError


class ListRows(NamedTuple):
    values: list[Any]  # Arrow arrays, each with the values of some rows, end to end.
    spans: NDArray[np.int64]  # For each row: which of `values` has it, its start, and its length.


def is_table(value: object) -> bool:
    pa = sys.modules.get("pyarrow")
    return isinstance(value, (getattr(pa, "Table", ()), getattr(pa, "RecordBatch", ())))


def is_list_column(value: Any) -> bool:
    pa = sys.modules.get("pyarrow")
    if pa is None or not isinstance(value, pa.Array | pa.ChunkedArray):
        return False
    return bool(pa.types.is_list(value.type) or pa.types.is_large_list(value.type))


def list_rows(column: Any, positions: NDArray[np.int64]) -> ListRows:
    """The rows at these positions, which are in range and not negative."""
    pa = sys.modules["pyarrow"]
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    starts = np.cumsum([0, *map(len, chunks)])
    owners = np.searchsorted(starts, positions, "right") - 1
    order = np.argsort(owners, kind="stable")
    used, firsts = np.unique(owners[order], return_index=True)
    values: list[Any] = []
    spans = np.empty((len(positions), 3), np.int64)
    for number, places in zip(used.tolist(), np.split(order, firsts[1:]), strict=False):
        chunk, rows = chunks[number], positions[places] - starts[number]
        if not _can_be_viewed(pa, chunk):
            chunk, rows = chunk.take(rows), np.arange(len(rows))
            _check_no_nulls(chunk, positions[places])
        offsets = chunk.offsets.to_numpy()
        spans[places, 0], spans[places, 1] = len(values), offsets[rows]
        spans[places, 2] = offsets[rows + 1]
        values.append(chunk.values)
    spans[:, 2] -= spans[:, 1]
    lengths = np.array([len(each) for each in values], np.int64)[spans[:, 0]]
    if (spans.min(initial=0) < 0) or (spans[:, 1] + spans[:, 2] > lengths).any():
        raise UnsupportedSourceError("the Arrow column is damaged: an offset is out of range")
    return ListRows(values or [pa.array([], column.type.value_type)], spans)


def _can_be_viewed(pa: Any, chunk: Any) -> bool:
    """Otherwise, reading its values would copy or refuse rows that nobody asked for."""
    kind = chunk.type.value_type
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return is_number and not chunk.null_count and not chunk.values.null_count


def _check_no_nulls(rows: Any, positions: NDArray[np.int64]) -> None:
    if rows.null_count or rows.values.null_count:
        row = next(i for i, each in enumerate(rows) if not each.is_valid or each.values.null_count)
        raise UnsupportedSourceError(
            f"row {positions[row]} of the Arrow column is null, or has nulls; fill or drop them"
        )
