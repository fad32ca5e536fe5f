"""Copies between pageable and device memory, piece by piece through pinned chunks.

Pieces follow the host's order of axes, so the CPU streams and the GPU does any transposing. The
narrower of the two types crosses the link, and a broadcast value crosses it once.
"""

from collections import deque

cimport cython
from libc.stdint cimport int64_t

from interop.backends.cuda.allocation cimport allocate
from interop.backends.cuda.context cimport current_ordinal
from interop.backends.cuda.kernels.launch cimport launch_copy, launch_plan
from interop.backends.cuda.streams cimport as_stream
from interop.copying.batching cimport Pairs
from interop.copying.planning cimport plan_copy
from interop.core.backend cimport Backend, backend_for
from interop.core.buffer cimport Buffer
from interop.core.device cimport CPU, as_device
from interop.core.kernel_abi cimport Conversion, CopyKind, CopyPlan, may_overlap, size_of
from interop.core.tensor cimport LAZY

from interop.backends.cuda import ring
from interop.errors import DeviceError


cdef extern from "plan/staging.h" namespace "interop" nogil:
    cdef enum class StagedOrder:
        Destination
        Source

    cdef struct Piece:
        pass

    cdef cppclass Cutter:
        void start(const CopyPlan& plan, StagedOrder order, int64_t limit)
        bint next(Piece& piece)

    void halve(const Piece& piece, char* place, bint entering, bint cast_on_entry, CopyPlan& half)
    bint is_plain(Conversion conversion)

cdef enum:
    CHUNKS_PER_TRANSFER = 4

cdef Backend cpu = backend_for(CPU)


cdef bint plan_plain_run(Tensor dst, Tensor src, CopyPlan* plan) noexcept:
    if dst.dtype is not src.dtype or src.flags & LAZY:
        return False
    plan_copy(dst, src, False, plan)
    return plan.kind == CopyKind.Linear and not may_overlap(plan[0])


# Whether the copy is one run of bytes, which a copy engine can move between any two memories.
cdef bint is_plain_run(Tensor dst, Tensor src) noexcept:
    cdef CopyPlan plan
    return plan_plain_run(dst, src, &plan)


# Queues a copy across a link. Unless it is a plain run, the device must reach both sides.
cdef int move(Tensor dst, Tensor src, bint saturate, Stream stream) except -1:
    cdef CopyPlan plan
    if plan_plain_run(dst, src, &plan):
        return stream.copy_bytes(plan.dst, plan.src, plan.count * size_of(plan.conversion.source))
    return launch_copy(dst, src, saturate, stream.ordinal, stream.handle)


cpdef run_ring(object pieces, object stream, object fill, object queue, object drain):
    """Takes each piece across the link through a pinned chunk, several at a time.

    Each callback is given a piece and its chunk, a Buffer of `ring.CHUNK_BYTES`. `fill` writes the
    chunk on the host. `queue` then queues, on `stream`, the work that reads or writes it. `drain`
    reads it on the host once that work has ended. `fill` and `drain` may be None, and without
    `drain` the last pieces may still be on their way when this returns.
    """
    cdef Stream on = stream if type(stream) is Stream else as_stream(stream, current_ordinal())
    cdef Py_ssize_t count
    cdef list chunks = []
    if on.is_blocked():
        raise DeviceError("a CUDA graph cannot capture a copy that is staged by the host")
    arriving = deque()
    try:
        for count, piece in enumerate(pieces):
            if count == len(chunks) < CHUNKS_PER_TRANSFER:
                chunks += filter(None, [another_chunk(count)])
            if len(arriving) == len(chunks):
                finish(drain, arriving.popleft())
            chunk = chunks[count % len(chunks)]
            chunk.wait()  # Even a new one: an upload on another stream may still be reading it.
            if fill is not None:
                fill(piece, chunk.buffer)
            try:
                queue(piece, chunk.buffer)
                chunk.busy_until = on.record()
            except BaseException:
                on.settle()
                raise
            if drain is not None:
                arriving.append((piece, chunk))
        while arriving:
            finish(drain, arriving.popleft())
    finally:
        ring.RING.give_back(chunks)


cdef int finish(object drain, tuple arrived) except -1:
    piece, chunk = arrived
    chunk.wait()
    drain(piece, chunk.buffer)
    return 0


def _allocate_chunk(nbytes):
    return allocate(nbytes, as_device("pinned"), 1)


# Another chunk for a transfer that has `held` already, or None if it must make do with those. Only
# the first is waited for, or may fail: so threads cannot deadlock, and no copy stops half-way.
cdef object another_chunk(Py_ssize_t held):
    try:
        return ring.RING.take(_allocate_chunk, block=held == 0)
    except MemoryError:
        if held == 0:
            raise
    return None


@cython.final
@cython.internal
cdef class Part:
    """A piece of a staged copy, whose two halves are the ring's callbacks."""

    cdef Piece piece
    cdef Stream stream
    cdef bint uploading

    def run_host_half(self, Buffer chunk):
        cdef Pairs pairs = Pairs.__new__(Pairs)
        cdef CopyPlan plan
        halve(self.piece, chunk.data, self.uploading, True, plan)
        pairs.batch.add(plan)
        cpu.run_batch(pairs, None, False)

    def queue_device_half(self, Buffer chunk):
        cdef CopyPlan plan
        halve(self.piece, chunk.data, not self.uploading, True, plan)
        if plan.kind == CopyKind.Linear and is_plain(plan.conversion):
            self.stream.copy_bytes(plan.dst, plan.src, plan.count * size_of(plan.conversion.source))
        else:
            launch_plan(plan, self.stream.ordinal, self.stream.handle)


def _parts(Tensor dst, Tensor src, bint saturate, Stream stream, bint uploading):
    cdef CopyPlan plan
    cdef Cutter cutter
    cdef Part part
    plan_copy(dst, src, saturate, &plan)
    cutter.start(plan, StagedOrder.Source if uploading else StagedOrder.Destination,
                 ring.CHUNK_BYTES)
    while True:
        part = Part.__new__(Part)
        if not cutter.next(part.piece):
            return
        part.stream, part.uploading = stream, uploading
        yield part


# The source has been read when this returns. The last pieces may still be on their way.
cdef int upload(Tensor dst, Tensor src, bint saturate, Stream stream) except -1:
    if src.buffer._pending is not None:
        src.buffer._pending.wait()
    run_ring(_parts(dst, src, saturate, stream, True), stream, Part.run_host_half,
             Part.queue_device_half, None)
    return 0


cdef int download(Tensor dst, Tensor src, bint saturate, Stream stream) except -1:
    if dst.buffer._pending is not None:
        dst.buffer._pending.wait()
    run_ring(_parts(dst, src, saturate, stream, False), stream, None, Part.queue_device_half,
             Part.run_host_half)
    return 0
