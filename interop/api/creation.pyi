from collections.abc import Iterable
from typing import Any, SupportsIndex, TypeAlias, TypedDict, Unpack, overload

import jax
import torch
from numpy.typing import NDArray

from interop.api.annotations import JaxLike, TorchLike, Tree
from interop.core.allocator import Allocator
from interop.core.tensor import Tensor

_Shape: TypeAlias = SupportsIndex | Iterable[SupportsIndex]

class _Options(TypedDict, total=False):
    allocator: Allocator | str | None
    stream: object
    label: str | None

@overload
def empty(shape: _Shape, dtype: object, *, like: Tree, **options: Unpack[_Options]) -> Any: ...
@overload
def empty(
    shape: _Shape,
    dtype: object,
    *,
    like: None = None,
    device: object = None,
    **options: Unpack[_Options],
) -> Tensor: ...
@overload
def empty(
    shape: _Shape, dtype: object, *, like: NDArray[Any], **options: Unpack[_Options]
) -> NDArray[Any]: ...
@overload
def empty(shape: _Shape, dtype: object, *, like: Tensor, **options: Unpack[_Options]) -> Tensor: ...
@overload
def empty(
    shape: _Shape, dtype: object, *, like: TorchLike, **options: Unpack[_Options]
) -> torch.Tensor: ...
@overload
def empty(
    shape: _Shape, dtype: object, *, like: JaxLike, **options: Unpack[_Options]
) -> jax.Array: ...
@overload
def empty(shape: _Shape, dtype: object, *, like: object, **options: Unpack[_Options]) -> Any: ...
@overload
def zeros(shape: _Shape, dtype: object, *, like: Tree, **options: Unpack[_Options]) -> Any: ...
@overload
def zeros(
    shape: _Shape,
    dtype: object,
    *,
    like: None = None,
    device: object = None,
    **options: Unpack[_Options],
) -> Tensor: ...
@overload
def zeros(
    shape: _Shape, dtype: object, *, like: NDArray[Any], **options: Unpack[_Options]
) -> NDArray[Any]: ...
@overload
def zeros(shape: _Shape, dtype: object, *, like: Tensor, **options: Unpack[_Options]) -> Tensor: ...
@overload
def zeros(
    shape: _Shape, dtype: object, *, like: TorchLike, **options: Unpack[_Options]
) -> torch.Tensor: ...
@overload
def zeros(
    shape: _Shape, dtype: object, *, like: JaxLike, **options: Unpack[_Options]
) -> jax.Array: ...
@overload
def zeros(shape: _Shape, dtype: object, *, like: object, **options: Unpack[_Options]) -> Any: ...
