# DLPack's C exchange table for Tensor, through which native consumers skip Python calls.

ctypedef void (*SetError)(void*, const char*, const char*) noexcept nogil

cdef DLPackExchangeAPI table


cdef object exchange_table_capsule():
    table.header.version = DLPackVersion(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION)
    table.managed_tensor_allocator = allocate
    table.managed_tensor_from_py_object_no_sync = export_owning
    table.managed_tensor_to_py_object_no_sync = import_owning
    table.dltensor_from_py_object_no_sync = export_borrowed
    table.current_work_stream = current_stream
    return PyCapsule_New(&table, "dlpack_exchange_api", NULL)


cdef int allocate(DLTensor* prototype, DLManagedTensorVersioned** out, void* context,
                  SetError set_error) noexcept with gil:
    try:
        out[0] = to_managed(allocate_like(prototype))
        return 0
    except Exception as error:
        kind = [cls for cls in type(error).__mro__ if cls.__module__ == "builtins"][0]
        name, message = kind.__name__.encode(), str(error).encode()
    set_error(context, name, message)
    return -1


cdef Tensor allocate_like(const DLTensor* prototype):
    cdef DType dtype = dtype_from_dlpack(prototype.dtype.code, prototype.dtype.bits)
    cdef Device device = device_from_dlpack(
        <int>prototype.device.device_type, prototype.device.device_id)
    if dtype is None or prototype.dtype.lanes != 1 or not 0 <= prototype.ndim <= MAX_AXES or (
            prototype.ndim and prototype.shape == NULL):
        raise ExchangeError(f"cannot allocate dtype {prototype.dtype} with {prototype.ndim} axes")
    cdef Layout shape = Layout(prototype.ndim, 0, prototype.shape, prototype.shape)
    return ready(allocate_tensor(&shape, dtype, backend_for(device).resolve(device),
                                 dtype.bits < 8, None, "DLPack allocator"))


# The consumer launches on `current_stream` and orders nothing itself.
cdef Tensor ready(Tensor tensor):
    make_ready(tensor, None)
    return tensor


cdef int export_owning(void* tensor, DLManagedTensorVersioned** out) except -1:
    out[0] = to_managed(ready(held(<Tensor?><object>tensor)))
    return 0


cdef int export_borrowed(void* source, DLTensor* out) except -1:
    cdef Tensor tensor = live(<Tensor?><object>source)
    if tensor.flags & READONLY or is_padded(tensor):
        raise ExchangeError("a borrowed export has no flags, so it cannot say that a tensor is "
                            "read-only or padded; take an owning export")
    return fill_dltensor(ready(tensor), out)


cdef int import_owning(DLManagedTensorVersioned* managed, void** out) except -1:
    cdef Tensor tensor = from_managed(managed, None)
    tensor.flags &= LASTING
    Py_INCREF(tensor)
    out[0] = <void*>tensor
    return 0


cdef int current_stream(DLDeviceType device_type, int32_t device_id, void** out) except -1:
    cdef Device device = device_from_dlpack(<int>device_type, device_id)
    out[0] = NULL
    if device.has_streams:
        out[0] = <void*><uintptr_t>backend_for(device).stream_handle(None, device)
    return 0


# Python does not let an attribute be set on a compiled class.
(<dict>(<PyTypeObject*>Tensor).tp_dict)["__dlpack_c_exchange_api__"] = exchange_table_capsule()
PyType_Modified(Tensor)
