"""Which way a copy goes, on which stream, and all the reasons to refuse it."""

from libc.stdint cimport uintptr_t

cimport interop.backends.cuda.context as context
cimport interop.backends.cuda.fused_copies as fused_copies
from interop.backends.cuda.context cimport PINNED, Memory, Scope, enter, leave
from interop.backends.cuda.kernels.launch cimport scratch_bytes
from interop.backends.cuda.ordering cimport new_work, ordinal_of
from interop.backends.cuda.staging cimport is_plain_run
from interop.backends.cuda.streams cimport as_stream
from interop.copying.batching cimport Pairs, add_fused
from interop.core.backend cimport backend_for, is_host_visible, is_opaque
from interop.core.device cimport Device
from interop.core.dlpack_abi cimport kDLCUDAHost, kDLCUDAManaged
from interop.core.layout cimport Span
from interop.core.tensor cimport Tensor, span_of

from interop.errors import DeviceError


cdef Path path_of(Copy copy) except *:
    cdef Tensor dst = copy.dst, src = copy.dst if copy.src is None else copy.src
    cdef Device to = dst.buffer.device, origin = src.buffer.device
    if is_opaque(to) or is_opaque(origin):
        backend_for(to if is_opaque(to) else origin).check(copy)  # Refuses.
    if dst.layout.size == 0:
        return NO_ELEMENTS
    if to is origin and to.dl.device_type != kDLCUDAHost:
        return ON_DEVICE
    if is_host_visible(to) and is_host_visible(origin):
        return ON_HOST
    if to.dl.device_type == kDLCUDAManaged or origin.dl.device_type == kDLCUDAManaged:
        return ON_DEVICE
    if not is_host_visible(to) and not is_host_visible(origin):
        # No kernel crosses: enabling peer access does not reach stream-ordered or mapped memory.
        return PEER if is_plain_run(dst, src) else RELAYED
    if scratch_bytes(dst, src):
        return THROUGH_COPY
    if is_host_visible(origin):
        return DIRECT if is_pinned(src, ordinal_of(dst.buffer)) else STAGED_UP
    return DIRECT if is_pinned(dst, ordinal_of(src.buffer)) else STAGED_DOWN


# torch and NumPy call their pinned memory plain CPU memory, so the driver is asked.
cdef bint is_pinned(Tensor host, int ordinal) except -1:
    cdef Memory memory
    cdef Scope scope
    cdef Span span
    span_of(host, &span)
    enter(ordinal, &scope)
    try:
        context.locate(<uintptr_t>(host.data + span.begin), span.end - span.begin, &memory)
    finally:
        leave(&scope)
    return memory.kind == PINNED and memory.covers


# The copy's Work, not yet begun, or None if it has no stream. Nothing is queued or written.
cdef Work prepare(Path path, Copy copy):
    cdef Tensor dst = copy.dst, src = copy.dst if copy.src is None else copy.src
    if path == NO_ELEMENTS:
        return None
    if path == ON_HOST:
        if as_stream(copy.stream, context.current_ordinal()).is_capturing():
            raise uncapturable("a write by the CPU to host memory")
        return None
    cdef bint to_host = is_host_visible(dst.buffer.device)
    cdef bint touches_host = to_host or is_host_visible(src.buffer.device)
    cdef Work work = new_work(copy.stream, src.buffer if to_host else dst.buffer,
                              src.buffer if path == PEER else None)
    if path == RELAYED and (work.capturing or new_work(copy.stream, src.buffer).capturing):
        raise uncapturable("a cast or a strided copy between two GPUs")
    if work.capturing:
        if path in (STAGED_UP, STAGED_DOWN, THROUGH_COPY):
            raise uncapturable("a copy that is staged by the host; use pinned memory, "
                               "and pass non_blocking=True")
        if path == DIRECT and not copy.non_blocking:
            raise uncapturable("a wait by the host; pass non_blocking=True")
    elif path in (DIRECT, ON_DEVICE):
        work.host_waits = touches_host and not copy.non_blocking
    else:
        work.host_waits = path == STAGED_DOWN
    if path != STAGED_DOWN:
        work.use(dst.buffer)
    if path != STAGED_UP and src.buffer is not dst.buffer:
        work.use(src.buffer)
    return work


# Raises if a fused copy would be refused.
cdef int prepare_fused(Copy copy) except -1:
    cdef Device to = copy.dst.buffer.device, origin = copy.src.buffer.device
    cdef Pairs pairs = Pairs.__new__(Pairs)
    cdef fused_copies.Crossing crossing
    if is_opaque(to) or is_opaque(origin):
        backend_for(to if is_opaque(to) else origin).check(copy)
    add_fused(pairs, copy)
    if pairs.fused.plans.empty():
        return 0
    if is_host_visible(to) and is_host_visible(origin) and not (
            to is origin and to.dl.device_type == kDLCUDAManaged):
        prepare(ON_HOST, copy)
    elif to is origin or is_host_visible(to) or is_host_visible(origin):
        fused_copies.prepare(pairs, copy.stream, copy.non_blocking, &crossing)
    elif (new_work(copy.stream, copy.dst.buffer).capturing
          or new_work(copy.stream, pairs.read[0]).capturing):
        raise uncapturable("a cast or a strided copy between two GPUs")
    return 0


cdef object uncapturable(str what):
    return DeviceError(f"a CUDA graph cannot capture {what}")
