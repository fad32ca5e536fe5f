"""Streams bytes to or from a GPU through the ring of pinned chunks.

The CUDA backend is imported at first use, since it needs a driver.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from interop.core.native import Buffer, Tensor

_Piece = TypeVar("_Piece")
_OnChunk = Callable[[_Piece, Buffer], object]


def chunk_bytes() -> int:
    from interop.backends.cuda import ring

    return ring.CHUNK_BYTES


def most_threads() -> int:
    """How many threads can fill a chunk each, while the other chunks are crossing PCIe."""
    from interop.backends.cuda import ring

    return ring.CHUNKS - 2


def work_stream(tensor: Tensor, named: object) -> Any:
    """The stream for copies with this tensor. Each thread has its own current streams."""
    from interop.backends.cuda import native

    return native.work_stream(tensor, named)


def upload(
    piece: _Piece, stream: Any, fill: _OnChunk[_Piece], queue: _OnChunk[_Piece], is_new_thread: bool
) -> None:
    """`fill` writes a chunk, and `queue` queues the copies from it. It does not wait for them."""
    from interop.backends.cuda.native import run_ring, use_device

    if is_new_thread:
        use_device(stream.ordinal)  # Or it would start CUDA on the first GPU.
    run_ring([piece], stream, fill, queue, None)


def download(
    pieces: Iterable[_Piece], stream: Any, queue: _OnChunk[_Piece], drain: _OnChunk[_Piece]
) -> None:
    """For each piece, `queue` queues the copies into a chunk, and `drain` reads it afterwards."""
    from interop.backends.cuda.native import run_ring

    run_ring(pieces, stream, None, queue, drain)
