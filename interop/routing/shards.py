"""What an adapter says of a sharded tensor: which box of the whole lies on which local device."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from interop.core.tensor import Tensor
from interop.errors import UnsupportedSourceError

Shape = tuple[int, ...]
Box = tuple[range, ...]  # The indices along each axis, in steps of 1.


class Placement(ABC):
    """How a framework spreads a tensor over devices."""

    needs_row_major = False

    @abstractmethod
    def local_boxes(self, shape: Shape) -> list[tuple[Box, Any]]:
        """The box that each device of this process holds, and that device."""

    @abstractmethod
    def assemble(self, shape: Shape, parts: list[Any]) -> Any:
        """The sharded tensor over one of the framework's tensors for each local box."""


class Sharded(NamedTuple):
    shape: Shape
    placement: Placement
    parts: list[Any]  # One for each of the placement's local boxes.
    remedy: str  # How to get the values that other processes hold.
    begin_write: Callable[[], None] = lambda: None


def not_one_tensor() -> UnsupportedSourceError:
    """What an adapter's `read` raises for a sharded tensor."""
    return UnsupportedSourceError(
        "this tensor is sharded, and a single one is needed here; pass a shard"
    )


class Piece(NamedTuple):
    box: Box
    view: Tensor
    obj: Any = None  # The framework's own tensor of exactly this box, if there is one.

    def cut(self, box: Box) -> Tensor:
        """The view of a box that lies within this one."""
        return cut(self.view, self.box, box)


def whole(shape: Sequence[int]) -> Box:
    return tuple(map(range, shape))


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def cut(tensor: Tensor, held: Box, box: Box) -> Tensor:
    if box == held:
        return tensor
    starts = [
        inner.start - outer.start if inner else 0 for inner, outer in zip(box, held, strict=True)
    ]
    return tensor[tuple(slice(at, at + len(axis)) for at, axis in zip(starts, box, strict=True))]


def overlap(first: Box, second: Box) -> Box:
    pairs = zip(first, second, strict=True)
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)


def covering(box: Box, pieces: list[Piece], remedy: str) -> list[tuple[Box, Piece]]:
    """Disjoint parts of a box, each with a piece that holds it. Earlier replicas come first."""
    found: dict[Box, Piece] = {}
    for piece in pieces:
        if all(part := overlap(box, piece.box)):
            found.setdefault(part, piece)
    if sum(math.prod(shape_of(part)) for part in found) < math.prod(shape_of(box)):
        raise UnsupportedSourceError(
            f"this tensor is sharded, and other processes hold values that are needed; {remedy}"
        )
    return list(found.items())
