from collections.abc import Callable
from typing import final

from interop.api.padding import Shaping
from interop.core.device import Device
from interop.core.dtype import DType
from interop.core.tensor import Tensor
from interop.routing.framework import Framework
from interop.routing.meta import TensorMeta
from interop.routing.request import Request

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
