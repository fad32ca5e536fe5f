from collections.abc import Callable, Iterable
from typing import TypeVar

from interop.core.buffer import Buffer

_Piece = TypeVar("_Piece")

def run_ring(
    pieces: Iterable[_Piece],
    stream: object,
    fill: Callable[[_Piece, Buffer], object] | None,
    queue: Callable[[_Piece, Buffer], object],
    drain: Callable[[_Piece, Buffer], object] | None,
) -> None: ...
