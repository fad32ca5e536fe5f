from typing import final

from interop.core.device import Device
from interop.core.tensor import Tensor
from interop.routing.framework import Framework

@final
class Request:
    stream: object
    @property
    def target(self) -> Framework: ...
    @property
    def device(self) -> Device | None: ...
    @property
    def non_blocking(self) -> bool: ...
    @property
    def saturate(self) -> bool: ...
    def load(self, source: Framework, obj: object) -> Tensor: ...

def request_ahead(
    to: str, dtype: object, device: object, allocator: object, saturate: bool
) -> Request: ...
