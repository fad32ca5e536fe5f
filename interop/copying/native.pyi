from collections.abc import Callable, Iterable
from typing import final

from typing_extensions import disjoint_base

from interop.core.native import Buffer, Device, DType, Tensor

# checks.pxi

def check_cast(source: DType, destination: DType) -> int: ...
def check_repack(src: Tensor, dtype: DType, packed: bool) -> int: ...
def as_true_bools(bools: Tensor) -> Tensor: ...

# overlap.pxi

def find_overlaps(written: list[Tensor], read: list[Tensor]) -> list[bool]: ...

# writer.pxi

@disjoint_base
class WriteObserver:
    def check_write(self, buffer: Buffer) -> None: ...
    def begin_write(self, buffer: Buffer) -> None: ...
    def note_write(self, buffer: Buffer) -> None: ...

@final
class Writer:
    stream_for: Callable[[Device, Device], object] | None
    def __new__(
        cls,
        stream: object = None,
        non_blocking: bool = False,
        saturate: bool = False,
        may_overlap: bool = True,
    ) -> Writer: ...
    @property
    def position(self) -> int: ...
    def add(self, dst: Tensor, src: Tensor) -> None: ...
    def run(self) -> None: ...

@final
class writing_to:
    def __new__(cls, buffers: Iterable[Buffer]) -> writing_to: ...
    def __enter__(self) -> None: ...
    def __exit__(self, error_type: object, error: object, traceback: object) -> None: ...

# Only compiled code uses these.

@final
class Assembly: ...

@final
class Pairs:
    @property
    def written(self) -> list[Buffer]: ...
    @property
    def read(self) -> list[Buffer]: ...

@final
class Scaling: ...
