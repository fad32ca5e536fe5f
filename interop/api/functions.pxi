# `convert`, `explain`, `asarray` and `from_dlpack`. One tensor passes no Python frame here.

import numpy as np

from interop.api.likeness import target_and_device
from interop.routing.labels import restore_text
from interop.routing.native import explain_one, refuse_tracked
from interop.routing.tree_conversion import convert_tree, map_tensors
from interop.routing.trees import flatten


cdef inline bint is_sharded(Framework source, object obj) except -1:
    return source is not None and source.shards_of(obj) is not None


def convert(obj, to=None, *, like=None, dtype=None, device=None, order=None, copy=None, stream=None,
            bint non_blocking=False, allocator=None, bint saturate=False,
            bint ignore_readonly=False):
    """Hand a tensor, or every tensor in a tree, to a framework.

    The result shares the source's memory when that is safe, and is a copy when it is not; `explain`
    says which. JAX, TensorFlow and Arrow assume that a tensor never changes, so by default they
    share no memory with a tensor that can be written. Any gather, cast and move happens in one
    pass.

    Parameters
    ----------
    obj : tensor or tree
        Of any frameworks. A tree is tensors in nested containers, whose other leaves pass through,
        as do arrays of text if the target has no strings.
    to : str
        "numpy", "cupy", "torch", "jax", "tensorflow", "pyarrow" (its Tensor), "pyarrow.Array" (a
        column), "onnxruntime", "interop" (a `Tensor`), or a registered name.
    like : tensor or tree, optional
        In place of `to` and `device`, use its framework and its device or sharding.
    dtype : dtype or mapping, optional
        A name or any framework's dtype. In a tree it casts only the tensors of its kind, so
        "bfloat16" leaves integers alone. A mapping of old types to new casts just those.
    device : device, optional
        "cpu", "cuda", "cuda:1", "pinned", "managed" or a framework's device. For a sharded result,
        a JAX sharding or a torch `(device_mesh, placements)` pair. A function
        `(dotted_path, tensor)` may give one of these for each leaf. By default the data stays where
        it is, unless the target cannot live there.
    order : "C", optional
        Make the result row-major, by a copy if need be.
    copy : bool, optional
        True never shares. False never copies, and is your promise that nobody will write where that
        would do harm.
    stream : stream, optional
        The CUDA stream to work on, on which the result is then ready: torch's, CuPy's, an object
        with `__cuda_stream__`, or an integer handle. By default, the target's current one, or for a
        download the source's.
    non_blocking : bool
        Return once a transfer with pinned memory is queued. Synchronise the stream before the host
        uses that memory through anything but a `Tensor`.
    allocator : Allocator or str, optional
        What provides the memory of any copy. See `memory.allocator`.
    saturate : bool
        In a cast, clamp values that are out of range. Otherwise floats overflow and integers wrap,
        as in NumPy.
    ignore_readonly : bool
        Share read-only memory even with a target that would ignore the flag.

    Returns
    -------
    tensor or tree
        A tree comes back as a new one of the same form. A tensor that already is what was asked for
        comes back as the same object.

    Raises
    ------
    CopyRequiredError
        If `copy` is False and the memory cannot be shared.
    DTypeError
        If the target cannot hold the dtype, or there is no such cast.
    UnsupportedSourceError
        If a source means more than its dense values, as a masked or sparse one does. Also if it
        requires grad in grad mode, and `to` is another framework, which would cut its gradient.
    MissingFrameworkError
        If the target is not installed, or is too old.

    Examples
    --------
    >>> array = np.zeros(2, "float32")
    >>> shared = interop.convert(array, "torch")
    >>> array[0] = 5
    >>> shared
    tensor([5., 0.])
    >>> interop.convert({"x": array, "ids": np.arange(2)}, "torch", dtype="bfloat16")
    {'x': tensor([5., 0.], dtype=torch.bfloat16), 'ids': tensor([0, 1])}
    """
    cdef Request request = parse(to, like, dtype, device, order, copy, stream, non_blocking,
                                 allocator, saturate, ignore_readonly)
    cdef Framework source = framework_of(obj)
    if source is None or (request.device is None and request.device_given is not None):
        return convert_tree(obj, request)
    return convert_single(request, source, obj)


