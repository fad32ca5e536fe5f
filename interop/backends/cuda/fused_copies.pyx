"""Fused copies on a GPU: one launch where it reaches both sides, else one transfer a chunk."""

cimport cython
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

cimport interop.backends.cuda.context as context
cimport interop.backends.cuda.staging as staging
from interop.backends.cuda.allocation cimport allocate
from interop.backends.cuda.context cimport PINNED, Memory, Scope, enter, leave
from interop.backends.cuda.kernels.launch cimport Launch, load_all, queue_all
from interop.backends.cuda.ordering cimport new_work
from interop.backends.cuda.streams cimport Stream
from interop.copying.fusing cimport FusedBatch, Role, find_bounds, kDst, kSrc
from interop.core.backend cimport Backend, backend_for, is_host_visible
from interop.core.buffer cimport Buffer, new_buffer
from interop.core.device cimport CPU, device_from_dlpack
from interop.core.dlpack_abi cimport kDLCUDA, kDLCUDAManaged
from interop.core.tensor cimport Tensor

from interop.backends.cuda import ring
from interop.errors import DeviceError


cdef extern from "cuda/fused_launches.h" namespace "interop::cuda" nogil:
    cdef cppclass FusedLaunches:
        vector[Launch] items
        vector[char] table
        void set_table_address(const char* address)

    cdef cppclass FusedLoad:
        int64_t value_bytes
        void halve(char* on_host, char* on_device, FusedBatch* host, FusedBatch* device) except +

    cdef cppclass FusedCrossing:
        void start(const FusedBatch& batch, bint uploading, int64_t capacity)
        bint next(FusedLoad& load) except +

    void plan_fused(const FusedBatch& batch, FusedLaunches& launches) except +

cdef Backend cpu = backend_for(CPU)


# The Work, not yet begun, for pairs with at most one GPU, which has a side. Nothing is written.
cdef Work prepare(Pairs pairs, object stream, bint non_blocking, Crossing* crossing):
    cdef Buffer buffer, dst = pairs.written[0], src = pairs.read[0]
    cdef bint to_host = is_host_visible(dst.device), from_host = is_host_visible(src.device)
    cdef bint crosses_link = to_host != from_host and kDLCUDAManaged not in (
        dst.device.dl.device_type, src.device.dl.device_type)
    cdef Work work = new_work(stream, src if to_host else dst)
    crossing[0] = NONE_NEEDED
    if crosses_link and not is_all_pinned(pairs.fused, kDst if to_host else kSrc,
                                          work.stream.ordinal):
        crossing[0] = DOWN if to_host else UP
    if work.capturing and crossing[0] != NONE_NEEDED:
        raise DeviceError("a CUDA graph cannot capture a copy that is staged by the host; use "
                          "pinned memory, and pass non_blocking=True")
    if work.capturing and crosses_link and not non_blocking:
        raise DeviceError("a CUDA graph cannot capture a wait by the host; pass non_blocking=True")
    work.host_waits = crossing[0] == DOWN or (
        crossing[0] == NONE_NEEDED and (to_host or from_host) and not non_blocking
        and not work.capturing)
    for buffer in (pairs.written if crossing[0] != DOWN else []) + (
            pairs.read if crossing[0] != UP else []):
        work.use(buffer)
    for buffer in pairs.factors:
        if is_read_by_gpu(buffer):
            work.use(buffer)
    return work


cdef inline bint is_read_by_gpu(Buffer factor) noexcept:
    return factor.device.dl.device_type in (kDLCUDA, kDLCUDAManaged)


cdef bint is_all_pinned(FusedBatch& batch, Role role, int ordinal) except -1:
    cdef Memory memory
    cdef Scope scope
    cdef uintptr_t begin = 0, end = 0
    cdef size_t i
    enter(ordinal, &scope)
    try:
        for i in range(batch.plans.size()):
            find_bounds(batch.plans[i], role, begin, end)
            context.locate(begin, end - begin, &memory)
            if memory.kind != PINNED or not memory.covers:
                return False
    finally:
        leave(&scope)
    return True


