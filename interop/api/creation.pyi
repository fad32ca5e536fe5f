from collections.abc import Iterable
from typing import Any, SupportsIndex, overload

from interop.core.allocator import Allocator
from interop.core.tensor import Tensor

@overload
def empty(
    shape: SupportsIndex | Iterable[SupportsIndex],
    dtype: object,
    *,
    like: None = None,
    device: object = None,
    allocator: Allocator | str | None = None,
    stream: object = None,
    label: str | None = None,
) -> Tensor: ...
@overload
def empty(
    shape: SupportsIndex | Iterable[SupportsIndex],
    dtype: object,
    *,
    like: object,
    allocator: Allocator | str | None = None,
    stream: object = None,
    label: str | None = None,
) -> Any: ...
@overload
def zeros(
    shape: SupportsIndex | Iterable[SupportsIndex],
    dtype: object,
    *,
    like: None = None,
    device: object = None,
    allocator: Allocator | str | None = None,
    stream: object = None,
    label: str | None = None,
) -> Tensor: ...
@overload
def zeros(
    shape: SupportsIndex | Iterable[SupportsIndex],
    dtype: object,
    *,
    like: object,
    allocator: Allocator | str | None = None,
    stream: object = None,
    label: str | None = None,
) -> Any: ...
