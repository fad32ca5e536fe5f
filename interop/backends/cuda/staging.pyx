"""Copies between pageable and device memory, piece by piece through pinned chunks.

Pieces follow the host's order of axes, so the CPU streams and the GPU does any transposing. The
narrower of the two types crosses the link, and a broadcast value crosses it once.
"""

from collections import deque

cimport cython
from libc.stdint cimport int64_t
from libc.stdlib cimport llabs

from interop.backends.cuda.allocation cimport allocate
from interop.backends.cuda.kernels.launch cimport launch_copy
from interop.copying.planning cimport plan_copy
from interop.core.backend cimport Backend, backend_for, new_copy
from interop.core.buffer cimport Buffer
from interop.core.device cimport CPU, as_device
from interop.core.dtype cimport DType
from interop.core.kernel_abi cimport CopyKind, CopyPlan, may_overlap, size_of
from interop.core.layout cimport MAX_AXES, Layout
from interop.core.tensor cimport BYTE_STRIDES, LAZY, new_tensor

from interop.backends.cuda import ring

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


@cython.final
cdef class Pieces:
    """A cursor over the boxes, each of which fits a chunk, that make up a copy."""

    cdef Tensor dst, src
    cdef DType staged_dtype
    cdef bint converts_first
    # Axes are in the host's order, with the source's repeated ones last. Strides count bytes.
    cdef int ndim, distinct_ndim, split
    cdef int64_t step
    cdef int64_t shape[MAX_AXES + 1]
    cdef int64_t dst_strides[MAX_AXES + 1]
    cdef int64_t src_strides[MAX_AXES + 1]
    cdef int64_t staged_strides[MAX_AXES + 1]
    cdef int64_t index[MAX_AXES + 1]

    cdef void start(self, Tensor dst, Tensor src, Tensor host, int64_t chunk_bytes) noexcept:
        self.dst, self.src = dst, src
        self.converts_first = dst.dtype.itemsize <= src.dtype.itemsize
        self.staged_dtype = dst.dtype if self.converts_first else src.dtype
        self.order_axes(host)
        cdef int64_t inner = self.staged_dtype.itemsize
        self.split = self.distinct_ndim - 1
        while True:
            self.staged_strides[self.split] = inner
            if self.split == 0 or self.shape[self.split] > chunk_bytes // inner:
                break
            inner *= self.shape[self.split]
            self.split -= 1
        self.step = chunk_bytes // inner

    cdef void order_axes(self, Tensor host) noexcept:
        cdef int order[MAX_AXES]
        cdef int axis, at, count = 0
        cdef int64_t* steps = host.layout.strides
        for axis in range(host.layout.ndim):
            if host.layout.shape[axis] > 1 and self.src.layout.strides[axis]:
                at = count
                while at and llabs(steps[order[at - 1]]) < llabs(steps[axis]):
                    order[at] = order[at - 1]
                    at -= 1
                order[at] = axis
                count += 1
        for at in range(count):
            self.append(order[at])
        if count == 0:
            self.shape[0] = self.ndim = 1
        self.distinct_ndim = self.ndim
        for axis in range(host.layout.ndim):
            if host.layout.shape[axis] > 1 and not self.src.layout.strides[axis]:
                self.append(axis)

    cdef void append(self, int axis) noexcept:
        self.shape[self.ndim] = self.dst.layout.shape[axis]
        self.dst_strides[self.ndim] = byte_stride(self.dst, axis)
        self.src_strides[self.ndim] = byte_stride(self.src, axis)
        self.ndim += 1

    cdef bint advance(self) noexcept:
        cdef int axis
        for axis in range(self.split, -1, -1):
            self.index[axis] += self.step if axis == self.split else 1
            if self.index[axis] < self.shape[axis]:
                return True
            self.index[axis] = 0
        return False

    cdef Tensor box(self, Buffer buffer, char* data, DType dtype, int64_t* strides, int ndim,
                    int flags):
        cdef int64_t shape[MAX_AXES + 1]
        cdef Layout layout = Layout(ndim - self.split, 1, &shape[0], strides + self.split)
        cdef int axis
        for axis in range(layout.ndim):
            shape[axis] = self.shape[self.split + axis]
            if axis == 0:
                shape[0] = min(self.step, shape[0] - self.index[self.split])
            layout.size *= shape[axis]
        return new_tensor(buffer, data, dtype, &layout, flags | BYTE_STRIDES)

    cdef Tensor part(self, Tensor whole, int64_t* strides, int ndim, int flags):
        cdef char* data = whole.data
        cdef int axis
        for axis in range(self.split + 1):
            data += self.index[axis] * strides[axis]
        return self.box(whole.buffer, data, whole.dtype, strides, ndim, flags)

    # The destination and source of the copy into a chunk.
    cdef tuple first_leg(self, Buffer chunk):
        cdef int ndim = self.distinct_ndim
        cdef int flags = self.src.flags & LAZY if self.converts_first else 0
        return (self.box(chunk, chunk.data, self.staged_dtype, self.staged_strides, ndim, 0),
                self.part(self.src, self.src_strides, ndim, flags))

    # And of the copy out of it.
    cdef tuple second_leg(self, Buffer chunk):
        cdef int ndim = self.ndim
        cdef int flags = 0 if self.converts_first else self.src.flags & LAZY
        return (self.part(self.dst, self.dst_strides, ndim, 0),
                self.box(chunk, chunk.data, self.staged_dtype, self.staged_strides, ndim, flags))


