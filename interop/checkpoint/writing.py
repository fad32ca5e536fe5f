"""Writes tensors to their places in a file, casting on the way, in bounded memory.

It takes any part of a stored tensor, so several processes can each write their own to one file.
"""

import contextlib
import ctypes
import errno
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from interop.api import copy_many, empty, gpu_staging
from interop.api.shards import Region, shape_of
from interop.api.types import Buffer, Tensor
from interop.checkpoint.cutting import Pair, Span, is_on_host, spans
from interop.checkpoint.mapping import PageTrimmer
from interop.checkpoint.progress import Meter
from interop.checkpoint.rewriting import write_stored
from interop.checkpoint.stored import Stored
from interop.errors import LayoutError

Write = Callable[[memoryview, int], object]  # Writes all of the memory at an offset.

BUFFER_BYTES = 2 << 20
_FLUSHED_AT_ONCE = 8 << 20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)

_fallocate = ctypes.CDLL(None, use_errno=True).fallocate
_fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]


def write_tensors(
    pairs: Iterable[tuple[Stored, Tensor | Stored]], write: Write, meter: Meter
) -> None:
    """The pairs come in the file's order, and so do the writes. A Stored is read on the way."""
    any_pairs: Iterable[Any] = pairs
    for device, group in itertools.groupby(any_pairs, lambda pair: _device_of(pair[1])):
        if device is None:
            write_stored(list(group), write, meter)
            continue
        first = next(group)
        same_device = itertools.chain([first], group)  # noqa: B031
        if is_on_host(first[1]):
            _write_from_host(same_device, write, meter)
        else:
            _write_from_gpu(same_device, first[1], write, meter)


def _device_of(values: Tensor | Stored) -> object:
    return None if isinstance(values, Stored) else values.buffer.device


def write_region(place: Stored, region: Region, tensor: Tensor, write: Write, meter: Meter) -> None:
    """Writes part of a stored tensor. It is gathered densely, and each run goes to its place."""
    shape, bits = shape_of(region), place.dtype.bits
    inner = max(axis for axis, size in enumerate(shape) if size != place.shape[axis])
    run, first = math.prod(shape[inner:]) * bits, region[inner].start * place.strides[inner] * bits
    steps = [stride * bits for stride in place.strides[:inner]]
    if any(count % 8 for count in (run, first, *steps)):
        raise LayoutError(f"shards of packed {place.dtype} must start and end on whole bytes")
    run //= 8
    rows = itertools.product(*([i * step for i in region[k]] for k, step in enumerate(steps)))
    starts = (place.offset + (first + sum(row)) // 8 for row in rows)
    start = 0

    def scatter(memory: memoryview, offset: int) -> None:
        nonlocal start
        while memory:
            if not (within := offset % run):
                start = next(starts)
            write(part := memory[: run - within], start + within)
            memory, offset = memory[len(part) :], offset + len(part)

    write_tensors([(Stored(place.source, 0, place.dtype, shape), tensor)], scatter, meter)


def _write_from_host(pairs: Iterable[Pair], write: Write, meter: Meter) -> None:
    buffer, trimmer = None, PageTrimmer()
    for span in spans(pairs, BUFFER_BYTES, 0):
        if span.is_direct:
            write(span.memory(readonly=True), span.start)
        else:
            buffer = buffer or empty(BUFFER_BYTES, "uint8", allocator="aligned").buffer
            _gather(span, buffer, None)
            write(memoryview(buffer)[: span.end - span.start], span.start)
        for _, piece in span.pieces:
            trimmer.note(piece)
        meter.add(span.payload)
    trimmer.trim()


def _write_from_gpu(pairs: Iterable[Pair], any_tensor: Any, write: Write, meter: Meter) -> None:
    def drain(span: Span, chunk: Buffer) -> None:
        write(memoryview(chunk)[: span.end - span.start], span.start)
        meter.add(span.payload)

    stream = gpu_staging.work_stream(any_tensor, None)
    cut = spans(pairs, gpu_staging.chunk_bytes(), 0)
    gpu_staging.download(cut, stream, lambda span, chunk: _gather(span, chunk, stream), drain)


def _gather(span: Span, buffer: Buffer, stream: object) -> None:
    places = [stored.view(buffer, span.start) for stored, _ in span.pieces]
    sources = [tensor for _, tensor in span.pieces]
    copy_many(places, sources, stream=stream, non_blocking=stream is not None)


@contextlib.contextmanager
def file_writer(path: Path, *, fsync: bool, nbytes: int = 0) -> Iterator[Write]:
    """Writes by position into a file, which it makes if need be, with room for `nbytes`."""
    descriptor, unflushed = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), 0

    def write(memory: memoryview, offset: int) -> None:
        nonlocal unflushed
        unflushed += len(memory)
        while memory:
            count = os.pwrite(descriptor, memory, offset)
            memory, offset = memory[count:], offset + count
        if fsync and unflushed >= _FLUSHED_AT_ONCE:
            # This starts the disk on those pages, which it would otherwise meet only at the end.
            start = max(0, offset - unflushed)
            os.posix_fadvise(descriptor, start, offset - start, os.POSIX_FADV_DONTNEED)
            unflushed = 0

    try:
        # It makes the writes quicker, and finds a full disk at once. Where a file system cannot do
        # it, posix_fallocate would write every block instead.
        if nbytes and _fallocate(descriptor, 0, 0, nbytes) and ctypes.get_errno() in _NO_ROOM:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        yield write
        if fsync:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)  # A network file system may report a full disk only here.
