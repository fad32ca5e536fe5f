# Lends any framework's array to a kernel, in the form that the kernel needs.

from interop.api.lent_casts import check_fits, is_lossless, with_changes


def borrow(obj, *, dtype=None, shape=None, order=None, align=None, device=None, stream=None,
           bint write=False, copy=None):
    """Lend any framework's array to a kernel, as a `Tensor` that meets the kernel's needs.

    Use it in a `with` block. The tensor shares the array's memory if that fits, and is a copy if
    it does not.

    Parameters
    ----------
    obj : tensor
    dtype : dtype, optional
        The type that the kernel takes. Other types are cast to it, but an integer never wraps.
    shape : tuple, optional
        The shape that it takes, with None for any size.
    order : "C", optional
        Whether it needs row-major memory with no gaps.
    align : int, optional
        A power of two that the address must be a multiple of. By default, the item size.
    device : device, optional
        Where it runs. By default, where `obj` is.
    stream : stream, optional
        The CUDA stream that it is launched on. By default, the current one of `obj`'s framework.
    write : bool
        Whether it writes. Then what it changed in a copy is written back when the block ends
        without an error, and autograd is told. Otherwise the tensor is read-only.
    copy : bool, optional
        True never shares, and False never copies.

    Returns
    -------
    context manager
        It gives the `Tensor`, which is read-only once the block has ended.

    Raises
    ------
    ValueError
        If the shape differs, or a value does not fit an integer `dtype`. With `write`, also if
        `obj` cannot be written, or the kernel leaves a value that its integer type cannot hold.
    CopyRequiredError
        If `copy` is False and the memory does not fit.

    Examples
    --------
    >>> points = np.zeros((3, 2))
    >>> with interop.borrow(points.T, dtype="float32", shape=(None, 3), order="C", write=True) as t:
    ...     t.numpy()[0] = 1  # A C kernel would take t.data_ptr.
    >>> points[:, 0]
    array([1., 1., 1.])
    """
    cdef Borrowed borrowed = Borrowed.__new__(Borrowed)
    borrowed.request = new_request(tensors, dtype, device, copy, stream)
    borrowed.request.row_major = is_c_order(order)
    borrowed.request.label = "borrow"
    if align is not None:
        if type(align) is not int or align < 1 or align & (align - 1) or align > 1 << 30:
            raise ArgumentError(f"align must be a power of two, not {align!r}")
        borrowed.align = align
    borrowed.obj, borrowed.shape, borrowed.writes = obj, shape, write
    return borrowed


