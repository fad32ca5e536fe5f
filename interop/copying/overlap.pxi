# Which tensors may share a byte. Every such question goes to `kernels/plan/conflicts.cpp`.


cpdef list find_overlaps(list written, list read):
    """For each tensor of `written`, then of `read`: whether it may share a byte with another, of
    which at least one is written."""
    cdef Batch footprints
    cdef list ends = []
    for tensor in written:
        add_footprint(footprints, tensor, True)
        ends.append(footprints.items().size())
    for tensor in read:
        for part in memory_of(tensor):
            add_footprint(footprints, part, False)
        ends.append(footprints.items().size())
    cdef list conflicts = find_conflicts(footprints)
    return [True in conflicts[start:end] for start, end in zip([0, *ends], ends)]


# Whether no destination can share a byte with another, or with anything that is read.
cdef bint are_independent(list copies) except -1:
    cdef Batch footprints
    for copy in copies:
        add_footprints(footprints, copy)
    cdef vector[cpp_bool] conflicts = find_conflicts(footprints)
    return not any(conflicts)


# Adds an item for each tensor that a copy writes or reads.
cdef int add_footprints(Batch& footprints, Copy copy) except -1:
    add_footprint(footprints, copy.dst, True)
    for tensor in all_read_by(copy):
        add_footprint(footprints, tensor, False)
    return 0


cdef list all_read_by(Copy copy):
    cdef list read = [] if moves_other_rows(copy) else memory_of(copy.src)
    return read + [index for index in (copy.dst_index, copy.src_index) if index is not None]


# Whether it is a copy within one tensor, none of whose rows is both read and written.
cdef bint moves_other_rows(Copy copy) except -1:
    cdef Tensor dst = copy.dst, src = copy.src
    if (copy.dst_index is None or copy.src_index is None or dst.data != src.data
            or dst.dtype is not src.dtype or (dst.flags | src.flags) & (PACKED | BYTE_STRIDES)
            or not same_shape(&dst.layout, &src.layout) or dst.strides != src.strides):
        return False
    cdef int64_t extent = dst.layout.shape[copy.axis]
    return not share_a_position(index_over(copy.dst_index, extent),
                                index_over(copy.src_index, extent), copy.dst_index.layout.size)


# Adds a copy that has the tensor as one side, and as the other, an address of its own.
cdef int add_footprint(Batch& footprints, Tensor tensor, bint written) except -1:
    cdef int64_t strides[MAX_AXES]
    cdef int64_t zeros[MAX_AXES]
    cdef char* data = tensor.data
    cdef char* nowhere = <char*>(-32 * <intptr_t>(footprints.items().size() + 1))
    cdef CopyRequest request
    cdef CopyPlan plan
    cdef Span span
    cdef int64_t nbytes
    cdef int axis
    request.ndim, request.shape = tensor.layout.ndim, tensor.layout.shape
    for axis in range(request.ndim):
        zeros[axis] = 0
        strides[axis] = tensor.layout.strides[axis] * (
            1 if tensor.flags & BYTE_STRIDES else tensor.dtype.itemsize)
    if tensor.flags & PACKED:
        span_of(tensor, &span)
        data, nbytes = data + span.begin, span.end - span.begin
        request.ndim, request.shape, strides[0], zeros[0] = 1, &nbytes, 1, 0
    request.dst, request.src = (data if written else nowhere), (nowhere if written else data)
    request.dst_strides = &strides[0] if written else &zeros[0]
    request.src_strides = &zeros[0] if written else &strides[0]
    request.conversion = Conversion(tensor.dtype.scalar, False, False, False, tensor.dtype.scalar,
                                    False)
    make_plan(request, plan)
    footprints.add(plan)
    return 0
