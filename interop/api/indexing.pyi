from typing import final

from interop.core.tensor import Tensor
from interop.routing.framework import Framework
from interop.routing.meta import TensorMeta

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
