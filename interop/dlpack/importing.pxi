# Tensors in, from DLPack producers, capsules and structs. Nothing in a struct is trusted.

cdef tuple VERSION = (DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION)


# With `device`, the producer is asked to move the data there.
cdef Tensor from_producer(object producer, object stream, Device device=None,
                          bint may_copy=True):
    cdef const DLPackExchangeAPI* table = find_exchange_table(type(producer))
    cdef DLManagedTensorVersioned* managed = NULL
    cdef Tensor tensor
    if table == NULL or device is not None:
        tensor = from_method(producer, stream, device, may_copy)
    else:
        if producer_device(producer) is not CPU:
            stream = table_stream(table, producer_device(producer))
        table.managed_tensor_from_py_object_no_sync(<void*>producer, &managed)
        tensor = from_managed(managed, stream)
    # Only a device has streams to ask it about. Holding it could close a cycle through an export.
    if tensor.buffer.framework is None and tensor.buffer.device is not CPU:
        tensor.buffer.source = producer
    return tensor


cdef Device producer_device(object producer):
    if not hasattr(producer, "__dlpack_device__"):
        raise NotDLPackError(f"{a_type(producer)} has no __dlpack_device__")
    answer = producer.__dlpack_device__()
    try:
        device_type, device_id = answer
        return device_from_dlpack(device_type, device_id or 0)
    except (TypeError, ValueError, OverflowError):
        raise ExchangeError(f"__dlpack_device__ gave {answer!r}, not two integers") from None


cdef Tensor from_method(object producer, object stream, Device device, bint may_copy):
    cdef dict always = {}, newer = {"max_version": VERSION}
    if not may_copy:
        newer["copy"] = False
    if device is None:
        device = producer_device(producer)
    else:
        always["dl_device"] = (<int>device.dl.device_type, device.dl.device_id)
    if device.dl.device_type in (kDLCUDA, kDLCUDAManaged):
        always["stream"] = backend_for(device).stream_handle(stream, device)
    try:
        capsule = producer.__dlpack__(**always, **newer)
    except TypeError:
        capsule = producer.__dlpack__(**always)
    cdef Tensor tensor = peek_capsule(capsule, stream)
    # torch calls pinned memory pinned when asked, and CPU in the capsule.
    if tensor.device is not device and not (
            device.dl.device_type == kDLCUDAHost and tensor.device is CPU):
        raise ExchangeError(f"the DLPack producer's __dlpack_device__ gave {device}, but it "
                            f"exported memory on {tensor.device}")
    if PyCapsule_IsValid(capsule, "dltensor_versioned") and (
            versioned_in(capsule).flags & DLPACK_FLAG_BITMASK_IS_COPIED):
        tensor.flags |= COPIED
    claim(tensor)
    return tensor


cdef DLManagedTensorVersioned* versioned_in(object capsule) except NULL:
    return <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")


# Leaves the capsule unconsumed until `claim`, so that on any error its destructor releases it.
cdef Tensor peek_capsule(object capsule, object ready_on):
    cdef const DLTensor* described
    cdef uint64_t flags = 0
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        check_version(versioned_in(capsule))
        described, flags = &versioned_in(capsule).dl_tensor, versioned_in(capsule).flags
    elif PyCapsule_IsValid(capsule, "dltensor"):
        described = &(<DLManagedTensor*>PyCapsule_GetPointer(capsule, "dltensor")).dl_tensor
    else:
        raise capsule_refusal(capsule)
    cdef Tensor tensor = describe(described, flags, capsule)
    tensor.flags |= UNCLAIMED
    return finish(tensor, described.dtype, ready_on)


cdef object capsule_refusal(object capsule):
    if PyCapsule_CheckExact(capsule) and (PyCapsule_IsValid(capsule, "used_dltensor")
                                          or PyCapsule_IsValid(capsule, "used_dltensor_versioned")):
        return ExchangeError("this DLPack capsule has been used already; export a new one")
    return ExchangeError(f"expected a DLPack capsule, not {capsule!r}")


