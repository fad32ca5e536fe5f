"""The leaves of a `take` that are Arrow's columns of lists, whose rows are padded as in `stack`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from interop.api.native import Joiner, Output, asarray
from interop.api.padding import Padding
from interop.core.native import DType
from interop.errors import IndexingError
from interop.frameworks.pyarrow.lists import is_list_column, list_rows
from interop.routing import labels
from interop.routing.native import Request
from interop.routing.trees import Leaf, Path


def is_padded(leaf: Leaf, padding: Padding) -> bool:
    value = leaf.value
    is_numbers = is_list_column(value) and not (labels.is_text(value) or labels.is_dates(value))
    return is_numbers and padding.value_at(leaf.path) is not None


class ListColumns:
    """`add` makes every check, and `finish` alone writes. `request` casts nothing."""

    def __init__(
        self, padding: Padding, request: Request, dtype: object, in_tree: bool, has_out: bool
    ) -> None:
        self._padding = padding
        self._joiner = Joiner(True, 0, request, dtype, None, in_tree, True, has_out)
        self._outputs: dict[int, Output] = {}

    def add(
        self, place: int, column: Any, path: Path | None, positions: NDArray[np.int64], out: object
    ) -> None:
        if positions.ndim != 1:
            raise IndexingError("rows are padded only for an index of one axis")
        values, spans = list_rows(column, positions)
        output = self._outputs[place] = self._joiner.read_rows(values, asarray(spans), out)
        pad, shaping = self._padding.value_at(path), self._padding.shaping_at(path)
        self._joiner.prepare(output, pad, shaping, None, path)

    def source_dtypes(self) -> list[DType]:
        return [output.source_dtype for output in self._outputs.values()]

    def finish(self) -> dict[int, object]:
        return dict(zip(self._outputs, self._joiner.finish(), strict=True))
