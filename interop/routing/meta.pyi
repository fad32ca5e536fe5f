from collections.abc import Sequence
from typing import final

from interop.core.device import Device
from interop.core.dtype import DType
from interop.core.tensor import Tensor

@final
class TensorMeta:
    def __init__(
        self,
        shape: Sequence[int],
        dtype: DType,
        device: Device | None = None,
        is_packed: bool = False,
    ) -> None: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def device(self) -> Device: ...
    @property
    def is_packed(self) -> bool: ...
    @property
    def nbytes(self) -> int: ...
    def zeros(self) -> Tensor: ...
