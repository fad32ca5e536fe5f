from collections.abc import Iterable
from typing import final

def copy_many(
    dsts: Iterable[object],
    srcs: Iterable[object],
    *,
    stream: object = None,
    non_blocking: bool = False,
    saturate: bool = False,
) -> None: ...

@final
class Reader: ...
