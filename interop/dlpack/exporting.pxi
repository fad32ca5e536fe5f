# Tensors out, as DLPack structs and capsules.

import atexit


cdef extern from "interop/dlpack/release.h" namespace "interop" nogil:
    void release_reference(PyObject* reference)
    void close_releases()

# A capsule's destructor sees it with no references left, so it must take none.
cdef extern from "Python.h":
    bint capsule_is "PyCapsule_IsValid"(PyObject*, const char*)
    void* capsule_pointer "PyCapsule_GetPointer"(PyObject*, const char*)

ctypedef void (*CapsuleDestructor)(object) noexcept


cdef object export(Tensor tensor, object stream, object max_version, object dl_device, object copy):
    cdef bint versioned = max_version is not None and as_pair(max_version, "max_version")[0] >= 1
    cdef Device device = tensor.device
    if dl_device is not None:
        device_type, device_id = as_pair(dl_device, "dl_device")
        device = device_from_dlpack(device_type, device_id)
    copy = as_copy_mode(copy)
    check_dtype(tensor)
    check_stream(stream, device)
    # DLPack's None means the legacy default stream, and its -1 means no ordering.
    cdef bint ordered = stream != -1
    stream = None if not ordered else 1 if device.has_streams and stream is None else stream

    # torch refuses pinned and managed memory by those names, and names no stream for them.
    if device.dl.device_type in (kDLCUDAHost, kDLCUDAManaged) and is_for_torch_from_dlpack():
        device = resolve_device("cuda") if device.has_streams else CPU
        stream = torchs_stream(device) if device.has_streams else None

    obstacle = obstacle_to_sharing(tensor, device, versioned, copy is False)
    if obstacle is not None and copy is False:
        raise CopyRequiredError(f"copy=False, but {obstacle}")
    if obstacle is not None or copy:
        tensor = copy_for_export(tensor, device, versioned, stream)
    elif device is not tensor.device:
        tensor = relabelled(tensor, device)

    if tensor.device.has_streams and (borrower := calling_borrower()) is not None:
        backend_for(tensor.device).lend(tensor.buffer, borrower, stream)
    elif ordered:
        make_ready(tensor, stream)
    if tensor.buffer.framework is not None:
        tensor.buffer.framework.note_export(tensor.buffer)
    return to_capsule(tensor, versioned)


cdef tuple as_pair(object value, str what):
    try:
        first, second = value
        return <int>first, <int>second
    except (TypeError, ValueError, OverflowError):
        raise ArgumentTypeError(f"{what} must be a pair of integers, not {value!r}") from None


cdef inline int check_dtype(Tensor tensor) except -1:
    return refuse_dtype(tensor) if tensor.dtype.dl.lanes == 0 else 0


cdef int refuse_dtype(Tensor tensor) except -1:
    remedy = "use interop.convert" if tensor.dtype.is_object else "view it as an integer type"
    raise ExchangeError(f"DLPack has no code for {tensor.dtype}; {remedy}")


cdef int check_stream(object stream, Device device) except -1:
    if stream is None:
        return 0
    if not isinstance(stream, int):
        raise ArgumentTypeError(f"__dlpack__ takes a stream as an integer, not {stream!r}")
    if device is CPU:
        raise ArgumentError(f"the CPU has no streams, so stream must be None, not {stream}")
    if stream < -1 or (stream == 0 and device.dl.device_type in (
            kDLCUDA, kDLCUDAHost, kDLCUDAManaged)):
        raise ArgumentError(
            f"DLPack does not allow stream={stream} on this device; for CUDA's legacy default "
            "stream, pass 1")
    return 0


# `promised` is the caller's `copy=False`, which as in `convert` shares immutable memory.
cdef str obstacle_to_sharing(Tensor tensor, Device device, bint versioned, bint promised):
    if device is not tensor.device and not can_go_as(tensor.buffer.device, device):
        return f"the data is on {tensor.device}, not {device}"
    if not versioned and tensor.flags & READONLY:
        return "a legacy capsule cannot say that the memory is read-only; pass max_version=(1, 0)"
    if not versioned and is_padded(tensor):
        return f"a legacy capsule cannot say that {tensor.dtype} is padded; pass max_version=(1, 0)"
    if has_negative_stride(&tensor.layout) and is_for_torch_from_dlpack():
        return f"torch takes only non-negative strides, not {tensor.strides}"
    if tensor.flags & (READONLY if promised else UNWRITABLE) and is_for_torch_from_dlpack():
        return "the memory is read-only and torch could write to it"
    return None


cdef Tensor copy_for_export(Tensor tensor, Device device, bint versioned, object stream):
    cdef bint packed = tensor.flags & PACKED or (not versioned and is_padded(tensor))
    try:
        tensor = duplicate(tensor, tensor.dtype, backend_for(device).resolve(device), packed,
                           stream, False, False, "__dlpack__")
    except DeviceError as error:
        raise ExchangeError(f"cannot export to {device}: {error}") from None
    tensor.flags |= COPIED
    return tensor