def explain(obj, to=None, *, like=None, dtype=None, device=None, order=None, copy=None, stream=None,
            bint non_blocking=False, allocator=None, bint saturate=False,
            bint ignore_readonly=False):
    """Say whether `convert` would share or copy, and why, without moving any data.

    Parameters
    ----------
    obj : tensor or tree
    to, like, dtype, device, order, copy : optional
        As for `convert`.
    stream, non_blocking, allocator, saturate, ignore_readonly : optional
        Likewise.

    Returns
    -------
    Route or tree
        For a tree, the same containers with a `Route` for each tensor.

    Raises
    ------
    InteropError
        What `convert` would raise.

    Examples
    --------
    >>> print(interop.explain(np.ones(4)[::-1], "torch"))
    copied: torch takes only non-negative strides, not (-1,)
    """
    cdef Request request = parse(to, like, dtype, device, order, copy, stream, non_blocking,
                                 allocator, saturate, ignore_readonly)
    request.explaining = True
    return map_tensors(obj, request, explain_one)


cdef inline object convert_single(Request request, Framework source, object obj):
    cdef Tensor tensor
    if not source.accepts.dtypes:
        obj = source.unwrap(obj)
        source = source_for(obj)
    try:
        tensor = request.load(source, obj) if source.shards_of(obj) is None else None
    except UnsupportedSourceError:
        if source is not request.target:
            raise
        tensor = None
    # It is sharded, or the target's own and perhaps fit to keep as it is, as a random key is.
    if tensor is None:
        return convert_tree(obj, request)
    result = convert_one(request, source, obj, tensor)
    return restore_text(result, [obj]) if tensor.dtype.is_object else result


cdef inline Request parse(to, like, dtype, device, order, copy, stream, bint non_blocking,
                          allocator, bint saturate, bint ignore_readonly):
    cdef Request request
    if like is None:
        if to is None:
            raise ArgumentError("no target was given; name one, as in convert(obj, 'torch'), or "
                                "pass like=")
        request = new_request(target_named(to), dtype, device, copy, stream)
    elif to is None and device is None:
        request = request_like(like, dtype, copy, stream)
    else:
        raise ArgumentError("like= gives the framework and the device; leave out to= and device=")
    if order is not None:
        request.row_major = is_c_order(order)
    request.non_blocking = non_blocking
    request.saturate = saturate
    request.ignore_readonly = ignore_readonly
    if allocator is not None:
        request.allocator = as_allocator(allocator)
    return request


cdef Request request_like(object like, object dtype, object copy, object stream):
    target, device = target_and_device(like)
    cdef Request request = new_request(target, dtype, device, copy, stream)
    if device is CPU:  # An adapter gives its own kind of device for a tensor that is bound to one.
        request.device_given = None
    return request


cdef bint is_c_order(object order) except -1:
    if order is not None and not (isinstance(order, str) and order == "C"):
        raise ArgumentError(f"order must be 'C' or None, not {order!r}")
    return order is not None


def asarray(obj, *, dtype=None, device=None, copy=None, stream=None):
    """View any framework's tensor as a `Tensor`, or make one of Python numbers or strings.

    Parameters
    ----------
    obj : tensor, number, string or nested lists
        With `dtype` "string", "variant" or "resource", lists are axes and all else is an element.
    dtype : dtype, optional
        The type to cast to.
    device : device, optional
        Where the result goes. By default, where `obj` is.
    copy : bool, optional
        True never shares, and False never copies.
    stream : stream, optional
        The CUDA stream to work on, as for `convert`.

    Returns
    -------
    Tensor
        It shares memory where it can, and is then read-only if `obj` is, or is immutable.

    Raises
    ------
    CopyRequiredError
        If `copy` is False and the memory cannot be shared.
    TypeError
        If `obj` is none of these.
    ValueError
        If lists are ragged, or a Python number does not fit the integer type asked for.
    UnsupportedSourceError
        If `obj` requires grad in grad mode, or means more than its dense values.

    Examples
    --------
    >>> interop.asarray(torch.ones(2, 3).T).strides
    (1, 3)
    >>> interop.asarray([1, 2], dtype="bfloat16").tolist()
    [1.0, 2.0]
    """
    cdef Request request = None
    if dtype is not None or device is not None or copy is not None or stream is not None:
        request = new_request(tensors, dtype, device, copy, stream)
        if request.dtype is not None and request.dtype.is_object and holds_elements(obj):
            return convert_one(request, None, obj, mark_copied(from_nested(obj, request.dtype)))
        if request.copy is False and framework_of(obj) is producers:
            return convert_one(request, None, obj, request.load(producers, obj))
    cdef Framework source = framework_of(obj)
    if is_sharded(source, obj):
        return convert_tree(obj, request or new_request(tensors, None, None, None, None))
    cdef Tensor tensor = (load_local(source, obj, stream, None, None, False) if request is None else
                          load_local(source, obj, stream, request.device, request.dtype, False))
    if tensor.flags & NEEDS_GRAD:
        refuse_any_tracked(obj, "interop")
    if request is None:
        if not tensor.flags & ~LASTING:
            return tensor
        request = new_request(tensors, None, None, None, None)
    return convert_one(request, tensors if tensor is obj else None, obj, tensor)


