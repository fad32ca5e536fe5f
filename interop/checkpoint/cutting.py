"""Cuts tensors, and their places in a file, into spans that one read or write can move."""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from interop.api import asarray
from interop.api.types import Buffer, Tensor
from interop.api.views import is_plain
from interop.checkpoint.stored import PLAIN, Stored

Pair = tuple[Stored, Tensor]  # Of one shape.

DIRECT_BYTES = 8 << 20  # A multiple of a huge page, so that two threads never fault the same one.
SMALLEST_DIRECT = 64 << 10  # Below this, one system call for many tensors saves more than a copy.
_LARGEST_GAP_BETWEEN = 4096


@dataclass(slots=True)
class Span:
    """Bytes of a file, and the pieces of tensors that lie in them."""

    start: int
    end: int
    pieces: list[Pair]
    is_direct: bool = False  # Whether its one piece has the same bytes in host memory.

    @property
    def payload(self) -> int:
        return sum([stored.nbytes for stored, _ in self.pieces])

    def memory(self, *, readonly: bool) -> memoryview:
        """The memory of a direct span's tensor."""
        tensor = self.pieces[0][1]
        tensor.synchronize()
        nbytes = self.end - self.start
        return memoryview(Buffer.wrap(tensor.data_ptr, nbytes, owner=tensor, readonly=readonly))


def is_on_host(tensor: Tensor) -> bool:
    return tensor.buffer.device.type != "cuda"


def spans(pairs: Iterable[Pair], limit: int, largest_gap: int) -> Iterator[Span]:
    """Spans of up to `limit` bytes, unless they are direct. The pairs come in the file's order.

    A span may cover gaps of up to `largest_gap` bytes, which must be 0 if it is to be written.
    """
    between, last = min(largest_gap, _LARGEST_GAP_BETWEEN), None
    for group in _interleaved(pairs):
        if is_direct := len(group) == 1 and _is_direct(*group[0]):
            pieces: Iterable[Pair] = _cut(*_flattened(*group[0]), DIRECT_BYTES, 0)
        else:
            cuts = [_cut(*whole, limit, largest_gap) for whole in group]
            pieces = heapq.merge(*cuts, key=lambda piece: piece[0].offset) if cuts[1:] else cuts[0]
        for piece in pieces:
            start, end = piece[0].offset, piece[0].offset + piece[0].span
            is_next = last is not None and last.start <= start <= last.end + between
            if last and is_next and not is_direct and end - last.start <= limit:
                last.pieces.append(piece)
                last.end = max(last.end, end)
                continue
            if last:
                yield last
            last = Span(start, end, [piece], is_direct)
            if is_direct:
                yield last
                last = None
    if last:
        yield last


def _interleaved(pairs: Iterable[Pair]) -> Iterator[list[Pair]]:
    """Groups those that lie in each other's gaps, as shards of columns do, to share their spans."""
    group: list[Pair] = []
    end = 0
    for pair in pairs:
        stored = pair[0]
        if group and (stored.offset >= end or stored.is_contiguous):
            yield group
            group, end = [], 0
        group.append(pair)
        if not stored.is_contiguous:
            end = max(end, stored.offset + stored.span)
    if group:
        yield group


def _is_direct(stored: Stored, tensor: Tensor) -> bool:
    return (
        tensor.nbytes >= SMALLEST_DIRECT
        and stored.dtype is tensor.dtype
        and stored.dtype.kind != "bool"  # A file's true may be any byte but 0.
        and stored.encoding == PLAIN
        and tensor.is_packed == (stored.dtype.bits < 8)
        and tensor.buffer.device.type in ("cpu", "pinned", "managed")
        and is_plain(tensor)
        and tensor.is_contiguous
        and stored.is_contiguous
    )


def _flattened(stored: Stored, tensor: Tensor) -> Pair:
    return stored.part(0, (tensor.size,), None), tensor.reshape(-1)


def _cut(stored: Stored, tensor: Tensor, limit: int, largest_gap: int) -> Iterator[Pair]:
    if not tensor.size:
        return
    bits = stored.dtype.bits
    if bits < 8:  # Rows need not fill whole bytes, but any eight values do.
        if not (is_plain(tensor) and tensor.is_contiguous):
            tensor = asarray(tensor, copy=True)  # Only ever a source: results are contiguous.
        stored, tensor = _flattened(stored, tensor)
    elif not stored.is_contiguous:
        order = sorted(range(tensor.ndim), key=lambda axis: -stored.strides[axis])
        shape = tuple(stored.shape[axis] for axis in order)
        stored = stored.part(0, shape, tuple(stored.strides[axis] for axis in order))
        tensor = tensor.permute(order)
    most = limit // bits * 8 if bits < 8 else limit * 8 // bits
    shape, strides = stored.shape, stored.strides
    reach = 1  # In elements, of the axes after this one.
    for axis in reversed(range(len(shape))):
        is_sparse = shape[axis] > 1 and (strides[axis] - reach) * bits > 8 * largest_gap
        if is_sparse or reach + (shape[axis] - 1) * strides[axis] > most:
            break
        reach += (shape[axis] - 1) * strides[axis]
    else:
        yield stored, tensor
        return
    # Whole steps fit, so the pieces of others that lie in the gaps do too.
    step = 1 if is_sparse else max(most - max(reach, strides[axis]), 0) // strides[axis] + 1
    for outer in itertools.product(*map(range, shape[:axis])):
        base = sum(index * stride for index, stride in zip(outer, strides, strict=False))
        for first in range(0, shape[axis], step):
            piece = tensor[(*outer, slice(first, first + step))]
            yield stored.part(base + first * strides[axis], piece.shape, strides[axis:]), piece
