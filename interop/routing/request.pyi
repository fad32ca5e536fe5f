from typing import final

from interop.core.device import Device
from interop.core.dtype import DType
from interop.core.tensor import Tensor
from interop.routing.framework import Framework

@final
class Request:
    stream: object
    in_tree: bool
    @property
    def dtype(self) -> DType | None: ...
    @property
    def target(self) -> Framework: ...
    @property
    def device(self) -> Device | None: ...
    @property
    def non_blocking(self) -> bool: ...
    @property
    def saturate(self) -> bool: ...
    def load(self, source: Framework, obj: object) -> Tensor: ...
    def keeps_tied(self, tensor: Tensor) -> bool: ...

def request_ahead(
    to: str, dtype: object, device: object, allocator: object, saturate: bool
) -> Request: ...