@cython.final
@cython.freelist(4)
cdef class Borrowed:
    cdef object obj, shape
    cdef Request request
    cdef size_t align
    cdef bint writes, is_shared, is_used
    cdef Tensor destination  # The object's own memory, if it is to be written.
    cdef Tensor memory       # What the kernel works on. The user has another view of it.
    cdef Tensor lent
    cdef Tensor uncast       # The object's values, if `memory` is a cast to be written back.

    def __enter__(self):
        if self.is_used:
            raise ArgumentError("what borrow returns can be used in only one with block; call "
                                "borrow again")
        self.is_used = True
        cdef Request request = self.request
        cdef Tensor values = load(self.obj, request.stream, request.device, request.dtype)
        if self.shape is not None:
            check_shape(values, self.shape)
        if request.stream is None and values.device is not CPU:
            request.stream = owners_stream(values.buffer, request.device)
        if self.writes:
            self.find_destination(values)
        self.memory = self.fitted(values)
        if self.memory.dtype is not values.dtype:
            check_fits(held(values), self.memory.dtype, request.stream, "the array holds")
            self.uncast = held(values) if self.writes else None
        self.is_shared = self.writes and self.memory.buffer is self.destination.buffer
        if self.memory.buffer.device is not CPU or self.memory.buffer._pending is not None:
            make_ready(self.memory, request.stream if self.memory.device.has_streams else None)
        if self.is_shared:
            begin_write(self.destination.buffer)
        self.lent = held(self.memory)
        if not self.writes:
            self.lent.flags |= READONLY
        return self.lent

    def __exit__(self, error_type, error, traceback):
        cdef Tensor memory = self.memory, destination = self.destination, uncast = self.uncast
        stream = self.request.stream
        if memory is None:
            return
        self.lent.flags |= READONLY
        self.obj = self.memory = self.destination = self.lent = self.uncast = None
        if memory.device.has_streams:
            backend_for(memory.buffer.device).note_work(memory.buffer, stream)
        elif stream is not None:
            ready_on(memory, stream, False)
        if uncast is not None and error_type is None:
            if is_lossless(uncast.dtype, memory.dtype):
                check_fits(memory, uncast.dtype, stream, "the kernel wrote")
            else:
                memory = with_changes(uncast, memory, stream)
        if self.is_shared:
            # The kernel has written it. Autograd is told again, as it may have saved it meanwhile.
            begin_write(destination.buffer)
            note_write(destination.buffer)
        elif self.writes and error_type is None:
            overwrite(new_copy(destination, memory, stream, False, False))

    cdef int find_destination(self, Tensor values) except -1:
        cdef Request request = self.request
        self.destination = values
        if values.flags & UNWRITABLE:  # A delegated tensor is written through another view.
            self.destination = source_for(self.obj).read_destination(self.obj, request.stream)
        checked_source(self.destination, values)
        check_cast(request.dtype_for(values.dtype), values.dtype)
        check_write(self.destination.buffer)
        self.destination = held(self.destination)
        if values.flags & UNWRITABLE:
            self.insist_on_copy("the source is written only through a copy")
        return 0

    cdef Tensor fitted(self, Tensor values):
        cdef Tensor tensor = convert_one(self.request, None, None, held(values))
        cdef size_t align = self.align or tensor.dtype.itemsize
        cdef size_t past = <uintptr_t>tensor.data & (align - 1)
        if not past or not tensor.layout.size or tensor.dtype.is_object or is_opaque(tensor.device):
            return tensor
        self.insist_on_copy(f"{align}-byte alignment is needed, and the data starts {past} bytes "
                            "past that")
        return aligned_copy(tensor, align, self.request.stream)

    cdef int insist_on_copy(self, str reason) except -1:
        if self.request.copy is False:
            raise CopyRequiredError(f"copy=False, but {reason}")
        self.request.copy = True
        return 0


cdef int check_shape(Tensor tensor, object shape) except -1:
    cdef int axis = 0
    if not isinstance(shape, (tuple, list)):
        raise ArgumentTypeError(f"shape must be a tuple of sizes and None, not {shape!r}")
    cdef bint fits = len(shape) == tensor.layout.ndim
    for size in shape:
        if size is not None and type(size) is not int and not hasattr(size, "__index__"):
            raise ArgumentTypeError(f"shape must be a tuple of sizes and None, not {shape!r}")
        fits = fits and (size is None or size == tensor.layout.shape[axis])
        axis += 1
    if not fits:
        raise LayoutError(f"shape {tuple(shape)} is needed, but {tensor.shape} was given")
    return 0


cdef object owners_stream(Buffer buffer, Device wanted):
    if buffer.framework is None or buffer.device.dl.device_type != kDLCUDA or (
            wanted is not None and wanted is not buffer.device):
        return None
    return (<Framework>buffer.framework).current_stream(buffer.device)


# Allocators promise only 64 bytes.
cdef Tensor aligned_copy(Tensor src, size_t align, object stream):
    cdef Draft draft
    start_draft(&draft).ndim = 1
    draft.shape[0] = dense_bytes(src.layout.size, src.dtype, src.flags) + align
    cdef Tensor block = allocate_drafted(&draft.layout, as_dtype("uint8"), src.buffer.device, 0,
                                         stream, "borrow", None)
    set_row_major(draft_from(&draft, &src.layout))
    cdef Tensor dst = new_view(block, block.data + (-<uintptr_t>block.data & (align - 1)),
                               src.dtype, &draft.layout, src.flags & ~UNWRITABLE)
    write_copy(new_copy(dst, src, stream, False, False))
    return dst
