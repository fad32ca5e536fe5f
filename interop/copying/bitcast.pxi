# `Tensor.bitcast`: the same bits as another type, by a copy where no view will do.


cdef Tensor bitcast(Tensor tensor, DType dtype, object shape, object stream):
    check_has_bits(tensor.dtype, dtype, "bitcast")
    check_stream(stream)
    cdef Draft draft
    cdef Layout* layout = start_draft(&draft)
    cdef int flags
    if shape is None:
        flags = flags_as(tensor, dtype)
        shape_as_tensorflow(tensor, dtype, item_bits(dtype, flags), layout)
    else:
        flags = shape_of_equal_bytes(tensor, dtype, shape, layout)
    set_row_major(layout)
    if not is_row_major(&tensor.layout) and not find_strides(
            tensor, item_bits(dtype, flags), layout):
        tensor = duplicate(tensor, tensor.dtype, tensor.device, tensor.flags & PACKED, stream,
                           False, False, "bitcast")
        flags &= PACKED
    else:
        ready_on(tensor, stream, False)
    return new_view(tensor, tensor.data, dtype, layout, flags)


cdef int shape_as_tensorflow(Tensor tensor, DType dtype, int bits, Layout* layout) except -1:
    cdef int old_bits = item_bits(tensor.dtype, tensor.flags)
    cdef int axis
    check_widths(tensor, dtype, old_bits, bits)
    for axis in range(tensor.layout.ndim):
        append_axis(layout, tensor.layout.shape[axis], 0)
    if bits < old_bits:
        append_axis(layout, old_bits // bits, 0)
    elif bits > old_bits:
        if layout.ndim == 0 or layout.shape[layout.ndim - 1] != bits // old_bits:
            raise LayoutError(f"{tensor.dtype} to {dtype} needs a last axis of {bits // old_bits}, "
                              f"but the shape is {tensor.shape}; pass the shape that you want")
        layout.ndim -= 1
    return count_elements(layout, dtype.itemsize)


# Returns the result's flags: the shape says whether a sub-byte result is packed.
cdef int shape_of_equal_bytes(Tensor tensor, DType dtype, object shape, Layout* layout) except -1:
    cdef int64_t nbytes = dense_bytes(tensor.layout.size, tensor.dtype, tensor.flags)
    cdef int flags = tensor.flags & ~PACKED
    fill_unknown_size(layout, shape, nbytes // dtype.itemsize)
    count_elements(layout, dtype.itemsize)
    if dense_bytes(layout.size, dtype, flags) == nbytes:
        return flags
    if dtype.bits < 8 and dense_bytes(layout.size, dtype, PACKED) == nbytes:
        return flags | PACKED
    raise LayoutError(f"{tensor.dtype} {tensor.shape} has {nbytes} bytes, but {dtype} {shape} "
                      f"needs {dense_bytes(layout.size, dtype, flags)}")


# Sets strides that view a strided tensor in the given shape, by way of a trailing axis that counts
# units of the narrower type. Leaves the layout alone where there are none.
cdef bint find_strides(Tensor tensor, int bits, Layout* layout) except -1:
    cdef int old_bits = item_bits(tensor.dtype, tensor.flags)
    cdef int unit = min(old_bits, bits)
    cdef Draft old_draft, draft
    cdef Layout* old = draft_from(&old_draft, &tensor.layout)
    cdef Layout* units = draft_from(&draft, layout)
    cdef int axis
    if max(old.ndim, layout.ndim) == MAX_AXES or max(old_bits, bits) % unit:
        return False
    append_axis(old, 1, 1)
    rescale(old, old_bits, unit)
    append_axis(units, bits // unit, 1)
    count_elements(old, 1)
    count_elements(units, 1)
    if old.size != units.size or not restride(old, units) or not rescale(units, unit, bits):
        return False
    for axis in range(layout.ndim):
        layout.strides[axis] = units.strides[axis]
    return True


methods.bitcast = bitcast
