"""torch, through its C exchange table, which checks none of what DLPack cannot say."""

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport uintptr_t

import torch
import torch.utils.dlpack

from interop.core.buffer cimport Buffer
from interop.core.device cimport CPU, Device
from interop.core.dlpack_abi cimport DLPackExchangeAPI, DLTensor, kDLCPU, kDLCUDA
from interop.core.dtype cimport DType, all_dtypes, as_dtype, dtype_from_dlpack
from interop.core.layout cimport MAX_AXES, Layout, count_elements
from interop.core.tensor cimport CONJUGATE, NEEDS_GRAD, NEGATE, Tensor, new_tensor
from interop.core.views cimport view
from interop.dlpack.exporting cimport to_managed
from interop.dlpack.importing cimport claim, find_exchange_table, from_borrowed, peek_capsule
from interop.routing.framework cimport Framework, mark_copied

from interop.errors import DeviceError, LayoutError, UnsupportedSourceError


cdef extern from "interop/frameworks/accessors.h" namespace "interop":
    object get_member(PyObject* member, object instance)
    bint ask_member(PyObject* member, object instance) except -1


# Held for good, so that no call has to count a reference to it.
cdef PyObject* member(str name) except NULL:
    found = getattr(torch.Tensor, name)
    Py_INCREF(found)
    return <PyObject*>found


cdef uintptr_t LARGEST_OFFSET = (<uintptr_t>1) << 40
cdef object storage_type = torch.UntypedStorage
cdef object plain_type = torch.Tensor, parameter_type = torch.nn.Parameter
cdef PyObject* requires_grad = member("requires_grad")
cdef PyObject* is_neg = member("is_neg")
cdef PyObject* untyped_storage = member("untyped_storage")
cdef PyObject* dtype_of = member("dtype")
cdef const DLPackExchangeAPI* table = find_exchange_table(torch.Tensor)
cdef bint can_borrow = table != NULL and table.dltensor_from_py_object_no_sync != NULL
cdef DType int8 = as_dtype("int8"), uint8 = as_dtype("uint8"), float4 = as_dtype("float4_e2m1fn")
cdef dict torch_dtypes = {
    dtype: getattr(torch, name)
    for dtype in all_dtypes() if (<DType>dtype).stored_as is None  # torch's qint8 needs a scale.
    for name in (dtype.name, f"{dtype}_x2") if hasattr(torch, name)
}


@cython.final
@cython.internal
cdef class Torch(Framework):
    cpdef Tensor read(self, object obj, object stream):
        cdef int flags = 0
        cdef Tensor tensor
        if type(obj) is not plain_type and dispatches_in_python(obj):
            raise refusal(obj)
        try:
            if ask_member(requires_grad, obj):
                obj, flags = obj.detach(), NEEDS_GRAD
            if ask_member(is_neg, obj):
                flags |= NEGATE
            tensor = read_storage(obj, stream)
        except Exception as error:
            if type(obj) is plain_type and obj._is_zerotensor():
                return mark_copied(self.read(obj.clone(), stream))
            if isinstance(error, (DeviceError, MemoryError)):
                raise
            raise refusal(obj) from error
        if tensor.dtype is int8 or tensor.dtype is uint8:
            tensor.dtype = as_dtype(get_member(dtype_of, obj))  # Sub-byte integers export as bytes.
        if tensor.dtype.is_complex and obj.is_conj():
            flags |= CONJUGATE
        tensor.flags |= flags
        tensor.buffer.framework = self
        tensor.buffer.source = obj
        return tensor

    cdef Tensor read_another(self, object obj, Buffer first, bint to_write):
        cdef DLTensor described
        if not can_borrow or (type(obj) is not plain_type and type(obj) is not parameter_type):
            return None
        try:
            storage = get_member(untyped_storage, obj)
            table.dltensor_from_py_object_no_sync(<void*>obj, &described)
            if <uintptr_t>described.data < LARGEST_OFFSET and not storage.data_ptr():
                return None
        except Exception:
            return None
        cdef DType dtype = dtype_from_dlpack(described.dtype.code, described.dtype.bits)
        cdef char* data = <char*>described.data + described.byte_offset
        cdef Layout layout = Layout(described.ndim, 0, described.shape, described.strides)
        if (dtype is None or dtype.bits < 8 or dtype.is_complex or described.dtype.lanes != 1
                or described.device.device_type != first.device.dl.device_type
                or described.device.device_id != first.device.dl.device_id
                or layout.ndim > MAX_AXES or first.framework is not self
                or ((dtype is int8 or dtype is uint8)
                    and get_member(dtype_of, obj) is not torch_dtypes[dtype])
                or ask_member(is_neg, obj) or (to_write and ask_member(requires_grad, obj))):
            return None
        count_elements(&layout, dtype.itemsize)
        if type(first.source) is not list:
            first.source, first.owner = [first.source], [first.owner]
        (<list>first.source).append(obj)
        (<list>first.owner).append(storage)
        return new_tensor(first, data, dtype, &layout, 0)

    cpdef object as_is(self, object obj, Tensor tensor):
        return obj.detach() if tensor.flags & NEEDS_GRAD else obj

    cpdef check(self, Tensor tensor, DType dtype, Device device):
        if dtype is float4 and (tensor.layout.ndim == 0
                                or tensor.layout.shape[tensor.layout.ndim - 1] % 2):
            raise LayoutError(f"torch holds {dtype} in pairs along the last axis, which shape "
                              f"{tensor.shape} does not have; pass dtype= to cast it")
        if device.dl.device_type == kDLCUDA and not torch.cuda.is_available():
            raise DeviceError("this torch has no CUDA; install a CUDA build, or pass device='cpu'")

    cpdef object wrap(self, Tensor tensor):
        cdef void* result = NULL
        if tensor.dtype.bits < 8:
            return self.wrap(view(tensor, uint8)).view(torch_dtypes[tensor.dtype])
        if table == NULL or tensor.device.dl.device_type not in (kDLCPU, kDLCUDA):
            return torch.from_dlpack(tensor)
        table.managed_tensor_to_py_object_no_sync(to_managed(tensor), &result)
        wrapped = <object>result
        Py_DECREF(wrapped)
        return wrapped

    cpdef object current_stream(self, Device device):
        if not torch.cuda._initialized:
            torch.cuda.init()  # Its first CUDA tensor may be one of ours.
        return stream_of_device(device.dl.device_id)

    cpdef lock(self, Buffer buffer):
        # Only .numpy() can mark a storage as not resizable.
        storage = buffer.owner
        if buffer.device is CPU and isinstance(storage, storage_type) and storage.resizable():
            source = buffer.source
            try:
                if get_member(untyped_storage, source) is storage:  # It may have taken another.
                    source.numpy()
            except (TypeError, RuntimeError):
                pass
            if storage.resizable():
                torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()

    cpdef note_write(self, Buffer buffer):
        if buffer.source is not None:
            torch.autograd.graph.increment_version(buffer.source)


