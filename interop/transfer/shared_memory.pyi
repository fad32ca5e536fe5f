from typing import Any, final

from interop.core.allocator import Allocator
from interop.core.tensor import Tensor
from interop.routing.framework import Framework
from interop.routing.request import Request

@final
class Lease: ...

@final
class Shared(Allocator): ...

ALLOCATOR: Shared

def receive(handle: dict[str, int], inode: int) -> Lease: ...
def reduce_tensor(tensor: Tensor) -> tuple[Any, ...]: ...
def view_lease(
    lease: Lease,
    offset: int,
    dtype: str,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    flags: int,
) -> Tensor: ...
def new_share_request() -> Request: ...
def share_tensor(request: Request, source: Framework, obj: object, tensor: Tensor) -> Tensor: ...
def undelivered() -> list[tuple[int, int]]: ...
