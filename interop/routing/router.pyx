"""The router: carries out the decision on one tensor.

Its functions take the request, the object, that object's adapter, and the view that it read.
"""

cimport cython

from interop.copying.readiness cimport make_ready, ready_on
from interop.copying.writing cimport duplicate
from interop.core.backend cimport Backend, backend_between, is_opaque
from interop.core.creation cimport allocate_tensor
from interop.core.device cimport CPU
from interop.core.dtype cimport DType
from interop.core.methods cimport methods
from interop.core.tensor cimport LASTING, PACKED, READONLY, UNWRITABLE, held, relabelled
from interop.dlpack.importing cimport claim
from interop.routing.decision cimport (
    ALREADY_THERE,
    SHARED,
    TARGET_COPIES,
    Decision,
    decide,
    in_words,
)
from interop.routing.framework cimport (
    FORGOTTEN,
    HONOURED,
    Accepts,
    lock_source,
    target_named,
    tensors,
)
from interop.routing.request cimport new_request

from interop.core.route import Route


cpdef object convert_one(Request request, Framework source, object obj, Tensor tensor):
    cdef Decision decision
    same = as_is(request, source, obj, tensor)
    if tensor is obj:
        tensor = held(tensor)
    decide(request, tensor, same is not None, &decision)
    return carry_out(request, tensor, same, &decision)


cpdef object explain_one(Request request, Framework source, object obj, Tensor tensor):
    cdef Decision decision
    tensor = held(tensor)
    decide(request, tensor, as_is(request, source, obj, tensor) is not None, &decision)
    return Route(decision.reason > SHARED, in_words(request, tensor, &decision))


@cython.final
@cython.no_gc
cdef class Deferred:
    """A result that the target has not been given yet."""


def convert_or_defer(Request request not None, Framework source, obj, Tensor tensor not None):
    """As `convert_one`, but a copy that gains from a batch is Deferred, for the caller to fill.

    For a request that runs ahead, the others are Deferred too, and filled already.
    """
    cdef Decision decision
    same = as_is(request, source, obj, tensor)
    tensor = held(tensor)
    decide(request, tensor, same is not None, &decision)
    cdef DType dtype = <DType>decision.dtype
    cdef Device device = <Device>decision.device
    cdef Backend backend = backend_between(device, tensor.buffer.device)
    cdef bint batched = (
        decision.reason > TARGET_COPIES and not decision.packed and not tensor.flags & PACKED
        and backend.gains_from_batching(tensor, dtype, device))
    if not batched and not request.runs_ahead:
        return carry_out(request, tensor, same, &decision)
    cdef Deferred deferred = Deferred.__new__(Deferred)
    deferred.label, deferred.stream = <Device>decision.label, work_stream(request, tensor, device)
    claim(tensor)
    if batched:
        deferred.source = tensor
        deferred.result = allocate_tensor(&tensor.layout, dtype, device, False, deferred.stream,
                                          request.label, request.allocator)
    else:
        deferred.result = duplicate(tensor, dtype, device, decision.packed, deferred.stream, False,
                                    request.saturate, request.label, request.allocator)
    return deferred


def deliver(Request request not None, Deferred deferred not None):
    """The target's tensor for a result that has been filled."""
    cdef Tensor tensor = deferred.result
    if request.runs_ahead:  # What a target takes can depend on the thread, as JAX's x64 mode does.
        request.target.check(tensor, tensor.dtype, deferred.label)
    return hand_over(request, tensor, deferred.label)


cdef object hand_to(Tensor tensor, str target, object copy):
    cdef Request request = new_request(target_named(target), None, None, copy, None)
    return convert_one(request, tensors, tensor, tensor)


cdef Tensor as_tensor(Tensor tensor, object dtype, object device, object copy, object stream,
                      bint non_blocking, bint saturate, str label):
    cdef Request request = new_request(tensors, dtype, device, copy, stream)
    request.label = label
    request.non_blocking = non_blocking
    request.saturate = saturate
    return convert_one(request, tensors, tensor, tensor)


# `obj`, if it is already what the target would make of `tensor`. Otherwise None.
cdef inline object as_is(Request request, Framework source, object obj, Tensor tensor):
    return source.as_is(obj, tensor) if source is request.target else None


# `tensor` is no user's, since lending it changes its flags.
cdef object carry_out(Request request, Tensor tensor, object same, const Decision* decision):
    cdef Device device = <Device>decision.device
    if decision.reason <= TARGET_COPIES and request.stream is not None:
        ready_on(tensor, request.stream, request.non_blocking)
    if decision.reason == ALREADY_THERE:
        return same
    claim(tensor)
    if decision.reason > TARGET_COPIES:
        tensor = duplicate(tensor, <DType>decision.dtype, device, decision.packed,
                           work_stream(request, tensor, device), request.non_blocking,
                           request.saturate, request.label, request.allocator)
    else:
        lend(tensor, &request.target.accepts)
    return hand_over(request, tensor, <Device>decision.label)


# Readies a view for a target: it loses the flags of the import, and those that the target lacks.
cdef int lend(Tensor tensor, const Accepts* accepts) except -1:
    if accepts.locks_source:
        lock_source(tensor.buffer)
    if accepts.readonly == FORGOTTEN and tensor.flags & READONLY:
        tensor.buffer.lend_readonly()
    tensor.flags &= LASTING if accepts.readonly == HONOURED else LASTING & ~UNWRITABLE
    return 0


cdef inline object work_stream(Request request, Tensor tensor, Device device):
    if request.stream is not None or (device is CPU and tensor.device is CPU):
        return request.stream
    return request.target.stream_for_copy(device, tensor.device)


cdef inline object hand_over(Request request, Tensor tensor, Device label):
    if tensor.buffer.device is not CPU or tensor.buffer._pending is not None:
        tensor = relabelled(tensor, label)
        ready_for_target(request, tensor)
    return request.target.wrap(tensor)


# A Tensor orders its own later uses. Any other target needs the memory ready where it works.
cdef int ready_for_target(Request request, Tensor tensor) except -1:
    cdef Framework target = request.target
    if tensor.device.has_streams:
        for stream in (request.stream, target.current_stream(tensor.device)):
            if stream is not None:
                make_ready(tensor, stream)
    elif target is not tensors and not is_opaque(tensor.device) and (
            not request.non_blocking or tensor.dtype.mask & target.accepts.copied):
        make_ready(tensor, None)
    return 0


methods.as_tensor = as_tensor
methods.hand_to = hand_to
