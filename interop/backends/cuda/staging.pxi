# Copies between pageable and device memory, load by load through the ring of pinned chunks.

from collections import deque

from interop.backends.cuda import ring


cdef extern from "cuda/staged_launches.h" namespace "interop::cuda" nogil:
    cdef cppclass PlannedLoad "interop::cuda::Load":
        int64_t value_bytes
        char* on_device
        BatchLaunches launches

    cdef cppclass Crossing:
        void start(const Batch& plain, const FusedBatch& fused, bint is_merged, bint uploading,
                   int64_t capacity) except +
        int64_t scratch_bytes()
        bint next(char* scratch, PlannedLoad& load) except +
        void add_host_half(const PlannedLoad& load, char* chunk, Batch& plain,
                           FusedBatch& fused) except +

cdef enum:
    CHUNKS_PER_TRANSFER = 4

cdef Backend cpu = backend_for(CPU)


cpdef run_ring(object pieces, object stream, object fill, object queue, object drain):
    """Takes each piece between the host and a GPU through a pinned chunk, several at a time.

    Each callback is given a piece and its chunk, a Buffer of `ring.CHUNK_BYTES`. `fill` writes the
    chunk on the host. `queue` then queues, on `stream`, the work that reads or writes it. `drain`
    reads it on the host once that work has ended. `fill` and `drain` may be None, and without
    `drain` the last pieces may still be on their way when this returns.
    """
    cdef Stream on = stream if type(stream) is Stream else as_stream(stream, current_ordinal())
    cdef Py_ssize_t count
    cdef list chunks = []
    if on.is_blocked():
        raise DeviceError("a CUDA graph cannot capture a copy that is staged by the host; do this "
                          "outside the capture")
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
cdef class Load:
    """What crosses in one chunk: values, then the table of the kernels that move them on the GPU.

    Its Python methods are the ring's callbacks.
    """

    cdef PlannedLoad planned
    cdef Crossing* crossing
    cdef Stream stream

    def run_host_half(self, Buffer chunk):
        cdef Pairs pairs = Pairs.__new__(Pairs)
        self.crossing.add_host_half(self.planned, chunk.data, pairs.batch, pairs.fused)
        cpu.run_batch(pairs, None, False)

    def send(self, Buffer chunk):
        cdef int64_t nbytes = self.planned.value_bytes + self.write_table(chunk)
        self.stream.copy_bytes(self.planned.on_device, chunk.data, nbytes)
        self.queue_kernels()

    def fetch(self, Buffer chunk):
        cdef int64_t start = self.planned.value_bytes, table_bytes = self.write_table(chunk)
        if table_bytes:
            self.stream.copy_bytes(self.planned.on_device + start, chunk.data + start, table_bytes)
        self.queue_kernels()
        self.stream.copy_bytes(chunk.data, self.planned.on_device, start)

    # Returns the table's size.
    cdef size_t write_table(self, Buffer chunk) noexcept:
        cdef size_t nbytes = self.planned.launches.table.size()
        if nbytes:
            memcpy(chunk.data + self.planned.value_bytes, self.planned.launches.table.data(),
                   nbytes)
        return nbytes

    cdef int queue_kernels(self) except -1:
        return queue_batch(self.planned.launches, self.planned.on_device + self.planned.value_bytes,
                           self.stream.handle)


# The operands on the host have been read or written when this returns. An upload's last loads may
# still be on their way. The stream's device must be current.
cdef int cross(Pairs pairs, bint uploading, Stream stream) except -1:
    cdef Crossing crossing
    cdef list loads = []
    cdef Load load
    crossing.start(pairs.batch, pairs.fused, pairs.is_apart, uploading, ring.CHUNK_BYTES)
    cdef Scratch scratch = Scratch(crossing.scratch_bytes(), stream)
    with scratch:
        # Every kernel is loaded before the first byte is written.
        load = Load.__new__(Load)
        while crossing.next(scratch.data, load.planned):
            load.crossing, load.stream = &crossing, stream
            load_batch(load.planned.launches, stream.ordinal)
            loads.append(load)
            load = Load.__new__(Load)
        if uploading:
            run_ring(loads, stream, Load.run_host_half, Load.send, None)
        else:
            run_ring(loads, stream, None, Load.fetch, Load.run_host_half)
    return 0


cdef int upload_bytes(char* dst, const char* src, size_t nbytes, Stream stream) except -1:
    cdef Pairs pairs = Pairs.__new__(Pairs)
    pairs.add(bytes_at(dst, nbytes), bytes_at(<char*>src, nbytes), False)
    return cross(pairs, True, stream)


# Only for planning, which reads nothing.
cdef Tensor bytes_at(char* address, size_t nbytes):
    return Tensor.from_buffer(new_buffer(address, nbytes, CPU, None), "uint8", (nbytes,))
