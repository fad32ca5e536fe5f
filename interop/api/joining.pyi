from collections.abc import Callable, Iterable
from typing import final

from interop.core.device import Device
from interop.core.dtype import DType
from interop.core.tensor import Tensor
from interop.routing.framework import Framework
from interop.routing.request import Request

def listed_items(items: Iterable[object]) -> list[object]: ...
def is_plain_list(node: object) -> bool: ...
def holds_numbers(column: list[object]) -> bool: ...

@final
class Join:
    @property
    def source_dtype(self) -> DType: ...

@final
class Joiner:
    def __init__(
        self,
        new_axis: bool,
        axis: int,
        to: str | None,
        dtype: object,
        device: object,
        allocator: object,
        in_tree: bool,
        has_out: bool,
    ) -> None: ...
    @property
    def request(self) -> Request: ...
    def choose_target(self, tensor: object) -> Framework: ...
    def read(self, values: list[object], pad: object, out: object) -> Join: ...
    def prepare(
        self,
        join: Join,
        allocate: Callable[[str, Tensor], tuple[object, Tensor] | None] | None,
        path: object,
    ) -> None: ...
    def stream_for(self, to: Device, origin: Device) -> object: ...
    def finish(self) -> list[object]: ...
