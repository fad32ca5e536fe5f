from typing import final

from interop.core.buffer import Buffer
from interop.core.tensor import Tensor

@final
class Pairs:
    @property
    def written(self) -> list[Buffer]: ...
    @property
    def read(self) -> list[Buffer]: ...

def write_new(
    dsts: list[Tensor], srcs: list[Tensor], stream: object, non_blocking: bool, saturate: bool
) -> None: ...
