# Carries out a checked copy, in the steps that a backend takes.


cdef int write(Copy copy) except -1:
    cdef Tensor dst = copy.dst, values
    if copy.src is None:
        return run(copy)
    if dst.flags & LAZY:
        # Each lazy step undoes itself, so applying it to the values gives what must be stored.
        values = gathered(copy, dst.dtype, dst.device)
        values.flags |= dst.flags & LAZY
        return write(scattering(copy, with_flags(dst, dst.flags & ~LAZY), values))
    if dst.dtype.is_object:
        return write_objects(copy)
    if dst.flags & PACKED:
        return write_packed(copy)
    if copy.src.flags & PACKED and dst.layout.size:
        check_repack(copy.src, dst.dtype, False)
    if (copy.src.flags & PACKED or is_fused(copy)) and not are_independent([copy]):
        values = gathered(copy, scratch_dtype(copy.src, dst.dtype), copy.src.buffer.device)
        copy = scattering(copy, dst, values)
        if copy.dst_index is not None:  # It too may lie in the destination.
            copy.dst_index = duplicate(copy.dst_index, copy.dst_index.dtype, CPU, False, None,
                                       False, False)
    return run(copy)


# The values that the copy reads, in a new, unpacked tensor.
cdef Tensor gathered(Copy copy, DType dtype, Device device):
    cdef Draft draft
    cdef Layout* layout = draft_from(&draft, &copy.src.layout)
    if copy.src_index is not None:
        layout.shape[copy.axis] = copy.src_index.layout.size
    cdef Copy step = new_copy(allocate_tensor(layout, dtype, device, False, copy.stream), copy.src,
                              copy.stream, False, copy.saturate and dtype is copy.dst.dtype)
    step.src_index, step.axis = copy.src_index, copy.axis
    write(step)
    return step.dst


# The rest of a copy whose values have been gathered.
cdef Copy scattering(Copy copy, Tensor dst, Tensor values):
    cdef Copy step = copy.between(dst, values)
    step.saturate = copy.saturate and values.dtype is not dst.dtype
    step.dst_index, step.axis = copy.dst_index, copy.axis
    return step


cdef int write_objects(Copy copy) except -1:
    cdef Tensor dst = copy.dst, src = copy.src
    if copy.dst_index is None and copy.src_index is None:
        return copy_objects(dst, src)
    if dst.buffer is src.buffer:
        src = duplicate(src, src.dtype, CPU, False, None, False, False)
    cdef tuple before = (slice(None),) * copy.axis
    dst_rows = range(dst.shape[copy.axis]) if copy.dst_index is None else copy.dst_index.tolist()
    src_rows = range(src.shape[copy.axis]) if copy.src_index is None else copy.src_index.tolist()
    for to, origin in zip(dst_rows, src_rows):
        copy_objects(dst[(*before, to)], src[(*before, origin)])
    return 0


cdef inline int run(Copy copy) except -1:
    return backend_of(copy).run(copy)


cdef Tensor duplicate(Tensor src, DType dtype, Device device, bint packed, object stream,
                      bint non_blocking, bint saturate, str label=None,
                      Allocator allocator=None):
    cdef Tensor result = allocate_tensor(&src.layout, dtype, device, packed, stream, label,
                                         allocator)
    if packed and result.layout.size * dtype.bits & 7:
        run(new_copy(as_bytes(result)[-1:], None, stream, False, False))  # No stale trailing bits.
    write(new_copy(result, src, stream, non_blocking, saturate))
    return result


cdef int write_packed(Copy copy) except -1:
    cdef Tensor dst = copy.dst, src = copy.src, whole
    cdef bint indexed = copy.dst_index is not None or copy.src_index is not None
    cdef bint same_type = dst.dtype is src.dtype and not src.flags & LAZY
    if dst.layout.size == 0:
        return 0
    check_repack(src, dst.dtype, True)
    if same_type and not indexed and is_row_major(&src.layout):
        if is_whole_packed_bytes(src):
            return run(new_copy(as_bytes(dst), as_bytes(src), copy.stream, copy.non_blocking,
                                False))
        if (not src.flags & PACKED and dst.buffer.device is src.buffer.device
                and are_independent([copy])):
            return repack(dst, src, copy.stream)
    if same_type and indexed and src.flags & PACKED and copy.axis < dst.layout.ndim - 1:
        step = over_bytes(copy)
        if step is not None:
            return write(step)
    whole = gathered(copy, dst.dtype, dst.buffer.device)
    if copy.dst_index is not None:  # A row that is written may share a byte with one that is not.
        src, whole = whole, duplicate(dst, dst.dtype, dst.buffer.device, False, copy.stream, False,
                                      False)
        write(scattering(copy, whole, src))
    return repack(dst, whole, copy.stream)


# The same copy between two packed tensors, if the rows of both are whole bytes. Otherwise None.
cdef Copy over_bytes(Copy copy):
    cdef DType uint8 = as_dtype("uint8")
    cdef Copy step
    try:
        step = scattering(copy, view(copy.dst, uint8), view(copy.src, uint8))
    except (DTypeError, LayoutError):
        return None
    step.src_index = copy.src_index
    return step


cdef int repack(Tensor dst, Tensor src, object stream) except -1:
    return run(new_copy(dst, src, stream, False, False))
