from typing import final

from interop.core.tensor import Tensor

@final
class Exports:
    def lend(self, tensor: Tensor) -> Tensor: ...
    def recognise(self, tensor: Tensor) -> Tensor: ...