cdef int64_t byte_stride(Tensor tensor, int axis) noexcept:
    return tensor.layout.strides[axis] * (
        1 if tensor.flags & BYTE_STRIDES else tensor.dtype.itemsize)


cdef Pieces cut(Tensor dst, Tensor src, Tensor host):
    cdef Pieces pieces = Pieces.__new__(Pieces)
    pieces.start(dst, src, host, ring.CHUNK_BYTES)
    return pieces


def _allocate_chunk(nbytes):
    return allocate(nbytes, as_device("pinned"), 1)


# Queues a copy to or from a chunk, which is then busy.
cdef int move_staged(object chunk, tuple leg, bint saturate, Stream stream) except -1:
    try:
        move(leg[0], leg[1], saturate, stream)
        chunk.busy_until = stream.record()
    except BaseException:
        stream.settle()
        raise
    return 0


# Another chunk for a transfer that has `held` already, or None if it must make do with those. Only
# the first is waited for, or may fail: so threads cannot deadlock, and no copy stops half-way.
cdef object another_chunk(Py_ssize_t held):
    try:
        return ring.RING.take(_allocate_chunk, block=held == 0)
    except MemoryError:
        if held == 0:
            raise
    return None


# The source has been read when this returns. The last pieces may still be on their way.
cdef int upload(Tensor dst, Tensor src, bint saturate, Stream stream) except -1:
    cdef Pieces pieces = cut(dst, src, src)
    cdef bint more = True
    cdef Py_ssize_t count = 0
    cdef list chunks = []
    try:
        while more:
            if count == len(chunks) < CHUNKS_PER_TRANSFER:
                chunks += filter(None, [another_chunk(count)])
            chunk = chunks[count % len(chunks)]
            chunk.wait()
            staged, piece = pieces.first_leg(chunk.buffer)
            cpu.run(new_copy(staged, piece, None, False, saturate and pieces.converts_first))
            move_staged(chunk, pieces.second_leg(chunk.buffer),
                        saturate and not pieces.converts_first, stream)
            more, count = pieces.advance(), count + 1
    finally:
        ring.RING.give_back(chunks)
    return 0


cdef int download(Tensor dst, Tensor src, bint saturate, Stream stream) except -1:
    cdef Pieces pieces = cut(dst, src, dst)
    cdef bint more = True
    cdef Py_ssize_t count = 0
    cdef list chunks = []
    in_flight = deque()
    try:
        while more:
            if count == len(chunks) < CHUNKS_PER_TRANSFER:
                chunks += filter(None, [another_chunk(count)])
            if len(in_flight) == len(chunks):
                deliver(in_flight.popleft(), saturate and not pieces.converts_first)
            chunk = chunks[count % len(chunks)]
            chunk.wait()  # An upload on another stream may still be reading it.
            move_staged(chunk, pieces.first_leg(chunk.buffer), saturate and pieces.converts_first,
                        stream)
            in_flight.append((chunk, pieces.second_leg(chunk.buffer)))
            more, count = pieces.advance(), count + 1
        while in_flight:
            deliver(in_flight.popleft(), saturate and not pieces.converts_first)
    finally:
        ring.RING.give_back(chunks)
    return 0


cdef int deliver(tuple arriving, bint saturate) except -1:
    chunk, (piece, staged) = arriving
    chunk.wait()
    return cpu.run(new_copy(piece, staged, None, False, saturate))
