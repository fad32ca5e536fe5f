"""For a feature that makes its own views of stored bytes, and copies from them."""

from collections.abc import Iterable

from interop.backends.cpu.native import num_threads
from interop.copying.native import Writer, as_true_bools, check_cast
from interop.core.native import Tensor
from interop.routing.mapped_files import Reader, file_under, note_map
from interop.routing.native import is_plain, mark_immutable, mark_lazy, mark_readonly

__all__ = [
    "Reader",
    "check_cast",
    "copy_stored",
    "file_under",
    "is_plain",
    "mark_immutable",
    "mark_lazy",
    "mark_readonly",
    "note_map",
    "num_threads",
]


def copy_stored(pairs: Iterable[tuple[Tensor, Tensor]], stream: object, saturate: bool) -> None:
    """Copies into destinations that have been checked and that overlap nothing.

    On a stream, it returns once the copies are queued. A file may hold any byte for a true, so
    each becomes a 1.
    """
    writer = Writer(stream, stream is not None, saturate, may_overlap=False)
    for destination, source in pairs:
        is_bools = source.dtype.kind == "bool" == destination.dtype.kind
        writer.add(destination, as_true_bools(source) if is_bools else source)
    writer.run()