# Holds the storage: `x.data = y` and `x.set_(y)` free it from under an export of the tensor.
cdef inline Tensor read_storage(object obj, object stream):
    cdef DLTensor described
    cdef Tensor tensor
    storage = get_member(untyped_storage, obj)
    if can_borrow:
        table.dltensor_from_py_object_no_sync(<void*>obj, &described)
        if described.device.device_type == kDLCPU:
            tensor = from_borrowed(&described, storage, None)
        else:
            tensor = from_borrowed(&described, storage, stream_of(obj))
    else:
        tensor = peek_capsule(torch.utils.dlpack.to_dlpack(obj), stream_of(obj))
        claim(tensor)
        tensor.buffer.owner = storage
    # Over a freed storage, torch exports the tensor's offset as if it were an address.
    if <uintptr_t>tensor.data < LARGEST_OFFSET and tensor.layout.size and not storage.data_ptr():
        raise LayoutError("the storage has been freed")
    return tensor


cdef object stream_of(object obj):
    return stream_of_device(obj.get_device()) if obj.is_cuda else None


# torch never destroys its streams, so the handle will do, and it costs no Python frame.
cdef object stream_of_device(int ordinal):
    get_handle = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    if get_handle is None:
        return torch.cuda.current_stream(ordinal)
    return get_handle(ordinal)


cdef bint dispatches_in_python(object obj) except -1:
    return type(obj).__torch_dispatch__ is not plain_type.__torch_dispatch__


cdef object refusal(object obj):
    name = type(obj).__name__
    if isinstance(obj, torch.nn.parameter.UninitializedTensorMixin):
        why = f"an {name} has no data until its module has run once"
    elif hasattr(obj, "placements"):
        why = f"a {name} is sharded; call .full_tensor() or .to_local() first"
    elif obj.is_nested:
        why = "a nested tensor has no single shape; call .to_padded_tensor() first"
    elif dispatches_in_python(obj):
        why = f"a {name} is a tensor subclass whose values are not plain memory"
    elif obj.is_meta:
        why = "a meta tensor has no data"
    elif obj.is_quantized:
        why = "a quantized tensor would lose its scale; call .dequantize() or .int_repr() first"
    elif obj.layout != torch.strided:
        why = f"a tensor with layout {obj.layout} is sparse or opaque; call .to_dense() first"
    elif obj.dtype not in torch_dtypes.values():
        why = f"{obj.dtype} is not a tensor type here; call .view(torch.uint8) first"
    else:
        why = ("this torch tensor has no memory to read: its storage was freed, or it is inside "
               "a transform such as vmap")
    return UnsupportedSourceError(why)


ADAPTER = Torch(
    "torch",
    (torch.Tensor,),
    dtypes=torch_dtypes,
    packed=["float4_e2m1fn"],
    # Kernels such as where and gather load it with aligned instructions.
    item_aligned=["complex128"],
    strides="non-negative",
    readonly="ignored",
    devices=("cpu", "cuda", "other"),
)
