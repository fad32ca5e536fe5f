from collections.abc import Callable
from typing import Any, Protocol, type_check_only

from interop.core.tensor import Tensor

@type_check_only
class Serializer(Protocol):
    def reduce(self, tensor: Tensor, protocol: int) -> tuple[Any, ...]: ...
    def duplicate(self, tensor: Tensor, memo: dict[int, Any] | None) -> Tensor: ...

def declare_serializer(load: Callable[[], Serializer]) -> None: ...
