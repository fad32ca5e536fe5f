"""Batches of copies: one launch where the GPU reaches both sides, else one transfer a chunk."""

cimport cython
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

cimport interop.backends.cuda.context as context
cimport interop.backends.cuda.fused_copies as fused_copies
cimport interop.backends.cuda.staging as staging
from interop.backends.cuda.allocation cimport allocate
from interop.backends.cuda.context cimport PINNED, Memory, Scope, enter, leave
from interop.backends.cuda.kernels.batch cimport BatchKernels, kernels_for_batch
from interop.backends.cuda.ordering cimport Work, new_work
from interop.backends.cuda.streams cimport Stream, as_stream
from interop.copying.batching cimport (
    Batch,
    Item,
    Reach,
    Staging,
    add_staged,
    cut_to_fit,
    next_staging,
    reach_of,
)
from interop.core.backend cimport Backend, backend_for, is_host_visible, is_opaque
from interop.core.buffer cimport Buffer, new_buffer
from interop.core.device cimport CPU, device_from_dlpack
from interop.core.dlpack_abi cimport kDLCUDA, kDLCUDAManaged
from interop.core.tensor cimport Tensor

from interop.backends.cuda import ring

cdef Backend cpu = backend_for(CPU)


# As `Backend.copy_many`. What a graph cannot capture is left to `copy`, which says why.
cdef bint copy_batch(Pairs pairs, object stream, bint non_blocking) except -1:
    cdef Buffer dst = pairs.written[0], src = pairs.read[0]
    if is_opaque(dst.device) or is_opaque(src.device):
        return False
    cdef bint to_host = is_host_visible(dst.device), from_host = is_host_visible(src.device)
    cdef bint managed = kDLCUDAManaged in (dst.device.dl.device_type, src.device.dl.device_type)
    if to_host and from_host and not (managed and dst.device is src.device):
        return copy_on_host(pairs, stream)
    if not to_host and not from_host and dst.device is not src.device:
        return False  # No kernel crosses between two GPUs.
    if pairs.fused.plans.empty():
        return pairs.batch.items().empty() or copy_ordinary(pairs, stream, non_blocking)
    cdef fused_copies.Crossing crossing
    cdef Work work = fused_copies.prepare(pairs, stream, non_blocking, &crossing)
    if not pairs.batch.items().empty() and not copy_ordinary(pairs, stream, non_blocking):
        return False
    fused_copies.run(pairs, work, crossing)
    return True


cdef bint copy_ordinary(Pairs pairs, object stream, bint non_blocking) except -1:
    cdef Buffer dst = pairs.written[0], src = pairs.read[0]
    cdef bint to_host = is_host_visible(dst.device), from_host = is_host_visible(src.device)
    cdef bint managed = kDLCUDAManaged in (dst.device.dl.device_type, src.device.dl.device_type)
    cdef Work work = new_work(stream, src if to_host else dst)
    cdef bint crosses_link = to_host != from_host and not managed
    if crosses_link and not is_all_pinned(pairs.batch, to_host, work.stream.ordinal):
        return not work.capturing and copy_staged(pairs, work, from_host)
    if work.capturing and crosses_link and not non_blocking:
        return False
    work.host_waits = (to_host or from_host) and not non_blocking and not work.capturing
    for buffer in pairs.written + pairs.read:
        work.use(<Buffer>buffer)
    work.begin()
    try:
        launch(kernels_for_batch(pairs.batch, work.capturing, work.stream.ordinal), work.stream)
    finally:
        work.end()
    return True


cdef bint copy_on_host(Pairs pairs, object stream) except -1:
    cdef Stream named = as_stream(stream, context.current_ordinal())
    if named.is_capturing():
        return False
    if stream is not None:
        named.record().wait()
    return cpu.run_batch(pairs, None, False)


cdef bint copy_staged(Pairs pairs, Work work, bint uploading) except -1:
    cdef Buffer buffer
    for buffer in pairs.read if uploading else pairs.written:
        if buffer._pending is not None:
            buffer._pending.wait()
    for buffer in pairs.written if uploading else pairs.read:
        work.use(buffer)
    work.host_waits = not uploading
    work.begin()
    try:
        cross_link(pairs.batch, uploading, work.stream)
    finally:
        work.end()
    return True


