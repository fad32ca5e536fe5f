# New tensors.

from interop.routing.tree_conversion import convert_tree


def empty(shape, dtype, *, like=None, device=None, allocator=None, stream=None, label=None):
    """Allocate a tensor whose values are not set.

    Parameters
    ----------
    shape : int or tuple of int
    dtype : dtype
    like : tensor or tree, optional
        Make a tensor of its framework, on its device.
    device : device, optional
        In place of `like`. The default is "cpu".
    allocator : Allocator or str, optional
        What provides the memory. See `memory.allocator`.
    stream : stream, optional
        The CUDA stream on which the memory will be used.
    label : str, optional
        A name for the allocation in `Buffer.describe`, reports and errors.

    Returns
    -------
    Tensor
        Or with `like`, that framework's tensor. It is contiguous and 64-byte aligned.

    Raises
    ------
    OutOfMemoryError
        If there is no room.
    DeviceError
        If the device is missing.

    Examples
    --------
    >>> interop.empty((2, 3), "bfloat16").nbytes
    12
    """
    return create(shape, as_dtype(dtype), like, device, allocator, stream, as_label(label, "empty"),
                  False)


def zeros(shape, dtype, *, like=None, device=None, allocator=None, stream=None, label=None):
    """Allocate a tensor of zeros.

    Parameters
    ----------
    shape : int or tuple of int
    dtype : dtype
    like, device, allocator, stream, label : optional
        As for `empty`.

    Returns
    -------
    Tensor
        Or with `like`, that framework's tensor. It is contiguous and 64-byte aligned.

    Raises
    ------
    DTypeError
        For float8_e8m0fnu, which has no zero.
    OutOfMemoryError
        If there is no room.

    Examples
    --------
    >>> interop.zeros(2, "float32", like=torch.ones(5))
    tensor([0., 0.])
    """
    if as_dtype(dtype).name == "float8_e8m0fnu":
        raise DTypeError("float8_e8m0fnu has no zero; use empty")
    return create(shape, as_dtype(dtype), like, device, allocator, stream, as_label(label, "zeros"),
                  True)


cdef inline object create(object shape, DType dtype, object like, object device, object allocator,
                          object stream, str label, bint zeroed):
    cdef Draft draft
    cdef Request request = None
    cdef Device place = CPU if device is None else resolve_device(device)
    if like is not None:
        if device is not None:
            raise ArgumentError("like= gives the device; leave out device=")
        request = request_like(like, None, None, stream)
        if request.has_placement:
            return spread_zeros(shape, dtype, request, allocator)
        place = CPU if request.device is None else request.device
        if stream is None and place is not CPU:
            stream = request.target.stream_for_copy(place, place)
    elif stream is not None:
        check_stream(stream)
    start_draft(&draft).ndim = parse_axes(shape, draft.shape, "a shape")
    cdef Allocator chosen = None if allocator is None else as_allocator(allocator)
    if chosen is None and request is not None:
        chosen = allocator_for(request, place)
    cdef Tensor tensor = allocate_drafted(&draft.layout, dtype, place, 0, stream, label, chosen)
    if zeroed and not dtype.is_object:  # Those start blank.
        write(new_copy(tensor, None, stream, False, False))
    return tensor if request is None else convert_one(request, None, None, mark_copied(tensor))


cdef object spread_zeros(object shape, DType dtype, Request request, object allocator):
    request.copy = True
    if allocator is not None:
        request.allocator = as_allocator(allocator)
    return convert_tree(zeros((), dtype).broadcast_to(shape), request)
