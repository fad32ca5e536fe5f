"""Tensors that are stored in several pieces, each of which holds a slice of the whole."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from interop.checkpoint.files import HeaderRange, Source
from interop.checkpoint.stored import Axes, Stored, row_major
from interop.errors import FormatError, LimitError

Box = tuple[range, ...]
Index = tuple[slice, ...]

_MOST_SPLIT_AXES = 8


class Tile:
    """A piece's own header is read only if its values are needed."""

    box: Box

    def headers(self) -> Sequence[HeaderRange]:
        """What `stored` is likely to read."""
        raise NotImplementedError

    def stored(self) -> Stored:
        raise NotImplementedError


class Tiled(Source):
    """Stands for the row-major bytes of the whole tensor. The reader takes the tiles instead."""

    def __init__(self, shape: Axes, tiles: Sequence[Tile], is_remote: bool) -> None:
        self.is_remote = is_remote
        self._shape, self._tiles = shape, [tile for tile in tiles if all(tile.box)]
        if 0 not in shape or self._tiles:
            _check_exact_cover(shape, [tile.box for tile in self._tiles])

    def overlaps(self, part: Stored) -> Iterator[tuple[Tile, Box, Index]]:
        """Each tile under a `cut` of the whole, and their overlap in the tile and in `part`."""
        if 0 in part.shape:
            return
        assert part.strides == row_major(self._shape), "only a slice can be read from tiles"
        skipped, wanted = part.offset // part.dtype.itemsize, []
        for stride, size in zip(part.strides, part.shape, strict=True):
            start, skipped = divmod(skipped, stride)
            wanted.append(range(start, start + size))
        for tile in self._tiles:
            in_tile, in_part = [], []
            for held, asked in zip(tile.box, wanted, strict=True):
                start, stop = max(held.start, asked.start), min(held.stop, asked.stop)
                if start >= stop:
                    break
                in_tile.append(range(start - held.start, stop - held.start))
                in_part.append(slice(start - asked.start, stop - asked.start))
            else:
                yield tile, tuple(in_tile), tuple(in_part)


def _check_exact_cover(shape: Axes, boxes: list[Box]) -> None:
    """With a sign for each corner, the corners inside cancel only if each value is held once."""
    split = [axis for axis, size in enumerate(shape) if any(b[axis] != range(size) for b in boxes)]
    if len(split) > _MOST_SPLIT_AXES:
        raise LimitError(f"it is split along {len(split)} axes; the limit is {_MOST_SPLIT_AXES}")
    signs = list(map(math.prod, itertools.product((1, -1), repeat=len(split))))
    corners: Counter[Axes] = Counter()
    for box, weight in [(tuple(map(range, shape)), -1), *((box, 1) for box in boxes)]:
        ends = itertools.product(*[(box[axis].start, box[axis].stop) for axis in split])
        for corner, sign in zip(ends, signs, strict=True):
            corners[corner] += weight * sign
    if any(corners.values()):
        raise FormatError(f"its pieces overlap, or leave out a part of its shape {shape}")
