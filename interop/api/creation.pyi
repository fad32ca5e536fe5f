from collections.abc import Iterable
from typing import SupportsIndex

from interop.core.allocator import Allocator
from interop.core.tensor import Tensor

def empty(
    shape: SupportsIndex | Iterable[SupportsIndex],
    dtype: object,
    *,
    device: object = "cpu",
    allocator: Allocator | str | None = None,
    stream: object = None,
    label: str | None = None,
) -> Tensor: ...
def zeros(
    shape: SupportsIndex | Iterable[SupportsIndex],
    dtype: object,
    *,
    device: object = "cpu",
    allocator: Allocator | str | None = None,
    stream: object = None,
    label: str | None = None,
) -> Tensor: ...
