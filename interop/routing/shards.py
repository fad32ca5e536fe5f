"""What an adapter says of a sharded tensor: which region of it lies on which local device."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from interop.core.native import Tensor
from interop.errors import UnsupportedSourceError

Shape = tuple[int, ...]
Region = tuple[range, ...]  # The indices along each axis, in steps of 1.


class Placement(ABC):
    """How a framework spreads a tensor over devices."""

    needs_row_major = False

    @abstractmethod
    def local_regions(self, shape: Shape) -> list[tuple[Region, Any]]:
        """The region that each device of this process holds, and that device."""

    @abstractmethod
    def assemble(self, shape: Shape, parts: list[Any]) -> Any:
        """The sharded tensor over one of the framework's tensors for each local region."""


class Sharded(NamedTuple):
    shape: Shape
    placement: Placement
    parts: list[Any]  # One for each of the placement's local regions.
    remedy: str  # How to get the values that other processes hold.
    begin_write: Callable[[], None] = lambda: None


def not_one_tensor() -> UnsupportedSourceError:
    """What an adapter's `read` raises for a sharded tensor."""
    return UnsupportedSourceError(
        "this tensor is sharded, and this call needs one that is on a single device; pass a shard"
    )


class Piece(NamedTuple):
    region: Region
    view: Tensor
    obj: Any = None  # The framework's own tensor of exactly this region, if there is one.

    def cut(self, region: Region) -> Tensor:
        """The view of a region that lies within this one."""
        return cut(self.view, self.region, region)


def whole(shape: Sequence[int]) -> Region:
    return tuple(map(range, shape))


def shape_of(region: Region) -> Shape:
    return tuple(map(len, region))


def cut(tensor: Tensor, held: Region, region: Region) -> Tensor:
    if region == held:
        return tensor
    starts = [
        inner.start - outer.start if inner else 0 for inner, outer in zip(region, held, strict=True)
    ]
    return tensor[tuple(slice(at, at + len(axis)) for at, axis in zip(starts, region, strict=True))]


def overlap(first: Region, second: Region) -> Region:
    pairs = zip(first, second, strict=True)
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)


def covering(region: Region, pieces: list[Piece], remedy: str) -> list[tuple[Region, Piece]]:
    """Disjoint parts of a region, each with a piece that holds it. Earlier replicas come first."""
    found: dict[Region, Piece] = {}
    for piece in pieces:
        if all(part := overlap(region, piece.region)):
            found.setdefault(part, piece)
    if sum(math.prod(shape_of(part)) for part in found) < math.prod(shape_of(region)):
        raise UnsupportedSourceError(
            f"this tensor is sharded, and other processes hold values that are needed; {remedy}"
        )
    return list(found.items())
