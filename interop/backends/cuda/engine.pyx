"""The CUDA backend: the core's requests, carried out along the path that each copy takes."""

cimport cython
from libc.stdint cimport int64_t, uintptr_t

cimport interop.backends.cuda.allocation as allocation
cimport interop.backends.cuda.batches as batches
cimport interop.backends.cuda.context as context
cimport interop.backends.cuda.ordering as ordering
cimport interop.backends.cuda.staging as staging
cimport interop.backends.cuda.kernels.launch as launch
from interop.backends.cuda.context cimport Scope, enter, leave
from interop.backends.cuda.lifetime cimport Pending, drain, has_new_releases, pending_of
from interop.backends.cuda.ordering cimport Work, ordinal_of, producer_stream
from interop.backends.cuda.paths cimport (
    NO_ELEMENTS,
    ON_DEVICE,
    ON_HOST,
    PEER,
    RELAYED,
    STAGED_DOWN,
    STAGED_UP,
    THROUGH_COPY,
    Path,
    path_of,
    prepare,
    prepare_fused,
)
from interop.backends.cuda.registration cimport pin_in_place
from interop.backends.cuda.streams cimport Stream, as_stream, current_stream, stream_on
from interop.copying.batching cimport Pairs, add_fused
from interop.copying.fusing cimport is_fused
from interop.copying.writing cimport duplicate, gathered, scattering
from interop.core.backend cimport Backend, Copy, backend_for, new_copy
from interop.core.buffer cimport Buffer
from interop.core.device cimport CPU, Device, device_from_dlpack
from interop.core.dlpack_abi cimport kDLCPU, kDLCUDA, kDLCUDAHost, kDLCUDAManaged
from interop.core.dtype cimport DType
from interop.core.layout cimport is_row_major
from interop.core.tensor cimport BYTE_STRIDES, LAZY, PACKED, SCALED, Tensor, dense_bytes

from interop.backends.cuda import driver
from interop.backends.cuda.allocation import release_held
from interop.errors import DeviceError

cdef enum:
    # Past this many bytes, starting a transfer costs little beside the transfer itself.
    LARGEST_BATCHED = 1 << 20

cdef Backend cpu = backend_for(CPU)


@cython.internal
cdef class CudaBackend(Backend):
    cpdef Device resolve(self, Device device):
        if device.dl.device_id < 0:
            return device_from_dlpack(kDLCUDA, context.current_ordinal())
        context.check_ordinal(device.dl.device_id)
        check_managed(device)
        return device

    cpdef Buffer allocate(self, Py_ssize_t nbytes, Device device, object stream):
        return allocation.allocate(nbytes, device, stream)

    cpdef Buffer allocate_temporary(self, Py_ssize_t nbytes, Device device, object stream):
        cdef Buffer buffer = allocation.allocate(nbytes, device, stream)
        # Our own events cover its use, and a bare handle may be gone by the time it is released.
        if pending_of(buffer).free_stream is None:
            pending_of(buffer).recorded = ()
        return buffer

    cdef int run(self, Copy copy) except -1:
        if is_fused(copy):
            return run_fused(self, copy)
        cdef Path path = path_of(copy)
        cdef Work work = prepare(path, copy)
        cdef Tensor src = copy.src
        if path == ON_HOST:
            wait_for_operands(copy)
            cpu.run(new_copy(copy.dst, src, None, False, copy.saturate))
        elif path == THROUGH_COPY:
            src = duplicate(src, src.dtype, src.buffer.device, False, copy.stream, False, False)
            self.run(new_copy(copy.dst, src, copy.stream, False, copy.saturate))
        elif path == RELAYED:
            relay(self, copy.dst, src, copy.stream, copy.saturate)
        elif path != NO_ELEMENTS:
            work.begin()
            try:
                queue_copy(path, copy.dst, src, copy.saturate, work.stream)
            finally:
                work.end()
        return 0

    cdef int check(self, Copy copy) except -1:
        if is_fused(copy):
            prepare_fused(copy)
        else:
            prepare(path_of(copy), copy)
        return 0

    cdef bint run_batch(self, object pairs, object stream, bint non_blocking) except -1:
        return batches.copy_batch(pairs, stream, non_blocking)

    cdef bint gains_from_batching(self, Tensor src, DType dtype, Device device) noexcept:
        cdef int to = device.dl.device_type, origin = src.buffer.device.dl.device_type
        cdef int host = to if origin == kDLCUDA else origin
        return (kDLCUDA in (origin, to) and host in (kDLCPU, kDLCUDAHost)
                and src.layout.size * min(src.dtype.itemsize, dtype.itemsize) <= LARGEST_BATCHED)

    cpdef object stream_handle(self, object stream, Device device):
        return stream_for(stream, device).handle

    cpdef adopt(self, Buffer buffer, object stream):
        cdef Stream home = stream_for(stream, buffer.device)
        check_managed(buffer.device)
        if has_new_releases():
            drain(home)
        if buffer.device.dl.device_type != kDLCUDAHost or stream is not None:
            pending_of(buffer).add_stream(home)

    cpdef publish(self, Buffer buffer, object stream):
        ordering.publish(buffer, as_stream(stream, ordinal_of(buffer)))

    cpdef record_stream(self, Buffer buffer, object stream):
        pending_of(buffer).record_stream(as_stream(stream, ordinal_of(buffer)))

    def note_work(self, Buffer buffer, stream):
        cdef Work work = ordering.new_work(stream, buffer)
        work.use(buffer)
        work.begin()
        work.end()

    cpdef wait_for_stream(self, object stream):
        cdef Stream named = as_stream(stream, context.current_ordinal())
        if named.is_capturing():
            raise DeviceError("a CUDA graph cannot capture the CPU's use of host memory")
        named.record().wait()

    cpdef trim(self):
        release_held()

    cpdef synchronize(self, Buffer buffer):
        cdef Stream stream = producer_stream(buffer)
        if stream is not None:
            pending_of(buffer).add_stream(stream)
        pending_of(buffer).wait(stream)
        drain(current_stream(ordinal_of(buffer)))

    def pin(self, Tensor tensor not None):
        return pin_in_place(tensor)