cdef int run(Pairs pairs, Work work, Crossing crossing) except -1:
    cdef Buffer buffer
    cdef list on_host = [buffer for buffer in pairs.factors if not is_read_by_gpu(buffer)]
    if crossing != NONE_NEEDED:
        on_host += pairs.read if crossing == UP else pairs.written
    for buffer in on_host:
        if buffer._pending is not None:
            buffer._pending.wait()
    work.begin()
    try:
        if crossing == NONE_NEEDED:
            launch(kernels_for(pairs.fused, work.stream), work)
        elif crossing == UP:
            staging.run_ring(_loads(pairs, True, work.stream), work.stream, Load.gather, Load.send,
                             None)
        else:
            staging.run_ring(_loads(pairs, False, work.stream), work.stream, None, Load.fetch,
                             Load.run_host_half)
    finally:
        work.end()
    return 0


@cython.final
@cython.internal
cdef class Kernels:
    """Loaded kernels with their arguments, and their table unless it fits among those."""

    cdef FusedLaunches launches

    cdef int queue(self, Stream stream, const char* table) except -1:
        self.launches.set_table_address(table)
        return queue_all(self.launches.items.data(), self.launches.items.size(), stream.handle)


cdef Kernels kernels_for(const FusedBatch& batch, Stream stream):
    cdef Kernels kernels = Kernels.__new__(Kernels)
    plan_fused(batch, kernels.launches)
    load_all(kernels.launches.items.data(), kernels.launches.items.size(), stream.ordinal)
    return kernels


cdef int launch(Kernels kernels, Work work) except -1:
    cdef size_t nbytes = kernels.launches.table.size()
    if nbytes == 0:
        return kernels.queue(work.stream, NULL)
    if work.capturing:
        raise DeviceError("a CUDA graph cannot capture the upload of more than 4 KiB of indices, "
                          "scales and layouts; copy in smaller parts")
    cdef Buffer table = device_memory(nbytes, work.stream)
    cdef Buffer on_host = new_buffer(kernels.launches.table.data(), nbytes, CPU, kernels)
    staging.upload(Tensor.from_buffer(table, "uint8", (nbytes,)),
                   Tensor.from_buffer(on_host, "uint8", (nbytes,)), False, work.stream)
    return kernels.queue(work.stream, table.data)


cdef Buffer device_memory(size_t nbytes, Stream stream):
    return allocate(nbytes, device_from_dlpack(kDLCUDA, stream.ordinal), stream)


@cython.final
@cython.internal
cdef class Load:
    """What crosses the link in one chunk. Its Python methods are the ring's callbacks."""

    cdef FusedLoad boxes
    cdef Kernels kernels
    cdef Buffer scratch  # The chunk's twin on the device.
    cdef Stream stream

    # Puts the table after the values, and returns its size.
    cdef size_t write_table(self, Buffer chunk) noexcept:
        cdef vector[char]* table = &self.kernels.launches.table
        if table.size():
            memcpy(chunk.data + self.boxes.value_bytes, table.data(), table.size())
        return table.size()

    def run_host_half(self, Buffer chunk):
        cdef Pairs pairs = Pairs.__new__(Pairs)
        self.boxes.halve(chunk.data, self.scratch.data, &pairs.fused, NULL)
        cpu.run_batch(pairs, None, False)

    def gather(self, Buffer chunk):
        self.run_host_half(chunk)
        self.write_table(chunk)

    def send(self, Buffer chunk):
        self.stream.copy_bytes(self.scratch.data, chunk.data,
                               self.boxes.value_bytes + self.kernels.launches.table.size())
        self.kernels.queue(self.stream, self.scratch.data + self.boxes.value_bytes)

    def fetch(self, Buffer chunk):
        cdef int64_t start = self.boxes.value_bytes
        cdef size_t table_bytes = self.write_table(chunk)
        if table_bytes:
            self.stream.copy_bytes(self.scratch.data + start, chunk.data + start, table_bytes)
        self.kernels.queue(self.stream, self.scratch.data + start)
        self.stream.copy_bytes(chunk.data, self.scratch.data, start)


def _loads(Pairs pairs, bint uploading, Stream stream):
    cdef Buffer scratch = device_memory(ring.CHUNK_BYTES, stream)
    cdef FusedCrossing crossing
    cdef FusedBatch on_device
    cdef Load load
    crossing.start(pairs.fused, uploading, scratch.nbytes)
    while True:
        load = Load.__new__(Load)
        if not crossing.next(load.boxes):
            return
        on_device.plans.clear()
        load.boxes.halve(scratch.data, scratch.data, NULL, &on_device)
        load.kernels, load.scratch, load.stream = kernels_for(on_device, stream), scratch, stream
        yield load