def refuse_any_tracked(obj, str receiver):
    """As `refuse_tracked`, for a tensor or for nested lists that hold some."""
    for value, framework, _ in flatten(obj)[0]:
        if framework is not None:
            refuse_tracked(framework, value, receiver)


def values_of(obj, device=None):
    """As `asarray`, for a call that stores values, and so takes those of a tracked tensor too."""
    cdef Request request = new_request(tensors, None, device, None, None)
    cdef Tensor tensor = load(obj, None, request.device)
    return convert_one(request, tensors if tensor is obj else None, obj, tensor)


cdef bint holds_elements(object obj) except -1:
    if type(obj) is np.ndarray:
        return obj.dtype == object
    return isinstance(obj, (bytes, np.generic)) or framework_of(obj) is None


# A view of a source. A sharded one is gathered.
cdef Tensor load(object obj, object stream, Device near=None, DType wanted=None,
                 bint saturate=False):
    cdef Framework source = framework_of(obj)
    if not is_sharded(source, obj):
        return load_local(source, obj, stream, near, wanted, saturate)
    cdef Request gathering = new_request(tensors, None, near, True, stream)
    gathering.takes_values = True
    return mark_copied(convert_tree(obj, gathering))


# A view of a tensor that is not sharded. Without an adapter, `obj` must be Python's numbers.
cdef Tensor load_local(Framework source, object obj, object stream, Device near, DType wanted,
                       bint saturate):
    if source is not None:
        return (source.load(obj, stream) if near is None
                else source.read_near(obj, stream, near, True))
    if not isinstance(obj, (list, tuple, int, float, complex)):
        source_for(obj)
    return from_literal(obj, wanted, saturate)


def source_view(obj, stream=None):
    """A view of any framework's tensor, to be the source of a `copy` and nothing else.

    Unlike `asarray`, it keeps lazy bits, foreign byte order and odd strides, so it costs no copy.
    """
    source_for(obj)
    cdef Tensor tensor = load(obj, stream)
    claim(tensor)
    return tensor


def source_or_shards(obj, stream=None):
    """As `source_view`, but a sharded tensor gives its description, and is not gathered."""
    cdef Framework source = source_for(obj)
    if (shards := source.shards_of(obj)) is not None:
        return shards
    cdef Tensor tensor = source.load(obj, stream)
    claim(tensor)
    return tensor


def from_dlpack(obj, /, *, device=None, copy=None):
    """Take a tensor by DLPack, as the array API standard defines that.

    Parameters
    ----------
    obj : object
        Anything with `__dlpack__`, or a DLPack capsule, which can be used once.
    device : device, optional
        Where the result goes. By default, where `obj` is.
    copy : bool, optional
        True never shares, and False never copies.

    Returns
    -------
    Tensor

    Raises
    ------
    NotDLPackError
        If `obj` has no `__dlpack__`.
    ExchangeError
        If the export is malformed, used or unsupported.
    CopyRequiredError
        If `copy` is False and the memory cannot be shared.

    Examples
    --------
    >>> interop.from_dlpack(torch.arange(3)).tolist()
    [0, 1, 2]
    """
    if not (PyCapsule_CheckExact(obj) or hasattr(obj, "__dlpack__")):
        raise NotDLPackError(f"{a_type(obj)} has no __dlpack__; try interop.asarray")
    try:
        if device is not None and not PyCapsule_CheckExact(obj):
            obj = moved_by_producer(obj, as_device(device), copy)
        return asarray(obj, device=device, copy=copy)
    except DeviceError as error:
        raise ExchangeError(str(error)) from None


# Only its producer can move memory off a device that we cannot touch.
cdef object moved_by_producer(object obj, Device device, object copy):
    cdef Device origin = producer_device(obj)
    if device is origin or not is_opaque(origin):
        return obj
    if copy is False:
        raise CopyRequiredError(f"copy=False, but the data moves from {origin} to {device}")
    cdef Tensor tensor = from_producer(obj, None, resolve_device(device))
    return convert_one(new_request(tensors, None, None, None, None), None, obj, tensor)
