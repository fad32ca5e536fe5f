# The router: carries out the decision on one tensor.
#
# Its functions take the request, the object, that object's adapter, and the view that it read.

from interop.core.route import Route


cpdef object convert_one(Request request, Framework source, object obj, Tensor tensor):
    cdef Decision decision
    same = as_is(request, source, obj, tensor)
    if tensor is obj:
        tensor = held(tensor)
    decide(request, tensor, same is not None, &decision)
    return carry_out(request, tensor, same, traits_of(request, source, obj), &decision)


cpdef object explain_one(Request request, Framework source, object obj, Tensor tensor):
    cdef Decision decision
    tensor = held(tensor)
    decide(request, tensor, as_is(request, source, obj, tensor) is not None, &decision)
    return Route(decision.reason > SHARED, in_words(request, tensor, &decision))


cpdef object keep(Request request, Framework source, object obj):
    """The result for an object that has no values we can read, if its own framework was asked for.

    None if we would have to read it.
    """
    if source is not request.target or request.row_major:
        return None
    if request.dtype is not None or request.dtype_map is not None:
        try:
            dtype = as_dtype(getattr(obj, "dtype", None))
        except DTypeError:
            dtype = None
        if (request.dtype_for(dtype) is not dtype if dtype is not None
                else request.dtype is not None and not request.in_tree):
            return None
    result = source.keep(obj, request.device_given, request.copy is True)
    if result is None or (result is not obj and request.copy is False):
        return None
    if not request.explaining:
        return result
    return Route(result is not obj, f"it is already what {source.name} takes" if result is obj
                 else f"{source.name} copies it")


@cython.final
@cython.no_gc
cdef class Pending:
    """A result whose memory has been reserved. Fill `result`, and then `deliver` it."""

    @property
    def regions(self):
        """As for `PendingShards`. None stands for the whole tensor."""
        return {None: self}

    cpdef object deliver(self, Request request):
        """The target's tensor."""
        cdef Tensor tensor = self.result
        cdef Decision decision
        if self.narrowing is not None:
            decide(self.narrowing, tensor, False, &decision)
            return carry_out(self.narrowing, tensor, None, self.traits, &decision)
        if self.native is not None:
            if tensor.device.has_streams:  # Nothing else orders the framework's work after ours.
                tensor.synchronize()
            return self.native
        if request.runs_ahead:  # What a target takes can depend on the thread, as with JAX's x64.
            request.target.check(tensor, tensor.dtype, self.label)
        return hand_over_copy(request, tensor, self.label, self.traits)


cdef inline Pending new_pending(Request request, Device origin, object traits,
                                const Decision* decision):
    cdef Pending pending = Pending.__new__(Pending)
    pending.label, pending.traits = <Device>decision.label, traits
    pending.stream = work_stream(request, origin, <Device>decision.device)
    return pending


cpdef Pending reserve_result(Request request, TensorMeta meta, object model=None,
                             object allocate=None, bint as_source=False):
    """Memory for the result that `request` asks for, given values that `meta` describes.

    `model` is a source whose traits the result takes, such as which of JAX's devices it is on.
    `allocate(target's name, meta)` may provide ordinary host memory, as `Framework.allocate` does.
    With `as_source`, the memory is ours and unpacked, so that it can be converted in turn.
    """
    cdef Decision decision
    decide_new(request, meta, as_source, &decision)
    cdef DType dtype = <DType>decision.dtype
    cdef Device device = <Device>decision.device
    cdef Pending pending = new_pending(
        request, meta.device, traits_of(request, framework_of(model), model), &decision)
    if narrowed(request, meta.dtype, meta.device) is not None:
        # Whether the values fit can be seen only once they are here.
        pending.narrowing, pending.stream = request, None
        pending.result = allocate_tensor(&meta.draft.layout, meta.dtype, CPU, False, None)
        return pending
    allocated = None
    if not as_source and target_may_allocate(request, &decision):
        if allocate is not None and device is CPU and meta.draft.layout.size and (
                dtype.bits >= 8 and not dtype.is_object):
            allocated = allocate(request.target.name, meta)
        if allocated is None and request.target.accepts.has_traits:
            allocated = request.target.allocate(meta, dtype, device, pending.traits)
    if allocated is not None:
        pending.native, pending.result = allocated
        return pending
    pending.result = allocate_tensor(&meta.draft.layout, dtype, device, decision.packed,
                                     pending.stream, request.label, allocator_for(request, device))
    if decision.packed and meta.draft.layout.size * dtype.bits & 7:  # No stale trailing bits.
        write(new_copy(as_bytes(pending.result)[-1:], None, pending.stream, False, False))
    return pending


def check_reservable(Request request not None, TensorMeta meta not None):
    """Raise what `reserve_result` would with `as_source`, but allocate nothing."""
    cdef Decision decision
    decide_new(request, meta, True, &decision)