cdef int claim(Tensor tensor) except -1:
    if not tensor.flags & UNCLAIMED:
        return 0
    cdef Buffer buffer = tensor.buffer
    capsule = buffer.owner
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        buffer.release_argument = versioned_in(capsule)
        PyCapsule_SetName(capsule, "used_dltensor_versioned")
        buffer.release = release_versioned
    elif PyCapsule_IsValid(capsule, "dltensor"):
        buffer.release_argument = PyCapsule_GetPointer(capsule, "dltensor")
        PyCapsule_SetName(capsule, "used_dltensor")
        buffer.release = release_legacy
    else:
        raise capsule_refusal(capsule)
    buffer.owner = None
    tensor.flags &= ~UNCLAIMED
    if reimport(buffer, exported_tensor(buffer.release_argument,
                                        buffer.release == release_versioned)):
        buffer.release(NULL, 0, buffer.release_argument)
        buffer.release = NULL
    return 0


# For a new buffer over the host memory of an export of ours, if `exported` is not None. It holds
# the first Tensor of any number of round trips, and reports writes to the memory's framework.
# True if it now has that owner.
cdef int reimport(Buffer buffer, Tensor exported) except -1:
    if exported is None or exported.buffer is None or buffer.device is not CPU:
        return False
    cdef Buffer earlier = exported.buffer
    if (type(earlier.owner) is Tensor and (<Tensor>earlier.owner).buffer is not None
            and earlier.release == NULL and earlier._pending is None):
        exported = <Tensor>earlier.owner
    buffer.owner = held(exported)
    if earlier.framework is not None:
        buffer.framework, buffer.source = earlier.framework, earlier.source
    return True


cdef void release_versioned(void* data, size_t nbytes, void* argument) noexcept:
    cdef DLManagedTensorVersioned* managed = <DLManagedTensorVersioned*>argument
    if managed.deleter != NULL:
        managed.deleter(managed)


cdef void release_legacy(void* data, size_t nbytes, void* argument) noexcept:
    cdef DLManagedTensor* managed = <DLManagedTensor*>argument
    if managed.deleter != NULL:
        managed.deleter(managed)


# Takes the struct over, even when it fails.
cdef Tensor from_managed(DLManagedTensorVersioned* managed, object ready_on):
    cdef Tensor tensor
    if managed == NULL:
        raise ExchangeError("the DLPack producer gave a NULL tensor")
    try:
        check_version(managed)
        tensor = describe(&managed.dl_tensor, managed.flags, None)
    except BaseException:
        release_versioned(NULL, 0, managed)
        raise
    tensor.buffer.release = release_versioned
    tensor.buffer.release_argument = managed
    if managed.flags & DLPACK_FLAG_BITMASK_IS_COPIED:
        tensor.flags |= COPIED
    return finish(tensor, managed.dl_tensor.dtype, ready_on)


cdef Tensor from_borrowed(const DLTensor* described, object owner, object ready_on):
    if described.device.device_type == kDLCPU and not is_float4_pair(described.dtype):
        return describe(described, 0, owner)
    return finish(describe(described, 0, owner), described.dtype, ready_on)


cdef int check_version(const DLManagedTensorVersioned* managed) except -1:
    if managed.version.major != DLPACK_MAJOR_VERSION:
        raise ExchangeError(f"DLPack {managed.version.major}.{managed.version.minor} is not "
                            f"supported; this build reads {VERSION[0]}.x")
    return 0


cdef bint is_float4_pair(DLDataType dtype) noexcept:
    return dtype.code == 17 and dtype.bits == 4 and dtype.lanes == 2


