from collections.abc import Callable, Iterable, Sequence
from types import TracebackType
from typing import Any, Literal, SupportsIndex, TypeAlias, TypedDict, Unpack, final, overload

import cupy
import jax
import onnxruntime
import pyarrow
import tensorflow
import torch
from numpy.typing import NDArray

from interop.api.annotations import JaxLike, OneTensor, ResultOptions, TorchLike, Tree
from interop.api.padding import Shaping
from interop.core.native import Allocator, Device, DType, Tensor
from interop.core.route import Route
from interop.routing.native import Framework, Request, TensorMeta
from interop.routing.shards import Sharded

# leaf_kinds.pxi

def is_plain_list(node: object) -> bool: ...
def holds_numbers(column: list[object]) -> bool: ...

# functions.pxi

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

# indexing.pxi

@final
class Positions:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def flat(self) -> Tensor: ...
    def check_range(self, axis: int, extent: int) -> None: ...

@final
class IndexedWrite:
    stream: object
    def __init__(
        self,
        dst_index: object,
        src_index: object,
        axis: object,
        stream: object = None,
        non_blocking: bool = False,
        saturate: bool = False,
        src_name: str = "src_index",
    ) -> None: ...
    @property
    def dst_index(self) -> Positions | None: ...
    @property
    def src_index(self) -> Positions | None: ...
    def read_destination(self, framework: Framework, obj: object) -> Tensor: ...
    def taken_from(self, src: Tensor) -> TensorMeta: ...
    def add(self, dst: Tensor, src: Tensor) -> None: ...
    def run(self) -> None: ...

# borrowing.pxi

@final
class Borrowed:
    def __enter__(self) -> Tensor: ...
    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None: ...

def borrow(
    obj: object,
    *,
    dtype: object = None,
    shape: Sequence[int | None] | None = None,
    order: Literal["C"] | None = None,
    align: int | None = None,
    device: object = None,
    stream: object = None,
    write: bool = False,
    copy: bool | None = None,
) -> Borrowed: ...

# creation.pxi

_Shape: TypeAlias = SupportsIndex | Iterable[SupportsIndex]

class _CreationOptions(TypedDict, total=False):
    allocator: Allocator | str | None
    stream: object
    label: str | None

@overload
def empty(
    shape: _Shape, dtype: object, *, like: Tree, **options: Unpack[_CreationOptions]
) -> Any: ...
@overload
def empty(
    shape: _Shape,
    dtype: object,
    *,
    like: None = None,
    device: object = None,
    **options: Unpack[_CreationOptions],
) -> Tensor: ...
@overload
def empty(
    shape: _Shape, dtype: object, *, like: NDArray[Any], **options: Unpack[_CreationOptions]
) -> NDArray[Any]: ...
@overload
def empty(
    shape: _Shape, dtype: object, *, like: Tensor, **options: Unpack[_CreationOptions]
) -> Tensor: ...
@overload
def empty(
    shape: _Shape, dtype: object, *, like: TorchLike, **options: Unpack[_CreationOptions]
) -> torch.Tensor: ...
@overload
def empty(
    shape: _Shape, dtype: object, *, like: JaxLike, **options: Unpack[_CreationOptions]
) -> jax.Array: ...
@overload
def empty(
    shape: _Shape, dtype: object, *, like: object, **options: Unpack[_CreationOptions]
) -> Any: ...
@overload
def zeros(
    shape: _Shape, dtype: object, *, like: Tree, **options: Unpack[_CreationOptions]
) -> Any: ...
@overload
def zeros(
    shape: _Shape,
    dtype: object,
    *,
    like: None = None,
    device: object = None,
    **options: Unpack[_CreationOptions],
) -> Tensor: ...
@overload
def zeros(
    shape: _Shape, dtype: object, *, like: NDArray[Any], **options: Unpack[_CreationOptions]
) -> NDArray[Any]: ...
@overload
def zeros(
    shape: _Shape, dtype: object, *, like: Tensor, **options: Unpack[_CreationOptions]
) -> Tensor: ...
@overload
def zeros(
    shape: _Shape, dtype: object, *, like: TorchLike, **options: Unpack[_CreationOptions]
) -> torch.Tensor: ...
@overload
def zeros(
    shape: _Shape, dtype: object, *, like: JaxLike, **options: Unpack[_CreationOptions]
) -> jax.Array: ...
@overload
def zeros(
    shape: _Shape, dtype: object, *, like: object, **options: Unpack[_CreationOptions]
) -> Any: ...

# scaling.pxi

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

# batches.pxi

def copy_many(
    dsts: Iterable[object],
    srcs: Iterable[object],
    *,
    dst_index: object = None,
    src_index: object = None,
    axis: int = 0,
    stream: object = None,
    non_blocking: bool = False,
    saturate: bool = False,
) -> None: ...

@final
class Reader: ...

def check_copy(dst: Tensor, src: Tensor) -> None: ...

# copies.pxi

def copy(
    dst: object,
    src: object,
    *,
    dst_index: object = None,
    src_index: object = None,
    axis: int = 0,
    strict: bool = True,
    stream: object = None,
    non_blocking: bool = False,
    saturate: bool = False,
) -> Any: ...

# joining.pxi

@final
class Output:
    @property
    def source_dtype(self) -> DType: ...

@final
class Joiner:
    def __init__(
        self,
        new_axis: bool,
        axis: int,
        request: Request,
        dtype: object,
        choose_device: Callable[[str, Tensor], object] | None,
        in_tree: bool,
        has_target: bool,
        has_out: bool,
    ) -> None: ...
    @property
    def casts(self) -> Request: ...
    def choose_target(self, tensor: object) -> Framework: ...
    def read(self, values: list[object], pad: object, is_shaped: bool, out: object) -> Output: ...
    def read_rows(self, values: list[object], spans: Tensor, out: object) -> Output: ...
    def prepare(
        self,
        output: Output,
        pad: object,
        shaping: Shaping | None,
        allocate: Callable[[str, TensorMeta], tuple[object, Tensor] | None] | None,
        path: object,
    ) -> None: ...
    def stream_for(self, to: Device, origin: Device) -> object: ...
    def finish(self) -> list[object]: ...
