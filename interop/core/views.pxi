# Views: indexing, permuting, reshaping, broadcasting, and the same bytes as another type.


cdef Tensor select(Tensor tensor, object index):
    cdef tuple items = index if type(index) is tuple else (index,)
    cdef const Layout* old = &tensor.layout
    cdef Draft draft
    cdef Layout* layout = start_draft(&draft)
    cdef int64_t offset = 0
    cdef int axis = 0
    cdef Py_ssize_t skipped = count_skipped_axes(items, old.ndim)
    for item in items:
        if item is None:
            append_axis(layout, 1, 1)
        elif item is Ellipsis:
            axis = keep_axes(old, axis, axis + skipped, layout)
        else:
            if type(item) is slice:
                offset += slice_axis(item, old.shape[axis], old.strides[axis], layout)
            else:
                offset += position(item, axis, old.shape[axis]) * old.strides[axis]
            axis += 1
    keep_axes(old, axis, old.ndim, layout)
    count_elements(layout, tensor.dtype.itemsize)
    return view_from(tensor, offset if layout.size else 0, layout)


# A view that starts `offset` further on, in the units of the tensor's strides.
cdef inline Tensor view_from(Tensor tensor, int64_t offset, const Layout* layout):
    if tensor.flags & SCALED:
        tensor = new_view(tensor, NULL, tensor.dtype, layout, tensor.flags)
        tensor.position += offset
        return tensor
    offset *= 8 if tensor.flags & BYTE_STRIDES else item_bits(tensor.dtype, tensor.flags)
    if offset & 7:
        raise LayoutError(f"this view of packed {tensor.dtype} would start inside a byte; unpack "
                          "it first, with .numpy() or a cast to a wider type")
    return new_view(tensor, tensor.data + (offset >> 3), tensor.dtype, layout, tensor.flags)


cdef Py_ssize_t count_skipped_axes(tuple items, int ndim) except -1:
    cdef Py_ssize_t used = 0, ellipses = 0
    for item in items:
        ellipses += item is Ellipsis
        used += item is not Ellipsis and item is not None
    if ellipses > 1:
        raise IndexingError("an index may have only one ellipsis")
    if used > ndim:
        raise IndexingError(f"{used} indices are too many for {ndim} axes")
    return ndim - used


cdef int keep_axes(const Layout* old, int begin, int end, Layout* layout) except -1:
    cdef int axis
    for axis in range(begin, end):
        append_axis(layout, old.shape[axis], old.strides[axis])
    return end


# Appends the sliced axis and returns the offset of its first element.
cdef int64_t slice_axis(object item, int64_t size, int64_t stride, Layout* layout) except? -1:
    cdef Py_ssize_t start = 0, stop = 0, step = 0, length = 0
    try:
        PySlice_GetIndicesEx(item, size, &start, &stop, &step, &length)
    except ValueError as error:
        raise LayoutError(f"bad index {item}: {error}") from None
    except TypeError as error:
        raise IndexingError(f"bad index {item}: {error}") from None
    append_axis(layout, length, stride * step if length > 1 else stride)
    return start * stride if length else 0


cdef int64_t position(object item, int axis, int64_t size) except -1:
    try:
        number = None if isinstance(item, bool) else PyNumber_Index(item)
    except TypeError:
        number = None
    if number is None:
        raise IndexingError(f"only integers, slices, None and ... give a view, not {item!r}; to "
                            "pick rows by position, use interop.take")
    if not -size <= number < size:
        raise IndexingError(f"index {number} is out of range for axis {axis}, of size {size}")
    return number + size if number < 0 else number


cdef Tensor permute(Tensor tensor, object axes):
    cdef const Layout* old = &tensor.layout
    cdef int64_t order[MAX_AXES]
    cdef Draft draft
    cdef Layout* layout = draft_from(&draft, old)
    cdef int count = parse_axes(axes, order, "permute")
    cdef uint64_t seen = 0
    cdef int placed = 0
    cdef int64_t axis
    while placed < count:
        axis = order[placed] + old.ndim if order[placed] < 0 else order[placed]
        if not 0 <= axis < old.ndim or seen >> axis & 1:
            break
        seen |= (<uint64_t>1) << axis
        layout.shape[placed] = old.shape[axis]
        layout.strides[placed] = old.strides[axis]
        placed += 1
    if placed != count or count != old.ndim:
        raise LayoutError(f"{as_tuple(order, count)} is not a permutation of {old.ndim} axes")
    return new_view(tensor, tensor.data, tensor.dtype, layout, tensor.flags)


cdef Tensor reshape(Tensor tensor, object shape):
    cdef Draft draft
    cdef Layout* layout = start_draft(&draft)
    fill_unknown_size(layout, shape, tensor.layout.size)
    count_elements(layout, tensor.dtype.itemsize)
    if layout.size != tensor.layout.size:
        raise LayoutError(f"cannot reshape {tensor.layout.size} elements to {shape}")
    if not restride(&tensor.layout, layout):
        raise LayoutError(f"shape {tensor.shape} with strides {tensor.strides} cannot be viewed as "
                          f"{shape}; call .contiguous() first")
    return new_view(tensor, tensor.data, tensor.dtype, layout, tensor.flags)


# Parses a shape, and sets a size of -1 so that it holds about `count` elements.
cdef int fill_unknown_size(Layout* layout, object shape, long long count) except -1:
    cdef int axis
    layout.ndim = parse_axes(shape, layout.shape, "a shape")
    for axis in range(layout.ndim):
        if layout.shape[axis] == -1:
            layout.shape[axis] = 1
            count_elements(layout, 1)
            if layout.size == 0:
                raise LayoutError(f"the -1 in {shape} could be any size, since another size is 0")
            layout.shape[axis] = count // layout.size
    return 0