cdef Tensor describe(const DLTensor* described, uint64_t dlpack_flags, object owner):
    cdef DLDataType code = described.dtype
    cdef DType dtype = dtype_from_dlpack(code.code, code.bits) if code.lanes == 1 else None
    if is_float4_pair(code):
        dtype = as_dtype("uint8")  # Until `finish`.
    if dtype is None:
        raise ExchangeError(f"unknown DLPack dtype: code {code.code}, {code.bits} bits, "
                            f"{code.lanes} lanes")
    cdef Device device = CPU if described.device.device_type == kDLCPU else device_from_dlpack(
        <int>described.device.device_type, described.device.device_id)
    cdef uintptr_t address = <uintptr_t>described.data + described.byte_offset
    cdef int flags = 0
    if dlpack_flags & DLPACK_FLAG_BITMASK_READ_ONLY:
        flags |= READONLY
    if dtype.bits < 8 and not dlpack_flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED:
        flags |= PACKED

    cdef Draft draft
    cdef Tensor tensor
    try:
        read_layout(described, dtype.itemsize, start_draft(&draft))
        tensor = over_memory(<char*>address, dtype, &draft.layout, flags, device, owner)
        if draft.layout.size and (described.data == NULL or address < <uintptr_t>described.data):
            raise LayoutError(f"its {draft.layout.size} elements are at a NULL or wrapped address")
    except LayoutError as error:
        raise ExchangeError(f"malformed DLPack tensor: {error}") from None
    tensor.buffer.handle = <char*>described.data
    return tensor


cdef inline int read_layout(const DLTensor* described, int itemsize, Layout* layout) except -1:
    cdef int axis
    if not 0 <= described.ndim <= MAX_AXES:
        raise LayoutError(f"it has {described.ndim} axes, where 0 to {<int>MAX_AXES} are possible")
    if described.ndim and described.shape == NULL:
        raise LayoutError("its shape is NULL")
    layout.ndim = described.ndim
    for axis in range(layout.ndim):
        layout.shape[axis] = described.shape[axis]
    if described.strides == NULL:
        count_elements(layout, itemsize)
        set_row_major(layout)
        return 0
    for axis in range(layout.ndim):
        layout.strides[axis] = described.strides[axis]
        if described.device.device_type in (kDLCUDA, kDLCUDAManaged):
            layout.strides[axis] = repair_unsigned_division(layout.strides[axis], itemsize)
    return 0


# CuPy divides a negative byte stride as if it were unsigned.
cdef int64_t repair_unsigned_division(int64_t stride, int itemsize) noexcept:
    cdef int64_t nbytes = <int64_t>(<uint64_t>stride * itemsize)
    if stride > 0 and -((<int64_t>1) << 48) < nbytes < 0 and <uint64_t>nbytes // itemsize == (
            <uint64_t>stride):
        return nbytes // itemsize
    return stride


cdef Tensor finish(Tensor tensor, DLDataType code, object ready_on):
    if tensor.device is not CPU:
        backend_for(tensor.device).adopt(tensor.buffer, ready_on)
    return unfold_pairs(tensor, ready_on) if is_float4_pair(code) else tensor


# torch's float4 counts pairs. Ours counts values, so the pairs must lie along the last axis.
cdef Tensor unfold_pairs(Tensor pairs, object stream):
    cdef Draft draft
    cdef Layout* layout = draft_from(&draft, &pairs.layout)
    if layout.ndim == 0:
        append_axis(layout, 1, 1)
    if not rescale(layout, 8, 4):
        pairs = unfold_pairs(
            duplicate(pairs, pairs.dtype, pairs.device, False, stream, False, False, "asarray"),
            stream)
        pairs.flags |= COPIED
        return pairs
    count_elements(layout, 1)
    return new_view(pairs, pairs.data, as_dtype("float4_e2m1fn"), layout, pairs.flags | PACKED)


# NULL if the type has no table that we can read, or overrides the `__dlpack__` that it stands for.
cdef const DLPackExchangeAPI* find_exchange_table(object cls) except? NULL:
    cdef const DLPackExchangeAPI* table = NULL
    for base in cls.__mro__:
        members = base.__dict__
        capsule = members.get("__dlpack_c_exchange_api__")
        if capsule is not None and PyCapsule_IsValid(capsule, "dlpack_exchange_api"):
            table = <DLPackExchangeAPI*>PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
        if capsule is not None or "__dlpack__" in members:
            break
    while table != NULL and table.header.version.major != DLPACK_MAJOR_VERSION:
        table = <DLPackExchangeAPI*>table.header.prev_api
    return table


cdef object table_stream(const DLPackExchangeAPI* table, Device device):
    cdef void* stream = NULL
    if not device.has_streams:
        return None
    table.current_work_stream(device.dl.device_type, device.dl.device_id, &stream)
    return <uintptr_t>stream or 1
