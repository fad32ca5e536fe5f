from collections.abc import Callable
from typing import Any, Literal

from interop.core.allocator import Allocator
from interop.core.tensor import Tensor
from interop.routing.shards import Sharded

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
def source_view(obj: object, stream: object = None) -> Tensor: ...
def source_or_shards(obj: object, stream: object = None) -> Tensor | Sharded: ...
def from_dlpack(obj: object, /, *, device: object = None, copy: bool | None = None) -> Tensor: ...
def declare_tree_copy(function: Callable[..., object]) -> None: ...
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