def convert_or_defer(Request request not None, Framework source, obj, Tensor tensor not None):
    """As `convert_one`, but a copy that gains from a batch is left Pending, for the caller to fill.

    For a request that runs ahead, the others are Pending too, and filled already.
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
    traits = traits_of(request, source, obj)
    if not batched and not request.runs_ahead:
        return carry_out(request, tensor, same, traits, &decision)
    cdef Pending pending = new_pending(request, tensor.device, traits, &decision)
    claim(tensor)
    if decision.reason <= SOURCE_COPIES and tensor.flags & COPIED:
        prepare_view(tensor, request.target)
        pending.result = tensor
        return pending
    tensor = as_copy_source(request, tensor)
    if batched:
        pending.source = tensor
        pending.result = allocate_tensor(&tensor.layout, dtype, device, False, pending.stream,
                                         request.label, allocator_for(request, device))
    else:
        pending.result = duplicate(tensor, dtype, device, decision.packed, pending.stream, False,
                                   request.saturate, request.label, allocator_for(request, device))
    return pending


def prepare_source(Request request not None, Tensor tensor not None):
    """The view to copy from, into part of a reserved result."""
    claim(tensor)
    if tensor.flags & PACKED:
        return duplicate(tensor, tensor.dtype, tensor.buffer.device, False, request.stream, False,
                         False)
    return as_copy_source(request, tensor)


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
    if not is_targets_own(request, source) or (request.device_given is not None and (
            traits_of(request, source, obj) != source.traits(obj, None))):
        return None
    return request.target.as_is(obj, tensor)


cdef inline bint is_targets_own(Request request, Framework source) noexcept:
    return source is request.target or (
        source is not None and source.types is request.target.types and len(source.types) > 0)


cdef inline object traits_of(Request request, Framework source, object obj):
    if not request.target.accepts.has_traits:
        return None
    return request.target.traits(obj if is_targets_own(request, source) else None,
                                 request.device_given)


# `tensor` must be our private view, because sharing it changes its flags.
cdef object carry_out(Request request, Tensor tensor, object same, object traits,
                      const Decision* decision):
    if decision.reason <= TARGET_COPIES and request.stream is not None:
        ready_on(tensor, request.stream, request.non_blocking)
    if decision.reason == ALREADY_THERE:
        return same
    claim(tensor)
    if decision.reason > TARGET_COPIES:
        return copy_over(request, as_copy_source(request, tensor), traits, decision)
    prepare_view(tensor, request.target)
    if decision.reason == SOURCE_COPIES:
        return hand_over_copy(request, tensor, <Device>decision.label, traits)
    return hand_over(request, tensor, <Device>decision.label, traits)


cdef object copy_over(Request request, Tensor src, object traits, const Decision* decision):
    cdef Device device = <Device>decision.device, label = <Device>decision.label
    cdef DType dtype = <DType>decision.dtype
    cdef Pending pending
    if request.target.accepts.has_traits and target_may_allocate(request, decision):
        allocated = request.target.allocate(src, dtype, device, traits)
        if allocated is not None:
            pending = new_pending(request, src.device, traits, decision)
            pending.native, pending.result = allocated
            write(new_copy(pending.result, src, pending.stream, False, request.saturate))
            return pending.deliver(request)
    stream = work_stream(request, src.device, device)
    dst = duplicate(src, dtype, device, decision.packed, stream, request.non_blocking,
                    request.saturate, request.label, allocator_for(request, device))
    return hand_over_copy(request, dst, label, traits)


cdef inline bint target_may_allocate(Request request, const Decision* decision) except -1:
    return decision.device == decision.label and (
        choose_allocator(request.allocator, <Device>decision.device) is None)


# A new GPU or pinned result belongs to the framework that gets it, unless the user chose otherwise.
cdef Allocator allocator_for(Request request, Device device):
    if device is CPU or choose_allocator(request.allocator, device) is not None:
        return request.allocator
    return request.target.allocator_for(device)


cdef inline Tensor as_copy_source(Request request, Tensor tensor):
    if normalises_bools(request, tensor) and request.dtype_for(tensor.dtype) is tensor.dtype:
        return as_true_bools(tensor)
    return tensor


# Readies a view for a target: it loses the flags of the import, and those that the target lacks.
cdef int prepare_view(Tensor tensor, Framework target) except -1:
    if target is not tensors:
        note_export(tensor.buffer)
    tensor.flags &= LASTING if target.accepts.readonly == HONOURED else LASTING & ~UNWRITABLE
    return 0


cdef inline object work_stream(Request request, Device origin, Device device):
    if request.stream is not None or (device is CPU and origin is CPU):
        return request.stream
    return request.target.stream_for_copy(device, origin)


cdef inline object hand_over(Request request, Tensor tensor, Device label, object traits):
    if label is not CPU or tensor.buffer.device is not CPU or tensor.buffer._pending is not None:
        tensor = relabelled(tensor, label)
        ready_for_target(request, tensor)
    if request.target.accepts.has_traits:
        return request.target.wrap_with(tensor, traits)
    return request.target.wrap(tensor)


cdef inline object hand_over_copy(Request request, Tensor tensor, Device label, object traits):
    if tensor.buffer.device is not CPU and (
            (label.has_streams and request.target.accepts.immutable)
            or tensor.buffer.allocator_name == request.target.name):
        tensor.flags |= COPIED
    return hand_over(request, tensor, label, traits)


# A Tensor orders its own later uses. Any other target needs the memory ready where it works.
cdef int ready_for_target(Request request, Tensor tensor) except -1:
    cdef Framework target = request.target
    if tensor.device.has_streams:
        current = target.current_stream(tensor.device)
        if request.stream is not None:
            make_ready(tensor, request.stream)
            backend = backend_for(tensor.device)
            if backend.is_capturing(request.stream) and not backend.is_capturing(current):
                return 0  # Work outside a graph cannot wait for work inside it.
        if current is not None:
            make_ready(tensor, current)
    elif target is not tensors and not is_opaque(tensor.device) and (
            not request.non_blocking or tensor.dtype.mask & target.accepts.copied):
        make_ready(tensor, None)
    return 0


methods.as_tensor = as_tensor
methods.hand_to = hand_to
