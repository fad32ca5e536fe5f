from typing import Any

def copy(
    dst: object,
    src: object,
    *,
    dst_index: object = None,
    src_index: object = None,
    axis: int = 0,
    strict: bool = True,
    stream: object = None,
    non_blocking: bool = False,
    saturate: bool = False,
) -> Any: ...
