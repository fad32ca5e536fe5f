"""Destinations of one copy that share memory, and whether their sources agree on its values."""

from collections.abc import Callable, Hashable, Iterator
from itertools import combinations, compress
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from interop.api.native import empty
from interop.copying.native import find_overlaps
from interop.core.native import Tensor
from interop.errors import LayoutError
from interop.routing.native import is_plain

Write = Callable[[list[tuple[Tensor, Tensor]]], None]
_COMPARED_BYTES = 8 << 20  # At a time, so that a tied embedding is never in memory twice.
# Beyond these many views, or steps for one pair, trying the writes is the quicker test of overlap.
_MOST_PAIRED, _MOST_WORK = 100, 10_000


class Fill(NamedTuple):
    name: str
    dst: Tensor
    src: Tensor


def memory_of(tensor: Tensor) -> Hashable:
    """Equal for tied tensors, even if one is the other's transpose, or a reshape of it."""
    if not tensor.size or tensor.dtype.is_object:
        return id(tensor)
    runs: list[tuple[int, int]] = []
    for stride, size in sorted(zip(tensor.strides, tensor.shape, strict=True)):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = runs[-1][0], runs[-1][1] * size
        elif size > 1:
            runs.append((stride, size))
    return tensor.device, tensor.data_ptr, tensor.dtype, tuple(runs)


def span_of(tensor: Tensor) -> tuple[int, int]:
    """The addresses that its elements lie between. A process's devices share one address space."""
    if tensor.is_packed or not is_plain(tensor):
        return tensor.buffer.ptr, tensor.buffer.ptr + tensor.buffer.nbytes
    start = end = tensor.data_ptr
    for size, stride in zip(tensor.shape, tensor.strides, strict=True):
        reach = (size - 1) * stride * tensor.dtype.itemsize
        start, end = start + min(reach, 0), end + max(reach, 0)
    return start, end + tensor.dtype.itemsize


def find_conflicts(fills: list[Fill], write: Write) -> list[str]:
    """The names whose sources would put different bits in one place. `write` does the casts."""
    conflicts = []
    distinct: dict[Hashable, list[Fill]] = {}
    for fill in fills:
        if fill.dst.size:
            distinct.setdefault(memory_of(fill.dst), []).append(fill)
    remaining = []
    for tied in distinct.values():
        remaining.append(tied[0])
        for fill in tied[1:]:
            first, other = _in_memory_order(tied[0]), _in_memory_order(fill)
            if first.dst.shape != other.dst.shape:
                remaining.append(fill)
            elif not _agree(first, other, write):
                conflicts.append(f"{first.name} and {other.name}")
    _refuse_uncomparable(remaining)
    for group in _overlapping(remaining):
        conflicts += _conflicts_within(group, write)
    return conflicts


def _in_memory_order(fill: Fill) -> Fill:
    order = sorted(range(fill.dst.ndim), key=lambda axis: -fill.dst.strides[axis])
    if order == sorted(order):
        return fill
    return Fill(fill.name, fill.dst.permute(order), fill.src.permute(order))


def _agree(first: Fill, other: Fill, write: Write) -> bool:
    if _is_one_view(first.src, other.src):
        return True
    if first.dst.ndim == 0:
        return _values(first.src, first.dst, write) == _values(other.src, first.dst, write)
    rows = max(1, _COMPARED_BYTES * len(first.dst) // max(first.dst.nbytes, 1))
    return all(
        _values(first.src[at : at + rows], first.dst, write)
        == _values(other.src[at : at + rows], first.dst, write)
        for at in range(0, len(first.dst), rows)
    )


def _is_one_view(a: Tensor, b: Tensor) -> bool:
    if not (is_plain(a) and is_plain(b)) or a.dtype.is_object or b.dtype.is_object:
        return a is b
    return (memory_of(a), a.strides) == (memory_of(b), b.strides)


def _values(src: Tensor, like: Tensor, write: Write) -> object:
    """What a destination of this type would hold, as bits, so that a NaN equals itself."""
    cast = empty(src.shape, like.dtype, allocator="aligned")
    write([(cast, src)])
    return cast.tolist() if like.dtype.is_object else cast.tobytes()


def _can_be_tried(dst: Tensor) -> bool:
    """Whether scratch memory can be viewed as this destination is."""
    return is_plain(dst) and not (dst.is_packed or dst.dtype.is_object)


def _refuse_uncomparable(fills: list[Fill]) -> None:
    with_bytes = [fill for fill in fills if not fill.dst.dtype.is_object]
    if all(_can_be_tried(fill.dst) for fill in with_bytes):
        return
    overlaps = find_overlaps([fill.dst for fill in with_bytes], [])
    for fill in compress(with_bytes, overlaps):
        if not _can_be_tried(fill.dst):
            raise LayoutError(
                f"the destination {fill.name!r} shares part of its memory with another, and is "
                "packed or not plainly stored, so their sources cannot be compared; leave one out"
            )


def _overlapping(fills: list[Fill]) -> Iterator[list[Fill]]:
    """Groups whose spans meet, such as a fused weight and its slices."""
    viewable = [fill for fill in fills if _can_be_tried(fill.dst)]
    groups: list[list[Fill]] = []
    reached = 0
    for (start, end), place in sorted((span_of(f.dst), i) for i, f in enumerate(viewable)):
        if start >= reached:
            groups.append([])
        groups[-1].append(viewable[place])
        reached = max(reached, end)
    return (group for group in groups if len(group) > 1 and _may_meet(group))


def _may_meet(group: list[Fill]) -> bool:
    """False for the pieces of one sharded tensor, and for interleaved views such as columns."""
    if len({fill.name for fill in group}) == 1:
        return False
    if len(group) > _MOST_PAIRED:
        return True
    outlines = [_outline(fill.dst) for fill in group]
    return any(
        np.may_share_memory(a, b, max_work=_MOST_WORK)  # type: ignore[arg-type]
        for a, b in combinations(outlines, 2)
    )


def _outline(tensor: Tensor) -> NDArray[np.void]:
    """An array at the same addresses, which may be a GPU's, so it must never be read."""
    size = tensor.dtype.itemsize
    interface = {
        "version": 3,
        "data": (tensor.data_ptr, True),
        "typestr": f"|V{size}",
        "shape": tensor.shape,
        "strides": tuple(stride * size for stride in tensor.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _conflicts_within(group: list[Fill], write: Write) -> list[str]:
    """Tries the writes on scratch memory, and sees whether each keeps its values."""
    spans = [span_of(fill.dst) for fill in group]
    base = spans[0][0] - spans[0][0] % 16
    scratch = empty(max(end for _, end in spans) - base, "uint8", allocator="aligned").buffer
    views = [
        Tensor.from_buffer(
            scratch, dst.dtype, dst.shape, strides=dst.strides, offset=dst.data_ptr - base
        )
        for _, dst, _ in group
    ]
    for view, fill in zip(views, group, strict=True):
        write([(view, fill.src)])
    conflicts = []
    for place, (view, fill) in enumerate(zip(views, group, strict=True)):
        if not _agree(fill, fill._replace(src=view), write):
            later = zip(group[place + 1 :], spans[place + 1 :], strict=True)
            names = [other.name for other, (start, _) in later if start < spans[place][1]]
            conflicts.append(f"{fill.name} and {' or '.join(names[:3])}")
    return conflicts
