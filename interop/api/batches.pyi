from collections.abc import Iterable
from typing import final

from interop.core.tensor import Tensor

def copy_many(
    dsts: Iterable[object],
    srcs: Iterable[object],
    *,
    dst_index: object = None,
    src_index: object = None,
    axis: int = 0,
    stream: object = None,
    non_blocking: bool = False,
    saturate: bool = False,
) -> None: ...

@final
class Reader: ...

def check_copy(dst: Tensor, src: Tensor) -> None: ...
