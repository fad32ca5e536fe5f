from typing import Any, Literal, Unpack, overload

import cupy
import jax
import onnxruntime
import pyarrow
import tensorflow
import torch
from numpy.typing import NDArray

from interop.api.annotations import JaxLike, OneTensor, ResultOptions, TorchLike, Tree
from interop.core.allocator import Allocator
from interop.core.route import Route
from interop.core.tensor import Tensor
from interop.routing.shards import Sharded

class _Options(ResultOptions, total=False):
    order: Literal["C"] | None
    copy: bool | None
    stream: object
    non_blocking: bool
    saturate: bool
    ignore_readonly: bool

@overload
def convert(
    obj: Tree, to: str | None = None, *, like: object = None, **options: Unpack[_Options]
) -> Any: ...
@overload
def convert(obj: object, *, like: Tree, **options: Unpack[_Options]) -> Any: ...
@overload
def convert(obj: OneTensor, to: Literal["numpy"], **options: Unpack[_Options]) -> NDArray[Any]: ...
@overload
def convert(obj: OneTensor, to: Literal["interop"], **options: Unpack[_Options]) -> Tensor: ...
@overload
def convert(obj: OneTensor, to: Literal["torch"], **options: Unpack[_Options]) -> torch.Tensor: ...
@overload
def convert(obj: OneTensor, to: Literal["jax"], **options: Unpack[_Options]) -> jax.Array: ...
@overload
def convert(obj: OneTensor, to: Literal["cupy"], **options: Unpack[_Options]) -> cupy.ndarray: ...
@overload
def convert(
    obj: OneTensor, to: Literal["tensorflow"], **options: Unpack[_Options]
) -> tensorflow.Tensor: ...
@overload
def convert(
    obj: OneTensor, to: Literal["pyarrow"], **options: Unpack[_Options]
) -> pyarrow.Tensor: ...
@overload
def convert(
    obj: OneTensor, to: Literal["pyarrow.Array"], **options: Unpack[_Options]
) -> pyarrow.Array: ...
@overload
def convert(
    obj: OneTensor, to: Literal["onnxruntime"], **options: Unpack[_Options]
) -> onnxruntime.OrtValue: ...
@overload
def convert(obj: OneTensor, *, like: NDArray[Any], **options: Unpack[_Options]) -> NDArray[Any]: ...
@overload
def convert(obj: OneTensor, *, like: Tensor, **options: Unpack[_Options]) -> Tensor: ...
@overload
def convert(obj: OneTensor, *, like: TorchLike, **options: Unpack[_Options]) -> torch.Tensor: ...
@overload
def convert(obj: OneTensor, *, like: JaxLike, **options: Unpack[_Options]) -> jax.Array: ...
@overload
def convert(
    obj: object,
    to: str | None = None,
    *,
    like: object = None,
    dtype: object = None,
    device: object = None,
    order: Literal["C"] | None = None,
    copy: bool | None = None,
    stream: object = None,
    non_blocking: bool = False,
    allocator: Allocator | str | None = None,
    saturate: bool = False,
    ignore_readonly: bool = False,
) -> Any: ...
@overload
def explain(
    obj: Tree, to: str | None = None, *, like: object = None, **options: Unpack[_Options]
) -> Any: ...
@overload
def explain(
    obj: OneTensor, to: str | None = None, *, like: object = None, **options: Unpack[_Options]
) -> Route: ...
@overload
def explain(
    obj: object,
    to: str | None = None,
    *,
    like: object = None,
    dtype: object = None,
    device: object = None,
    order: Literal["C"] | None = None,
    copy: bool | None = None,
    stream: object = None,
    non_blocking: bool = False,
    allocator: Allocator | str | None = None,
    saturate: bool = False,
    ignore_readonly: bool = False,
) -> Any: ...
def asarray(
    obj: object,
    *,
    dtype: object = None,
    device: object = None,
    copy: bool | None = None,
    stream: object = None,
) -> Tensor: ...
def refuse_any_tracked(obj: object, receiver: str) -> None: ...
def values_of(obj: object, device: object = None) -> Tensor: ...
def source_view(obj: object, stream: object = None) -> Tensor: ...
def source_or_shards(obj: object, stream: object = None) -> Tensor | Sharded: ...
def from_dlpack(obj: object, /, *, device: object = None, copy: bool | None = None) -> Tensor: ...
