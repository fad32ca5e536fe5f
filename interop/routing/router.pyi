from collections.abc import Callable
from typing import Any, final

from interop.core.route import Route
from interop.core.tensor import Tensor
from interop.routing.framework import Framework
from interop.routing.request import Request

@final
class Deferred:
    source: Tensor | None
    @property
    def result(self) -> Tensor: ...
    @property
    def stream(self) -> object: ...

def convert_one(request: Request, source: Framework | None, obj: object, tensor: Tensor) -> Any: ...
def explain_one(
    request: Request, source: Framework | None, obj: object, tensor: Tensor
) -> Route: ...
def convert_or_defer(
    request: Request, source: Framework | None, obj: object, tensor: Tensor
) -> Any: ...
def keep(request: Request, source: Framework, obj: object) -> Any: ...
def reserve(
    request: Request,
    obj: object,
    like: Tensor,
    allocate: Callable[[str, Tensor], tuple[object, Tensor] | None] | None = None,
    as_source: bool = False,
) -> tuple[Any, Deferred]: ...
def deliver(request: Request, deferred: Deferred, own: object = None) -> Any: ...
def prepare_source(request: Request, tensor: Tensor) -> Tensor: ...
