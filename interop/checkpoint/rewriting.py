"""Writes tensors that are still in another checkpoint, through two buffers of a fixed size."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from interop.api import empty
from interop.checkpoint.progress import Meter
from interop.checkpoint.reading import Fill, Reading
from interop.checkpoint.stored import Stored
from interop.errors import LayoutError

_Move = tuple[Stored, Stored]  # A place in the new file, and where its values are.

BUFFER_BYTES = 16 << 20
_REMOTE_BUFFER_BYTES = 64 << 20  # What is being downloaded at once.


def write_stored(
    moves: Sequence[_Move], write: Callable[[memoryview, int], object], meter: Meter
) -> None:
    """The places are in the file's order. A wrong checksum may be found only at the end."""
    is_remote = any(stored.source.is_remote for _, stored in moves)
    limit = _REMOTE_BUFFER_BYTES if is_remote else BUFFER_BYTES
    size = min(limit, sum(place.nbytes for place, _ in moves))
    buffers = itertools.cycle([empty(size, "uint8", allocator="aligned").buffer for _ in range(2)])
    reading, last_write = Reading(source for _, source in moves), None
    with ThreadPoolExecutor(1) as writer:  # One buffer is written while the other is filled.
        for batch, buffer in zip(_batches(moves, limit), buffers, strict=False):
            start, nbytes = batch[0][0].offset, sum(place.nbytes for place, _ in batch)
            fills = [Fill(source, place.view(buffer, start)) for place, source in batch]
            reading.fill(fills, Meter(None, 0))
            if last_write is not None:
                last_write.result()
            last_write = writer.submit(write, memoryview(buffer)[:nbytes], start)
            meter.add(nbytes)
    if last_write is not None:
        last_write.result()
    reading.finish()


def _batches(moves: Sequence[_Move], limit: int) -> Iterator[list[_Move]]:
    """Each fills one range of the new file."""
    batch: list[_Move] = []
    start = end = 0
    for whole in moves:
        for place, source in _slices(*whole, limit):
            if batch and (place.offset != end or end + place.nbytes - start > limit):
                yield batch
                batch = []
            if not batch:
                start = place.offset
            batch.append((place, source))
            end = place.offset + place.nbytes
    if batch:
        yield batch


def _slices(place: Stored, source: Stored, limit: int) -> Iterator[_Move]:
    if place.nbytes <= limit:
        yield from [(place, source)] if place.nbytes else []
        return
    axis = next(axis for axis, size in enumerate(place.shape) if size > 1)
    size, region = place.shape[axis], list(map(range, place.shape))
    step = max(1, 8 * limit // (math.prod(place.shape[axis + 1 :]) * place.dtype.bits))
    step -= step % 8 if step > 8 else 0  # Eight rows of a packed type fill whole bytes.
    for first in range(0, size, step):
        region[axis] = range(first, min(first + step, size))
        part, values = place.cut(tuple(region)), source.cut(tuple(region))
        if part is None or values is None:
            raise LayoutError(f"packed rows of shape {place.shape} do not fill whole bytes")
        yield from _slices(part, values, limit)
