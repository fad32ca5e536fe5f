from collections.abc import Callable
from typing import Any, final

from interop.core.route import Route
from interop.core.tensor import Tensor
from interop.routing.framework import Framework
from interop.routing.meta import TensorMeta
from interop.routing.request import Request

@final
class Pending:
    source: Tensor | None
    @property
    def result(self) -> Tensor: ...
    @property
    def stream(self) -> object: ...
    @property
    def regions(self) -> dict[None, Pending]: ...
    def deliver(self, request: Request) -> Any: ...

def convert_one(request: Request, source: Framework | None, obj: object, tensor: Tensor) -> Any: ...
def explain_one(
    request: Request, source: Framework | None, obj: object, tensor: Tensor
) -> Route: ...
def convert_or_defer(
    request: Request, source: Framework | None, obj: object, tensor: Tensor
) -> Any: ...
def keep(request: Request, source: Framework, obj: object) -> Any: ...
def reserve_result(
    request: Request,
    meta: TensorMeta,
    model: object = None,
    allocate: Callable[[str, TensorMeta], tuple[object, Tensor] | None] | None = None,
    as_source: bool = False,
) -> Pending: ...
def check_reservable(request: Request, meta: TensorMeta) -> None: ...
def prepare_source(request: Request, tensor: Tensor) -> Tensor: ...
