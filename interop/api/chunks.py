"""Joins items that are stored in chunks along their first axis, as Arrow's columns can be.

Each item is copied straight from its chunks. For that, the work is split at every row where a chunk
ends, so that within one split, every item is a view of one chunk.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

from interop.core.native import Tensor

_SHORTEST_SPLIT = 1024  # In rows, on average.


class Split(NamedTuple):
    parts: list[Tensor]
    whole: Tensor  # The part of the result that they fill.


def split_at_chunks(
    parts: Sequence[Tensor],
    chunks: Mapping[int, list[Tensor]],
    whole: Tensor,
    *,
    axis: int,
    new_axis: bool,
    is_shaped: bool,
) -> list[Split] | None:
    """`chunks` has those of some parts, by index. None if each should first become one piece."""
    if whole.dtype.bits < 8:  # Two splits could share a byte.
        return None
    pieces = [chunks.get(i, [part]) for i, part in enumerate(parts)]
    if axis == 0 and not new_axis:
        return [Split(list(chain.from_iterable(pieces)), whole)]
    if is_shaped:  # The padding moves the rows, or follows them.
        return None
    ends = {end for views in chunks.values() for end in accumulate(map(len, views))}
    if len(ends) * _SHORTEST_SPLIT > max(ends):
        return None
    return list(_side_by_side(pieces, whole, rows_axis=1 if axis == 0 else 0))


def _side_by_side(pieces: list[list[Tensor]], whole: Tensor, rows_axis: int) -> Iterator[Split]:
    starts = [[0, *accumulate(map(len, each))] for each in pieces]
    for begin, end in pairwise(sorted(set(chain.from_iterable(starts)))):
        parts = []
        for each, start in zip(pieces, starts, strict=True):
            k = min(bisect_right(start, begin), len(each)) - 1
            parts.append(each[k][begin - start[k] : end - start[k]])
        yield Split(parts, whole[:, begin:end] if rows_axis else whole[begin:end])
