"""How a TensorDict holds text and other objects. Its containers are in `containers.py`."""

from typing import Any

import tensordict

from interop.routing.labels import ColumnKind


class NonTensorColumns(ColumnKind):
    types = (tensordict.NonTensorData, tensordict.NonTensorStack)
    holds_objects = True

    def has_rows(self, column: Any) -> bool:
        return len(column.batch_size) > 0

    def take(self, column: Any, positions: Any, axis: int) -> Any:
        index = positions.tolist() if positions.ndim < 2 else positions
        return column[(*[slice(None)] * (axis % column.ndim), index)]


COLUMNS = NonTensorColumns()
