# Tensors out to host code: the buffer protocol, NumPy's protocols, bytes and text.

import numpy as np

from interop.core.host_memory import check_room_for_objects, with_room
from interop.routing.mapped_files import file_under


cdef int fill_buffer(Tensor tensor, Py_buffer* view, int flags) except -1:
    cdef int ndim = tensor.layout.ndim, itemsize = tensor.dtype.itemsize
    cdef int axis
    if tensor.dtype.format is None:
        remedy = ".tolist()" if tensor.dtype.is_object else ".view('uint8') for its bytes"
        raise ExchangeError(f"the buffer protocol has no format for {tensor.dtype}; use {remedy}")
    if flags & PyBUF_WRITABLE and tensor.flags & UNWRITABLE:
        raise ExchangeError("the tensor is read-only")
    # It prefers the buffer protocol to DLPack, and ignores the buffer's format and shape.
    if not flags & PyBUF_FORMAT and is_for_torch("asarray"):
        raise ExchangeError("torch.asarray would read these bytes as float32; use interop.convert")
    # np.asarray comes this way, and its result must not depend on a file that may be rewritten.
    if is_over_a_file(tensor):
        tensor = mark_readonly(duplicate(tensor, tensor.dtype, CPU, False, None, False, False))
    if not has_order(tensor, flags):
        raise ExchangeError("the consumer needs contiguous memory; call .contiguous() first")
    wait_for_host(tensor.buffer)
    # Refused a writable buffer, it asks for a read-only one, and makes a writable tensor of that.
    if tensor.flags & UNWRITABLE and not flags & PyBUF_FORMAT and is_for_torch("frombuffer"):
        raise ExchangeError("torch.frombuffer would write to read-only memory; use interop.convert")
    note_export(tensor.buffer)
    cdef Py_ssize_t* axes = <Py_ssize_t*>PyMem_Malloc(2 * ndim * sizeof(Py_ssize_t))
    if axes == NULL:
        raise MemoryError
    for axis in range(ndim):
        axes[axis] = tensor.layout.shape[axis]
        axes[ndim + axis] = tensor.layout.strides[axis] * itemsize
    view.obj = tensor
    view.buf = tensor.data
    view.len = tensor.layout.size * itemsize
    view.itemsize = itemsize
    view.readonly = tensor.flags & UNWRITABLE != 0
    view.format = PyBytes_AS_STRING(tensor.dtype.format) if flags & PyBUF_FORMAT else NULL
    view.ndim = ndim if flags & PyBUF_ND else 1
    view.shape = axes if ndim and flags & PyBUF_ND else NULL
    view.strides = axes + ndim if ndim and asks(flags, PyBUF_STRIDES) else NULL
    view.suboffsets = NULL
    view.internal = axes
    return 0


# It raises if that file has changed.
cdef bint is_over_a_file(Tensor tensor) except -1:
    if not tensor.flags & UNWRITABLE or (file := file_under(tensor)) is None:
        return False
    file.check_unchanged()
    return True


cdef bint asks(int flags, int request) noexcept:
    return flags & request == request


cdef bint has_order(Tensor tensor, int flags) except -1:
    if asks(flags, PyBUF_C_CONTIGUOUS) or not asks(flags, PyBUF_STRIDES):
        return is_row_major(&tensor.layout)
    if asks(flags, PyBUF_F_CONTIGUOUS):
        return tensor.T.is_contiguous
    if asks(flags, PyBUF_ANY_CONTIGUOUS):
        return tensor.is_contiguous or tensor.T.is_contiguous
    return True


# Consumers test for the attribute, so a tensor that it cannot describe must lack it.
cdef dict array_interface(Tensor tensor):
    if not is_host_visible(tensor.device) or tensor.dtype.format is None:
        raise AttributeError(f"no __array_interface__ for {tensor.dtype} on {tensor.device}")
    is_over_a_file(tensor)  # NumPy drops the buffer protocol's error, and asks here next.
    wait_for_host(tensor.buffer)
    note_export(tensor.buffer)
    return interface_fields(tensor, <uintptr_t>tensor.data)


# What NumPy's array interface and CUDA's have in common.
cdef dict interface_fields(Tensor tensor, object address):
    tensor.buffer.users += 1  # For good: nothing says when this export ends.
    strides = tuple([stride * tensor.dtype.itemsize for stride in tensor.strides])
    return {
        "version": 3,
        "shape": tensor.shape,
        "typestr": tensor.dtype.numpy.str,
        "data": (address, tensor.readonly),
        "strides": None if tensor.is_contiguous else strides,
    }


cdef object to_array(Tensor tensor, object dtype, object copy):
    if dtype is None or tensor.dtype == dtype:
        return hand_to(tensor, "numpy", copy)
    return np.asarray(hand_to(tensor, "numpy", None), dtype, copy=copy)


# The values as an array for immediate use.
cdef object peek(Tensor tensor):
    if tensor.buffer.device is not CPU or tensor.flags & PACKED:
        tensor = duplicate(tensor, tensor.dtype, CPU, False, None, False, False)
    wait_for_host(tensor.buffer)
    if tensor.dtype.stored_as is not None:
        tensor = view_as(tensor, tensor.dtype.stored_as)
    return target_named("numpy").wrap(tensor)


cdef object to_list(Tensor tensor):
    check_room_for_objects(tensor.shape)
    if tensor.dtype.is_object and tensor.layout.ndim == 1:
        return with_room("tolist", lambda: elements_of(tensor))
    return with_room("tolist", peek(tensor).tolist)


cdef bytes to_bytes(Tensor tensor):
    if tensor.dtype.is_object:
        raise no_bytes(tensor.dtype, "tobytes")
    cdef Draft draft
    cdef int flags = tensor.flags & PACKED
    cdef Py_ssize_t nbytes = dense_bytes(tensor.layout.size, tensor.dtype, flags)
    cdef bytes result
    try:
        result = PyBytes_FromStringAndSize(NULL, nbytes)
    except (MemoryError, OverflowError):
        raise OutOfMemoryError(f"cannot allocate {nbytes:,} bytes for tobytes") from None
    cdef char* data = PyBytes_AS_STRING(result)
    if flags and nbytes:
        memset(data + nbytes - 1, 0, 1)
    set_row_major(draft_from(&draft, &tensor.layout))
    cdef Tensor dst = new_tensor(new_buffer(data, nbytes, CPU, result), data, tensor.dtype,
                                 &draft.layout, flags)
    write(new_copy(dst, tensor, None, False, False))
    return result


# Values are shown only where reading them needs no wait and no copy.
cdef str show(Tensor tensor):
    prefix = "interop.Tensor("
    facts = [f"shape={tensor.shape}", f"dtype={tensor.dtype}", f"device={tensor.device}"]
    if not tensor.is_contiguous:
        facts.append(f"strides={tensor.strides}")
    facts += ["packed"] * tensor.is_packed + ["readonly"] * tensor.readonly
    readable = (tensor.layout.size <= 64 if tensor.dtype.is_object
                else tensor.dtype.numpy is not None or tensor.dtype.stored_as is not None)
    if tensor.buffer.device is not CPU or tensor.is_packed or not readable:
        return f"{prefix}{', '.join(facts)})"
    values = np.array2string(peek(tensor), separator=", ", prefix=prefix, threshold=64)
    gap = "\n" + " " * len(prefix) if "\n" in values else " "
    return f"{prefix}{values},{gap}{', '.join(facts)})"


methods.array_interface = array_interface
methods.fill_buffer = fill_buffer
methods.show = show
methods.to_array = to_array
methods.to_bytes = to_bytes
methods.to_list = to_list
