# Makes a Tensor over memory that exists, and measures the bytes that it reaches.


cdef Tensor new_tensor(Buffer buffer, char* data, DType dtype, const Layout* layout, int flags):
    if buffer is None:
        raise moved_error()
    cdef Tensor tensor = Tensor.__new__(Tensor)
    cdef int64_t* axes = tensor.inline_axes
    cdef int axis
    if layout.ndim > INLINE_AXES:
        axes = <int64_t*>PyMem_Malloc(2 * layout.ndim * sizeof(int64_t))
        if axes == NULL:
            raise MemoryError
    for axis in range(layout.ndim):
        axes[axis] = layout.shape[axis]
        axes[layout.ndim + axis] = layout.strides[axis]
    tensor.layout = Layout(layout.ndim, layout.size, axes, axes + layout.ndim)
    tensor.data = data
    tensor.flags = flags
    tensor.dtype = dtype
    tensor.device = buffer.device
    tensor.buffer = buffer
    buffer.users += 1
    return tensor


cdef Tensor new_view(Tensor base, char* data, DType dtype, const Layout* layout, int flags):
    cdef Tensor tensor = new_tensor(base.buffer, data, dtype, layout, flags)
    tensor.position = base.position
    if tensor.device is not base.device:
        tensor.device = base.device
    return tensor


cdef inline int measure(Layout* layout, DType dtype, int flags, Span* span) except -1:
    cdef int bits = item_bits(dtype, flags)
    return byte_span(layout, 8 if flags & BYTE_STRIDES else bits, bits, span)


cdef int span_of(Tensor tensor, Span* span) except -1:
    cdef Draft draft
    return measure(draft_from(&draft, &tensor.layout), tensor.dtype, tensor.flags, span)


# A tensor over foreign memory, of which only the first element's address is known.
cdef Tensor over_memory(char* data, DType dtype, Layout* layout, int flags, Device device,
                        object owner):
    cdef Span span
    count_elements(layout, dtype.itemsize)
    measure(layout, dtype, flags, &span)
    cdef uintptr_t address = <uintptr_t>data
    if <uintptr_t>-span.begin > address or address + span.end < address:
        raise LayoutError(f"the strides reach outside the address space from {address:#x}")
    cdef Buffer buffer = new_buffer(data + span.begin, span.end - span.begin, device, owner)
    buffer.readonly = flags & UNWRITABLE != 0
    return new_tensor(buffer, data, dtype, layout, flags)


cdef Tensor view_buffer(Buffer buffer, DType dtype, object shape, object strides, int64_t offset):
    cdef Draft draft
    cdef Layout* layout = start_draft(&draft)
    cdef Span span
    if dtype.is_object:
        raise no_bytes(dtype, "from_buffer")
    if buffer.holds_objects:
        raise DTypeError("the buffer of a string, variant or resource tensor has no bytes")
    parse_dense(shape, dtype.itemsize, layout)
    if strides is not None and parse_axes(strides, layout.strides, "strides") != layout.ndim:
        raise LayoutError(f"shape {shape} and strides {strides} differ in length")
    measure(layout, dtype, 0, &span)
    if offset < -span.begin or offset > buffer.nbytes - span.end:
        raise LayoutError(f"the layout reaches bytes {<object>offset + span.begin} to "
                          f"{<object>offset + span.end}, outside a buffer of {buffer.nbytes} bytes")
    return new_tensor(buffer, buffer.data + offset, dtype, layout, READONLY * buffer.readonly)
