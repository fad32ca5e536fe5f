from collections.abc import Sequence
from typing import Any, final

from interop.core.dtype import DType
from interop.routing.framework import Framework

ADAPTER: Framework

@final
class Scaled:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> DType: ...
    def __array__(self, dtype: object = None, copy: bool | None = None) -> Any: ...
    def __reduce__(self) -> tuple[Any, ...]: ...

def scaled(
    values: object,
    scale: object = None,
    offset: object = None,
    *,
    block: int | Sequence[int] | None = None,
    dtype: object = "float32",
) -> Scaled: ...
