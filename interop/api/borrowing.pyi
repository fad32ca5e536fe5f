from collections.abc import Sequence
from types import TracebackType
from typing import Literal, final

from interop.core.tensor import Tensor

@final
class Borrowed:
    def __enter__(self) -> Tensor: ...
    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None: ...

def borrow(
    obj: object,
    *,
    dtype: object = None,
    shape: Sequence[int | None] | None = None,
    order: Literal["C"] | None = None,
    align: int | None = None,
    device: object = None,
    stream: object = None,
    write: bool = False,
    copy: bool | None = None,
) -> Borrowed: ...
