"""Files that lie under read-only tensors. Anyone may rewrite one, so it is not immutable."""

import weakref
from collections.abc import Sequence
from typing import Protocol

from interop.core.native import Tensor


class Reader(Protocol):
    """Copies from views of maps by reading their files, which is quicker than faulting pages in."""

    def takes(self, destination: Tensor, source: Tensor) -> bool: ...
    def write(self, pairs: Sequence[tuple[Tensor, Tensor]], saturate: bool) -> None: ...


class MappedFile(Protocol):
    nbytes: int
    reader: Reader

    def check_readable(self, view: Tensor) -> None: ...


# By the address of the map. A plain dict, so that compiled code sees at once that it is empty.
maps: dict[int, weakref.ref[MappedFile]] = {}


def note_map(address: int, owner: MappedFile) -> None:
    """`owner` must live for just as long as the map does."""

    known = maps  # The owner may go late in Python's exit, after this module's globals.

    def forget(reference: weakref.ref[MappedFile]) -> None:
        if known.get(address) is reference:  # Another file may have the address by now.
            del known[address]

    maps[address] = weakref.ref(owner, forget)


def file_under(tensor: Tensor) -> MappedFile | None:
    buffer = tensor.buffer
    owner = reference() if (reference := maps.get(buffer.ptr)) else None
    is_whole = owner is not None and owner.nbytes == buffer.nbytes
    return owner if is_whole and tensor.device == "cpu" else None
