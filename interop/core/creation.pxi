# New tensors, over memory from an allocator.


# `obtain` says what the label and the allocator mean.
cdef Tensor allocate_tensor(const Layout* shape, DType dtype, Device device, bint packed,
                            object stream, str label=None, Allocator allocator=None):
    cdef Draft draft
    return allocate_drafted(draft_from(&draft, shape), dtype, device, PACKED if packed else 0,
                            stream, label, allocator)


# As `allocate_tensor`, but it fills in the size and strides of the caller's layout.
cdef Tensor allocate_drafted(Layout* layout, DType dtype, Device device, int flags, object stream,
                             str label, Allocator allocator):
    count_elements(layout, dtype.itemsize)
    set_row_major(layout)
    if dtype.is_object:
        return allocate_objects(layout, dtype, device)
    cdef Buffer buffer = obtain(dense_bytes(layout.size, dtype, flags), device, stream, allocator,
                                label)
    cdef Tensor tensor = new_tensor(buffer, buffer.data, dtype, layout, flags)
    if tensor.device is not device:  # A pinned allocator's memory goes as the CPU memory asked for.
        tensor.device = device
    return tensor