cdef int launch(BatchKernels kernels, Stream stream) except -1:
    cdef size_t nbytes = kernels.table_bytes()
    if nbytes == 0:
        return kernels.queue(stream.handle, NULL)
    cdef Buffer table = device_memory(nbytes, stream)
    staging.upload(all_of(table), all_of(new_buffer(kernels.table(), nbytes, CPU, kernels)), False,
                   stream)
    return kernels.queue(stream.handle, table.data)


cdef Tensor all_of(Buffer buffer):
    return Tensor.from_buffer(buffer, "uint8", (buffer.nbytes,))


cdef Buffer device_memory(size_t nbytes, Stream stream):
    return allocate(nbytes, device_from_dlpack(kDLCUDA, stream.ordinal), stream)


cdef bint is_all_pinned(Batch& batch, bint destinations, int ordinal) except -1:
    cdef Memory memory
    cdef Scope scope
    cdef Reach reach
    cdef Item item
    cdef uintptr_t start
    cdef size_t i
    enter(ordinal, &scope)
    try:
        for i in range(batch.items().size()):
            item = batch.items()[i]
            reach = reach_of(batch, item, destinations)
            start = <uintptr_t>item.dst if destinations else <uintptr_t>item.src
            context.locate(start + reach.begin, reach.end - reach.begin, &memory)
            if memory.kind != PINNED or not memory.covers:
                return False
    finally:
        leave(&scope)
    return True


@cython.final
@cython.internal
cdef class Load:
    """The items that cross the link together, followed in their chunk by their kernels' table.

    Its Python methods are the ring's callbacks.
    """

    cdef Batch* batch
    cdef Staging items
    cdef BatchKernels kernels
    cdef Buffer scratch  # The chunk's twin on the device.
    cdef Stream stream

    cdef Py_ssize_t nbytes(self) noexcept:
        return self.items.nbytes + self.kernels.table_bytes()

    cdef void write_table(self, Buffer chunk) noexcept:
        if self.kernels.table_bytes():
            memcpy(chunk.data + self.items.nbytes, self.kernels.table(), self.kernels.table_bytes())

    cdef int run_host_half(self, Buffer chunk, bint uploading) except -1:
        cdef Pairs pairs = Pairs.__new__(Pairs)
        add_staged(self.batch[0], self.items, chunk.data, uploading, uploading, pairs.batch)
        return cpu.run_batch(pairs, None, False)

    def gather(self, Buffer chunk):
        self.run_host_half(chunk, True)
        self.write_table(chunk)

    def send(self, Buffer chunk):
        self.stream.copy_bytes(self.scratch.data, chunk.data, self.nbytes())
        self.kernels.queue(self.stream.handle, self.scratch.data + self.items.nbytes)

    def fetch(self, Buffer chunk):
        cdef char* table = self.scratch.data + self.items.nbytes
        if self.kernels.table_bytes():
            self.write_table(chunk)
            self.stream.copy_bytes(table, chunk.data + self.items.nbytes,
                                   self.kernels.table_bytes())
        self.kernels.queue(self.stream.handle, table)
        self.stream.copy_bytes(chunk.data, self.scratch.data, self.items.nbytes)

    def scatter(self, Buffer chunk):
        self.run_host_half(chunk, False)


# Every kernel is loaded here, before the first byte is written.
cdef list plan_loads(Batch& batch, Buffer scratch, bint uploading, Stream stream):
    cdef list loads = []
    cdef size_t first = 0
    cdef Load load
    cdef int64_t most = scratch.nbytes // 128 * 112  # The rest usually holds the table.
    cdef int64_t limit = most
    cdef Batch copies
    cut_to_fit(batch, most)
    while first < batch.items().size():
        load = Load.__new__(Load)
        load.batch, load.scratch, load.stream = &batch, scratch, stream
        load.items = next_staging(batch, first, limit)
        copies = Batch()
        # Between types of one size the CPU casts, which needs no kernel of its own.
        add_staged(batch, load.items, scratch.data, not uploading, uploading, copies)
        load.kernels = kernels_for_batch(copies, False, stream.ordinal)
        if load.nbytes() > scratch.nbytes:
            limit //= 2  # This ends, since one item alone has no table.
        else:
            loads.append(load)
            first, limit = load.items.end, min(2 * limit, most)
    return loads


cdef int cross_link(Batch& batch, bint uploading, Stream stream) except -1:
    cdef list loads = plan_loads(batch, device_memory(ring.CHUNK_BYTES, stream), uploading, stream)
    if uploading:
        staging.run_ring(loads, stream, Load.gather, Load.send, None)
    else:
        staging.run_ring(loads, stream, None, Load.fetch, Load.scatter)
    return 0