cdef bint is_padded(Tensor tensor) noexcept:
    return tensor.dtype.bits < 8 and not tensor.flags & PACKED


# The result borrows the tensor's shape and strides.
cdef int fill_dltensor(Tensor tensor, DLTensor* out) except -1:
    check_dtype(tensor)
    out.data = tensor.data if tensor.layout.size else NULL
    out.byte_offset = 0
    if out.data != NULL and is_opaque(tensor.device):
        # There the producer's pointer may be a handle, which no offset can be added to.
        out.data = tensor.buffer.handle
        out.byte_offset = tensor.data - tensor.buffer.handle
    out.device = tensor.device.dl
    out.dtype = tensor.dtype.dl
    out.ndim = tensor.layout.ndim
    out.shape = tensor.layout.shape
    out.strides = tensor.layout.strides
    return 0


# One allocation: `header` bytes for the struct, then the shape and strides of `out`.
cdef void* allocate_export(Tensor tensor, size_t header, DLTensor* out) except NULL:
    cdef int ndim = tensor.layout.ndim
    cdef int axis
    fill_dltensor(tensor, out)
    cdef char* block = <char*>malloc(header + 2 * ndim * sizeof(int64_t))
    if block == NULL:
        raise MemoryError
    out.shape = <int64_t*>(block + header)
    out.strides = out.shape + ndim
    # Some consumers read the strides of unit axes too, so those are made ordinary.
    for axis in range(ndim):
        out.shape[axis] = tensor.layout.shape[axis]
        out.strides[axis] = 1 if out.shape[axis] == 1 else tensor.layout.strides[axis]
    cdef Layout layout = Layout(ndim, tensor.layout.size, out.shape, out.strides)
    if is_row_major(&layout):
        set_row_major(&layout)
    Py_INCREF(tensor)
    return block


# The struct holds `tensor`, which must not be one that a user could move.
cdef DLManagedTensorVersioned* to_managed(Tensor tensor) except NULL:
    cdef DLTensor described
    cdef DLManagedTensorVersioned* managed = <DLManagedTensorVersioned*>allocate_export(
        tensor, sizeof(DLManagedTensorVersioned), &described)
    managed.version = DLPackVersion(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION)
    managed.manager_ctx = <PyObject*>tensor
    managed.deleter = delete_versioned
    managed.flags = ((DLPACK_FLAG_BITMASK_READ_ONLY if tensor.flags & UNWRITABLE else 0)
                     | (DLPACK_FLAG_BITMASK_IS_COPIED if tensor.flags & COPIED else 0)
                     | (DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED if is_padded(tensor) else 0))
    managed.dl_tensor = described
    return managed


cdef DLManagedTensor* to_legacy(Tensor tensor) except NULL:
    cdef DLTensor described
    cdef DLManagedTensor* managed = <DLManagedTensor*>allocate_export(
        tensor, sizeof(DLManagedTensor), &described)
    managed[0] = DLManagedTensor(described, <PyObject*>tensor, delete_legacy)
    return managed


cdef void delete_versioned(DLManagedTensorVersioned* managed) noexcept nogil:
    release_reference(<PyObject*>managed.manager_ctx)
    free(managed)


cdef void delete_legacy(DLManagedTensor* managed) noexcept nogil:
    release_reference(<PyObject*>managed.manager_ctx)
    free(managed)


# The tensor that a struct holds, or None if the struct is not one of ours.
cdef Tensor exported_tensor(void* managed, bint versioned):
    cdef DLManagedTensorVersioned* new = <DLManagedTensorVersioned*>managed
    cdef DLManagedTensor* old = <DLManagedTensor*>managed
    if versioned:
        return <Tensor>new.manager_ctx if new.deleter == delete_versioned else None
    return <Tensor>old.manager_ctx if old.deleter == delete_legacy else None


cdef void delete_either(void* managed, bint versioned) noexcept:
    if versioned:
        delete_versioned(<DLManagedTensorVersioned*>managed)
    else:
        delete_legacy(<DLManagedTensor*>managed)


cdef void destroy_capsule(PyObject* capsule) noexcept:
    if capsule_is(capsule, "dltensor_versioned"):
        delete_either(capsule_pointer(capsule, "dltensor_versioned"), True)
    elif capsule_is(capsule, "dltensor"):
        delete_either(capsule_pointer(capsule, "dltensor"), False)


cdef object to_capsule(Tensor tensor, bint versioned):
    cdef void* managed = <void*>to_managed(tensor) if versioned else <void*>to_legacy(tensor)
    cdef const char* name = "dltensor"
    if versioned:
        name = "dltensor_versioned"
    try:
        return PyCapsule_New(managed, name, <CapsuleDestructor>destroy_capsule)
    except MemoryError:
        delete_either(managed, versioned)
        raise


methods.to_dlpack = export


@atexit.register
def _close_releases():
    with nogil:
        close_releases()