# Finds strides for `wanted`, which has the size of `old`, that visit the same elements in order.
cdef bint restride(const Layout* old, Layout* wanted) noexcept:
    # Old axes merge into runs with one step each. A new axis must lie inside a run.
    cdef int64_t left = 1, step = 1, reach = 0
    cdef int source = old.ndim - 1
    cdef int axis
    if old.size == 0:
        set_row_major(wanted)
        return True
    for axis in range(wanted.ndim - 1, -1, -1):
        while left % wanted.shape[axis]:
            if left == 1:
                step = old.strides[source]
            elif old.shape[source] != 1 and (mul_overflows(left, step, &reach)
                                             or reach != old.strides[source]):
                return False
            left *= old.shape[source]
            source -= 1
        wanted.strides[axis] = step
        left //= wanted.shape[axis]
        step *= wanted.shape[axis]
    return True


cdef Tensor broadcast(Tensor tensor, const Layout* shape):
    cdef const Layout* old = &tensor.layout
    cdef Draft draft
    cdef Layout* layout = draft_from(&draft, shape)
    cdef int added = layout.ndim - old.ndim
    cdef bint fits = added >= 0
    cdef int axis
    for axis in range(layout.ndim if fits else 0):
        layout.strides[axis] = 0
        if axis >= added and old.shape[axis - added] == layout.shape[axis]:
            layout.strides[axis] = old.strides[axis - added]
        elif axis >= added and old.shape[axis - added] != 1:
            fits = False
    if not fits:
        raise LayoutError(f"cannot broadcast shape {tensor.shape} to "
                          f"{as_tuple(layout.shape, layout.ndim)}")
    return new_view(tensor, tensor.data, tensor.dtype, layout, tensor.flags)


cdef int check_has_bits(DType old, DType dtype, str wanted) except -1:
    if old.is_object | dtype.is_object:
        raise no_bytes(old if old.is_object else dtype, wanted)
    return 0


cdef Tensor view(Tensor tensor, DType dtype):
    check_has_bits(tensor.dtype, dtype, "view")
    cdef int flags = flags_as(tensor, dtype)
    cdef int old_bits = item_bits(tensor.dtype, tensor.flags), bits = item_bits(dtype, flags)
    cdef Draft draft
    if old_bits == bits:
        return new_view(tensor, tensor.data, dtype, &tensor.layout, flags)
    cdef Layout* layout = draft_from(&draft, &tensor.layout)
    check_widths(tensor, dtype, old_bits, bits)
    if layout.ndim == 0:
        raise LayoutError(f"a 0-d {tensor.dtype} has no axis to rescale as {dtype}; use bitcast")
    if bits > old_bits and layout.shape[layout.ndim - 1] % (bits // old_bits):
        raise LayoutError(f"a last axis of {layout.shape[layout.ndim - 1]} {tensor.dtype} is not a "
                          f"whole number of {dtype}; to convert the values, use astype")
    if not rescale(layout, old_bits, bits):
        raise LayoutError(f"{tensor.dtype} with strides {tensor.strides} cannot be viewed as "
                          f"{dtype}; use bitcast, or call .contiguous() first")
    count_elements(layout, dtype.itemsize)
    return new_view(tensor, tensor.data, dtype, layout, flags)


# A contiguous tensor's memory, as one axis of uint8.
cdef Tensor as_bytes(Tensor tensor):
    check_has_bits(tensor.dtype, tensor.dtype, "view as bytes")
    cdef int64_t nbytes = dense_bytes(tensor.layout.size, tensor.dtype, tensor.flags), stride = 1
    cdef Layout layout = Layout(1, nbytes, &nbytes, &stride)
    return new_view(tensor, tensor.data, as_dtype("uint8"), &layout, tensor.flags & ~PACKED)


# Packed values stay packed as another type of their width. Otherwise a value has its own bytes.
cdef int flags_as(Tensor tensor, DType dtype) noexcept:
    return tensor.flags if dtype.bits == tensor.dtype.bits else tensor.flags & ~PACKED


cdef int check_widths(Tensor tensor, DType dtype, int old_bits, int bits) except -1:
    if max(old_bits, bits) % min(old_bits, bits):
        raise DTypeError(f"packed {tensor.dtype} does not divide into {dtype}; "
                         "use bitcast with a shape")
    return 0


# Recounts the last axis, which holds whole new elements. False if the strides forbid it.
cdef bint rescale(Layout* layout, int old_bits, int bits) noexcept:
    cdef int last = layout.ndim - 1
    cdef int axis
    if layout.size and layout.shape[last] != 1 and layout.strides[last] != 1:
        return False
    for axis in range(last):
        if layout.size and layout.shape[axis] != 1 and layout.strides[axis] * old_bits % bits:
            return False
        layout.strides[axis] = layout.strides[axis] * old_bits // bits
    if bits > old_bits:
        layout.shape[last] //= bits // old_bits
    else:
        layout.shape[last] *= old_bits // bits
    layout.strides[last] = 1
    return True


def view_key(Tensor tensor):
    """Equal for two tensors that read the same memory in the same way."""
    shape = tensor.shape
    steps = tuple([stride for stride, size in zip(tensor.strides, shape) if size > 1])
    start = (tensor.buffer, tensor.position) if tensor.flags & SCALED else <uintptr_t>tensor.data
    return start, tensor.device, tensor.dtype, shape, steps, tensor.flags & ~NEEDS_GRAD