cdef int run_fused(Backend backend, Copy copy) except -1:
    cdef Pairs pairs = Pairs.__new__(Pairs)
    add_fused(pairs, copy)
    if pairs.fused.plans.empty() or batches.copy_batch(pairs, copy.stream, copy.non_blocking):
        return 0
    prepare_fused(copy)  # Refuses all but a copy between two GPUs.
    cdef bint narrows = copy.src.flags & SCALED or copy.dst.dtype.itemsize < copy.src.dtype.itemsize
    cdef Tensor values = gathered(copy, copy.dst.dtype if narrows else copy.src.dtype,
                                  copy.src.buffer.device)
    if copy.dst_index is not None:
        values = duplicate(values, values.dtype, copy.dst.buffer.device, False, copy.stream, True,
                           False)
    return backend.run(scattering(copy, copy.dst, values))


cdef int check_managed(Device device) except -1:
    if device.dl.device_type == kDLCUDAManaged and not driver.shares_managed_memory():
        raise DeviceError("managed memory is unsafe on this system, where the host faults if it "
                          "touches any while a GPU is busy; use device='cuda' or 'pinned'")
    return 0


cdef Stream stream_for(object stream, Device device):
    if device.dl.device_type == kDLCUDA:
        return stream_on(stream, device.dl.device_id)
    return as_stream(stream, context.current_ordinal())


# The CPU does this work, after all that it would have followed on `stream`.
cdef int wait_for_operands(Copy copy) except -1:
    cdef Stream named = as_stream(copy.stream, context.current_ordinal())
    cdef Tensor operand
    if copy.stream is not None:
        named.record().wait()
    for operand in (copy.dst, copy.src):
        if operand is not None and operand.buffer._pending is not None:
            operand.buffer._pending.wait(named)
    return drain(named)


cdef int queue_copy(Path path, Tensor dst, Tensor src, bint saturate, Stream stream) except -1:
    if src is None:
        return launch.launch_zero(<uintptr_t>dst.data,
                                  dense_bytes(dst.layout.size, dst.dtype, dst.flags),
                                  stream.ordinal, stream.handle)
    if (dst.flags | src.flags) & PACKED:
        return queue_repack(dst, src, stream)
    if path == ON_DEVICE:
        return launch_with_scratch(dst, src, saturate, stream)
    if path == STAGED_UP:
        return staging.upload(dst, src, saturate, stream)
    if path == STAGED_DOWN:
        return staging.download(dst, src, saturate, stream)
    if path == PEER:
        reach_peer(stream.ordinal, ordinal_of(dst.buffer) + ordinal_of(src.buffer) - stream.ordinal)
    return staging.move(dst, src, saturate, stream)


cdef int reach_peer(int ordinal, int peer) except -1:
    cdef Scope scope
    enter(ordinal, &scope)
    try:
        driver.enable_peer_access(ordinal, peer)
    finally:
        leave(&scope)
    return 0


cdef int launch_with_scratch(Tensor dst, Tensor src, bint saturate, Stream stream) except -1:
    cdef int64_t nbytes = launch.scratch_bytes(dst, src)
    cdef Buffer scratch
    if nbytes == 0:
        return launch.launch_copy(dst, src, saturate, stream.ordinal, stream.handle)
    # It is dropped here, and its allocation on this stream sees that it outlives the work.
    scratch = allocation.allocate(nbytes, device_from_dlpack(kDLCUDA, stream.ordinal), stream)
    launch.launch_copy(dst, src, saturate, stream.ordinal, stream.handle, <uintptr_t>scratch.data)
    cdef Pending pending = pending_of(scratch)
    # An event spares its release a wait for the whole device.
    if pending.recorded and not stream.lasting and not stream.is_capturing():
        pending.events, pending.recorded = (stream.record(),), ()
    return 0


cdef int queue_repack(Tensor dst, Tensor src, Stream stream) except -1:
    cdef uintptr_t to = <uintptr_t>dst.data, origin = <uintptr_t>src.data
    cdef int64_t count = dst.layout.size
    if dst.flags & PACKED:
        return launch.launch_pack(to, origin, count, dst.dtype.bits, stream.ordinal, stream.handle)
    return launch.launch_unpack(to, origin, count, dst.dtype.bits, stream.ordinal, stream.handle)


# Gathers on the source's device, crosses as one run of the narrower type, and scatters.
cdef int relay(Backend backend, Tensor dst, Tensor src, object stream, bint saturate) except -1:
    cdef DType crossing = dst.dtype if dst.dtype.itemsize <= src.dtype.itemsize else src.dtype
    if crossing is not src.dtype or src.flags & (LAZY | BYTE_STRIDES) or (
            not is_row_major(&src.layout)):
        src = duplicate(src, crossing, src.buffer.device, False, stream, True,
                        saturate and crossing is dst.dtype)
    if not staging.is_plain_run(dst, src):
        src = duplicate(src, crossing, dst.buffer.device, False, stream, True, False)
    return backend.run(new_copy(dst, src, stream, True, saturate))


BACKEND = CudaBackend()
