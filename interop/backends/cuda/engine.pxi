# The CUDA backend: the core's requests, carried out along the route that each copy takes.

from interop.backends.cuda import driver

cdef enum:
    # Past this many bytes, starting a transfer costs little beside the transfer itself.
    LARGEST_BATCHED = 1 << 20


@cython.internal
cdef class CudaBackend(Backend):
    cpdef Device resolve(self, Device device):
        if device.dl.device_id < 0:
            return device_from_dlpack(kDLCUDA, context.current_ordinal())
        context.check_ordinal(device.dl.device_id)
        check_managed(device)
        return device

    cpdef Buffer allocate(self, Py_ssize_t nbytes, Device device, object stream):
        return allocate(nbytes, device, stream)

    cpdef Buffer allocate_temporary(self, Py_ssize_t nbytes, Device device, object stream):
        cdef Buffer buffer = allocate(nbytes, device, stream)
        cdef Pending pending = pending_of(buffer)
        # Our own events cover its use, and a bare handle may be gone by the time it is released.
        if pending.free_stream is None:
            pending.recorded = ()
        pending.borrowers = ()
        return buffer

    cdef int run(self, Copy copy) except -1:
        if is_nothing(copy):
            return 0
        cdef Pairs pairs = pairs_of(copy)
        cdef Way way = way_of(pairs)
        cdef Work work = prepare(way, pairs, copy.stream, copy.non_blocking)
        if way == ON_HOST:
            wait_for_operands(pairs, copy.stream)
            return cpu.run(on_no_stream(copy))
        if way == RELAYED:
            return relay(self, copy)
        if not pairs.is_empty():
            return carry_out(way, pairs, work)
        work.begin()
        try:
            zero_or_repack(copy.dst, copy.src, work.stream)
        finally:
            work.end()
        return 0

    cdef int check(self, Copy copy) except -1:
        if is_nothing(copy):
            return 0
        return self.check_batch(pairs_of(copy), copy.stream, copy.non_blocking)

    cdef bint takes_batches(self, Device to, Device origin) except -1:
        return not (is_opaque(to) or is_opaque(origin)) and (
            to is origin or not to.dl.device_type == origin.dl.device_type == kDLCUDA)

    cdef int run_batch(self, object pairs, object stream, bint non_blocking) except -1:
        if (<Pairs?>pairs).is_empty():
            return 0
        cdef Way way = way_of(pairs)
        cdef Work work = prepare(way, pairs, stream, non_blocking)
        if way != ON_HOST:
            return carry_out(way, pairs, work)
        wait_for_operands(pairs, stream)
        return cpu.run_batch(pairs, None, False)

    cdef int check_batch(self, object pairs, object stream, bint non_blocking) except -1:
        prepare(way_of(pairs), pairs, stream, non_blocking)
        return 0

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
        publish(buffer, as_stream(stream, ordinal_of(buffer)))

    def lend(self, Buffer buffer, borrower, stream=None):
        if stream is not None:
            publish(buffer, as_stream(stream, ordinal_of(buffer)), not borrower.hides_streams)
        pending_of(buffer).add_borrower(borrower)

    def give_away(self, Buffer buffer):
        cdef Pending pending = pending_of(buffer)
        pending.borrowers = ()
        if buffer.device.has_streams:  # The framework's stream has waited for our work.
            pending.events = pending.recorded = ()
        else:
            buffer.owns_memory = False

    def is_capturing(self, stream):
        return as_stream(stream, context.current_ordinal()).is_capturing()

    def is_pinned(self, Tensor tensor):
        return is_pinned(tensor)

    cpdef record_stream(self, Buffer buffer, object stream):
        pending_of(buffer).record_stream(as_stream(stream, ordinal_of(buffer)))

    def note_work(self, Buffer buffer, stream):
        cdef Work work = new_work(stream, buffer)
        work.use(buffer)
        work.begin()
        work.end()

    cpdef wait_for_stream(self, object stream):
        cdef Stream named = as_stream(stream, context.current_ordinal())
        if named.is_capturing():
            raise DeviceError("a CUDA graph cannot capture the CPU's use of host memory; do this "
                              "outside the capture")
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


cdef int check_managed(Device device) except -1:
    if device.dl.device_type == kDLCUDAManaged and not driver.shares_managed_memory():
        raise DeviceError("managed memory is unsafe on this system, where the host faults if it "
                          "touches any while a GPU is busy; use device='cuda' or 'pinned'")
    return 0


cdef Stream stream_for(object stream, Device device):
    if device.dl.device_type == kDLCUDA:
        return stream_on(stream, device.dl.device_id)
    return as_stream(stream, context.current_ordinal())


# Whether it copies no element. Memory that we cannot touch is refused even then.
cdef bint is_nothing(Copy copy) except -1:
    cdef Tensor operand
    for operand in (copy.dst, copy.src):
        if operand is not None and is_opaque(operand.buffer.device):
            backend_for(operand.buffer.device).check(copy)
    for operand in (copy.dst, copy.src, copy.dst_index, copy.src_index):
        if operand is not None and operand.layout.size == 0:
            return True
    return False


# The CPU does this work, after all that it would have followed on `stream`.
cdef int wait_for_operands(Pairs pairs, object stream) except -1:
    cdef Stream named = as_stream(stream, context.current_ordinal())
    cdef Buffer buffer
    if stream is not None:
        named.record().wait()
    for buffer in pairs.written + pairs.read:
        if buffer._pending is not None:
            buffer._pending.wait(named)
    return drain(named)


cdef Copy on_no_stream(Copy copy):
    cdef Copy step = copy.between(copy.dst, copy.src)
    step.stream = None
    step.dst_index, step.src_index, step.axis = copy.dst_index, copy.src_index, copy.axis
    return step


cdef int zero_or_repack(Tensor dst, Tensor src, Stream stream) except -1:
    cdef int64_t count = dst.layout.size
    cdef uintptr_t to = <uintptr_t>dst.data
    if src is None:
        return launch.launch_zero(to, dense_bytes(count, dst.dtype, dst.flags), stream.ordinal,
                                  stream.handle)
    cdef uintptr_t origin = <uintptr_t>src.data
    if dst.flags & PACKED:
        return launch.launch_pack(to, origin, count, dst.dtype.bits, stream.ordinal, stream.handle)
    return launch.launch_unpack(to, origin, count, dst.dtype.bits, stream.ordinal, stream.handle)


# Gathers on the source's GPU, crosses as one run of the narrower type, and scatters.
cdef int relay(Backend backend, Copy copy) except -1:
    cdef Tensor dst = copy.dst, values = copy.src
    cdef DType crossing = scratch_dtype(values, dst.dtype)
    if dst.dtype.itemsize <= crossing.itemsize:
        crossing = dst.dtype
    if (crossing is not values.dtype or copy.src_index is not None
            or values.flags & (LAZY | BYTE_STRIDES | PACKED) or not is_row_major(&values.layout)):
        values = gathered(copy, crossing, values.buffer.device)
    if not is_run_of_bytes(pairs_of(scattering(copy, dst, values))):
        values = duplicate(values, crossing, dst.buffer.device, False, copy.stream, True, False)
    return backend.run(scattering(copy, dst, values))


BACKEND = CudaBackend()
