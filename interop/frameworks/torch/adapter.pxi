# torch, through its C exchange table, which checks none of what DLPack cannot say.

from importlib import import_module

import torch
import torch.utils.dlpack

from interop.backends.cuda.allocators import Torch as TorchAllocator, TorchBlock
from interop.frameworks.torch.gradients import TorchAutograd, with_gradient
from interop.frameworks.torch.unusual import is_dtensor, is_zero_tensor, refusal
from interop.probes import torch_raw_stream
from interop.routing.shards import not_one_tensor

cdef object plain_type = torch.Tensor, parameter_type = torch.nn.Parameter
cdef PyObject* requires_grad = member(plain_type, "requires_grad")
cdef PyObject* is_neg = member(plain_type, "is_neg")
cdef PyObject* untyped_storage = member(plain_type, "untyped_storage")
cdef PyObject* dtype_of = member(plain_type, "dtype")
cdef const DLPackExchangeAPI* table = find_exchange_table(torch.Tensor)
cdef bint can_borrow = table != NULL and table.dltensor_from_py_object_no_sync != NULL
cdef DType int8 = as_dtype("int8"), uint8 = as_dtype("uint8"), float4 = as_dtype("float4_e2m1fn")
cdef dict torch_dtypes = {
    dtype: getattr(torch, name)
    for dtype in all_dtypes() if (<DType>dtype).stored_as is None  # torch's qint8 needs a scale.
    if (<DType>dtype).dl.lanes  # Without a code in DLPack, a type cannot be exchanged.
    for name in (dtype.name, f"{dtype}_x2") if hasattr(torch, name)
}
cdef dict our_dtypes = {theirs: ours for ours, theirs in torch_dtypes.items()}
# Without the table, as in old releases, torch's DLPack may lack these, so they go in as bytes.
cdef set as_bytes = {dtype for dtype in torch_dtypes
                     if table == NULL and dtype.name.startswith("float8")}
cdef dict own_allocators = {kind: TorchAllocator(kind) for kind in ("cuda", "pinned")}
cdef object raw_stream = torch_raw_stream()
cdef bint has_started_cuda = False


@cython.final
@cython.internal
cdef class Torch(Framework):
    autograd = TorchAutograd(lambda tensor: has_tangent(tensor))

    cpdef object shards_of(self, object obj):
        if type(obj) is plain_type or type(obj) is parameter_type or not is_dtensor(obj):
            return None
        return None if is_traced() else sharding().shards_of(obj)

    cpdef Tensor read(self, object obj, object stream):
        cdef int flags = 0
        cdef Tensor tensor
        if is_traced():
            raise UnsupportedSourceError(
                "torch is tracing, or a dispatch mode is on, and cannot see work on a tensor's "
                "memory; convert outside it, or use interop.bridge or interop.custom_op")
        if type(obj) is not plain_type and dispatches_in_python(obj):
            raise not_one_tensor() if is_dtensor(obj) else refusal(obj, our_dtypes)
        source = obj
        try:
            if ask_member(is_neg, obj):
                flags |= NEGATE
            tensor = read_storage(obj)
            if ask_member(requires_grad, obj):
                source, flags = alias_of(obj), flags | NEEDS_GRAD
            elif has_tangent(obj):
                flags |= NEEDS_GRAD
        except Exception as error:
            if is_zero_tensor(obj):
                return mark_copied(self.read(obj.clone(), stream))
            if isinstance(error, (DeviceError, MemoryError, UnsupportedSourceError)):
                raise
            raise refusal(obj, our_dtypes) from error
        if tensor.dtype is int8 or tensor.dtype is uint8:
            # Sub-byte integers export as bytes.
            own = get_member(dtype_of, obj)
            tensor.dtype = our_dtypes.get(own) or as_dtype(own)
        if tensor.dtype.is_complex and obj.is_conj():
            flags |= CONJUGATE
        tensor.flags |= flags
        tensor.buffer.framework = self
        tensor.buffer.source = source
        return tensor

    cdef Tensor read_another(self, object obj, Buffer first, bint to_write):
        cdef DLTensor described
        cdef bint needs_grad
        if ((type(obj) is not plain_type and type(obj) is not parameter_type) or not can_borrow
                or first.framework is not self or type(first.owner) is Tensor
                or may_have_tangents()):
            return None
        try:
            needs_grad = ask_member(requires_grad, obj)
            if (needs_grad and to_write) or ask_member(is_neg, obj):
                return None
            storage = get_member(untyped_storage, obj)
            table.dltensor_from_py_object_no_sync(<void*>obj, &described)
            owner = owner_of(storage, &described)
        except Exception:  # `read` will say what is wrong with it.
            return None
        cdef DType dtype = dtype_from_dlpack(described.dtype.code, described.dtype.bits)
        if (owner is None or type(owner) is Tensor or dtype is None or dtype.bits < 8
                or not has_type_and_device(obj, &described, dtype, first.device)
                or (dtype.is_complex and obj.is_conj())):
            return None
        cdef Layout layout = layout_of(&described, dtype)
        cdef Tensor tensor = new_tensor(first, <char*>described.data + described.byte_offset, dtype,
                                        &layout, NEEDS_GRAD if needs_grad else 0)
        if type(first.source) is not list:
            first.source, first.owner = [first.source], [first.owner]
        (<list>first.source).append(obj)
        (<list>first.owner).append(owner)
        return tensor

    # The GIL is held from describing each tensor to copying it, so its memory needs no owner.
    def gather(self, list objs, Tensor first, Tensor gathered):
        cdef DType dtype = first.dtype
        cdef int64_t nbytes = first.layout.size * dtype.itemsize
        cdef bint is_differentiable = dtype.kind not in ("bool", "integer")
        cdef char* to = gathered.data
        cdef DLTensor described
        cdef Layout layout
        if not can_borrow or may_have_tangents():
            return False
        for obj in objs:
            try:
                if (type(obj) is not plain_type or ask_member(is_neg, obj)
                        or (is_differentiable and ask_member(requires_grad, obj))
                        or (dtype.is_complex and obj.is_conj())):
                    return False
                storage = get_member(untyped_storage, obj)
                table.dltensor_from_py_object_no_sync(<void*>obj, &described)
                check_in_storage(storage, &described)
            except Exception:  # `read` will say what is wrong with it.
                return False
            if not has_type_and_device(obj, &described, dtype, CPU):
                return False
            layout = layout_of(&described, dtype)
            if not (same_shape(&layout, &first.layout) and is_row_major(&layout)):
                return False
            memcpy(to, <char*>described.data + described.byte_offset, nbytes)
            to += nbytes
        return True

    # The tensor that gradients must flow back to, in a tuple so that it compares by identity.
    cpdef object traits(self, object obj, object device):
        if obj is not None and (ask_member(requires_grad, obj) or has_tangent(obj)):
            return (obj,)
        return None

    cpdef object wrap_with(self, Tensor tensor, object traits):
        result = self.wrap(tensor)
        return result if traits is None else with_gradient(traits[0], result)

    def device_of(self, obj):
        return sharding().device_of(obj) if is_dtensor(obj) else obj.device

    def placement(self, device):
        return sharding().TorchPlacement(*device) if isinstance(device, tuple) else None

    cpdef object keep(self, object obj, object device, bint copy):
        if isinstance(device, tuple):
            return None
        stays = device is None or str(resolve_device(device)) == str(obj.device)
        return obj if stays and not copy else None

    cpdef check(self, object like, DType dtype, Device device):
        if dtype is float4 and (like.ndim == 0 or like.shape[like.ndim - 1] % 2):
            raise LayoutError(f"torch holds {dtype} in pairs along the last axis, which shape "
                              f"{like.shape} does not have; pass dtype= to cast it")
        if device.dl.device_type == kDLCUDA and not torch.cuda.is_available():
            raise DeviceError("this torch has no CUDA; install a CUDA build, or pass device='cpu'")

    cpdef object wrap(self, Tensor tensor):
        if tensor.dtype.bits < 8 or (table == NULL and tensor.dtype in as_bytes):
            return self.wrap(view(tensor, uint8)).view(torch_dtypes[tensor.dtype])
        if (tensor.buffer.framework is self and tensor.buffer.device is CPU
                and tensor.buffer._pending is None):
            return export_again(tensor)
        # With a notice, an adaptor is counting it, and must see its end.
        if tensor.flags & COPIED and type(tensor.buffer.owner) is TorchBlock and (
                tensor.buffer.notice is None):
            return own_tensor(tensor)
        if tensor.device.has_streams:
            backend_for(tensor.device).lend(tensor.buffer, borrower_named("torch"))
        return export(tensor)

    def current_gpu(self):
        if not torch.cuda.is_initialized():
            return None
        return device_from_dlpack(kDLCUDA, torch.cuda.current_device())

    def allocator_for(self, Device device):
        return own_allocators.get(device.type) if torch.cuda.is_available() else None

    cpdef object current_stream(self, Device device):
        global has_started_cuda
        if not has_started_cuda:
            torch.cuda.init()  # Its first CUDA tensor may be one of ours.
            has_started_cuda = True
        return stream_of_device(device.dl.device_id)

    # The tensor may come to hold the export, and no collector can see through that.
    cpdef note_export(self, Buffer buffer):
        if not is_traced():
            buffer.source = alias_of(buffer.source)

    cpdef check_write(self, Buffer buffer):
        if is_traced():
            raise UnsupportedSourceError(
                "torch is tracing, or a dispatch mode is on, and cannot see a write to a tensor's "
                "memory; write outside it, or use interop.custom_op")
        check_writable(buffer.source)
        if type(buffer.owner) is Tensor and (<Tensor>buffer.owner).buffer.framework is self:
            self.check_write((<Tensor>buffer.owner).buffer)

    cpdef begin_write(self, Buffer buffer):
        bump_version(buffer.source)
        if type(buffer.owner) is Tensor:  # The memory has been in torch before, as another tensor.
            origin = (<Tensor>buffer.owner).buffer
            if origin.framework is self:
                self.begin_write(origin)


# Sub-byte integers are described as bytes, so torch is asked about those.
cdef inline bint has_type_and_device(object obj, const DLTensor* described, DType dtype,
                                     Device device) except -1:
    return (described.dtype.code == dtype.dl.code and described.dtype.bits == dtype.dl.bits
            and described.dtype.lanes == 1 and described.ndim <= MAX_AXES
            and described.device.device_type == device.dl.device_type
            and described.device.device_id == device.dl.device_id
            and ((dtype is not int8 and dtype is not uint8)
                 or get_member(dtype_of, obj) is torch_dtypes[dtype]))


# It points into the torch tensor, so it must be used before any Python code runs.
cdef inline Layout layout_of(const DLTensor* described, DType dtype) except *:
    cdef Layout layout = Layout(described.ndim, 0, described.shape, described.strides)
    count_elements(&layout, dtype.itemsize)
    return layout


cdef inline Tensor read_storage(object obj):
    cdef DLTensor described
    cdef Draft draft
    cdef Tensor tensor
    storage = get_member(untyped_storage, obj)
    if can_borrow:
        table.dltensor_from_py_object_no_sync(<void*>obj, &described)
    elif obj.is_cpu or (obj.is_cuda and torch.version.hip is None):
        describe(obj, &described, start_draft(&draft))
    else:
        capsule = torch.utils.dlpack.to_dlpack(obj)
        described = (<DLManagedTensor*>PyCapsule_GetPointer(capsule, "dltensor")).dl_tensor
    owner = owner_of(storage, &described)
    tensor = from_borrowed(&described, storage if owner is None else owner,
                           None if described.device.device_type == kDLCPU else stream_of(obj))
    if owner is None and not tensor.flags & COPIED:
        tensor.flags |= MAY_MOVE
    return tensor


# For releases with no table. Their `to_dlpack` lacks types, and some fail inside a transform.
cdef int describe(object obj, DLTensor* described, Layout* layout) except -1:
    cdef DType dtype = our_dtypes[get_member(dtype_of, obj)]
    cdef int axis
    shape, strides = obj.shape, obj.stride()
    if len(shape) > MAX_AXES:
        raise UnsupportedSourceError(f"this torch tensor has more than {<int>MAX_AXES} axes")
    for axis in range(len(shape)):
        layout.shape[axis], layout.strides[axis] = shape[axis], strides[axis]
    described.data, described.byte_offset = <void*><uintptr_t>obj.data_ptr(), 0
    described.ndim, described.shape, described.strides = len(shape), layout.shape, layout.strides
    described.device = CPU.dl if obj.is_cpu else DLDevice(kDLCUDA, obj.get_device())
    described.dtype = dtype.dl if dtype.bits >= 8 or dtype is float4 else uint8.dl
    if dtype is float4:
        described.dtype.lanes = 2
    return 0


# An ordinary tensor over a storage that torch allocated, whose reuse torch orders from now on.
cdef object own_tensor(Tensor tensor):
    block = tensor.buffer.owner
    result = torch.empty(0, dtype=torch_dtypes[tensor.dtype], device=block.storage.device)
    result.set_(block.storage, (tensor.data - tensor.buffer.data) // tensor.dtype.itemsize,
                tensor.shape, tensor.strides)
    if result.is_cuda and stream_of(result) != block.pool_stream:
        result.record_stream(torch.cuda.current_stream(result.device))
    backend_for(tensor.buffer.device).give_away(tensor.buffer)
    return result


cdef object export(Tensor tensor):
    cdef void* result = NULL
    if tensor.device.dl.device_type not in (kDLCPU, kDLCUDA):
        return torch.from_dlpack(tensor)
    if table == NULL:
        return torch.from_dlpack(to_capsule(tensor, False))
    table.managed_tensor_to_py_object_no_sync(to_managed(tensor), &result)
    wrapped = <object>result
    Py_DECREF(wrapped)
    return wrapped


# Host memory that goes back to torch. Each round trip would keep the one before it alive, so the
# export holds the first of them, and is marked for `owner_of` to find that again.
cdef object export_again(Tensor tensor):
    cdef Buffer origin
    if type(tensor.buffer.owner) is Tensor:
        origin = (<Tensor>tensor.buffer.owner).buffer
        if origin.device is CPU and origin._pending is None:
            tensor = new_tensor(origin, tensor.data, tensor.dtype, &tensor.layout, tensor.flags)
    wrapped = export(tensor)
    record_origin(get_member(untyped_storage, wrapped), tensor)
    return wrapped


cdef object stream_of(object obj):
    return stream_of_device(obj.get_device()) if obj.is_cuda else None


# torch never destroys its streams, so the handle will do, and it costs no Python frame.
cdef object stream_of_device(int ordinal):
    return torch.cuda.current_stream(ordinal) if raw_stream is None else raw_stream(ordinal)


cdef bint dispatches_in_python(object obj) except -1:
    return type(obj).__torch_dispatch__ is not plain_type.__torch_dispatch__


# Importing torch's DTensor takes a second.
cdef object sharding():
    return import_module("interop.frameworks.torch.sharding")


ADAPTER = Torch(
    "torch",
    (torch.Tensor,),
    dtypes=torch_dtypes,
    packed=["float4_e2m1fn"],
    # Kernels such as where and gather load it with aligned instructions.
    item_aligned=["complex128"],
    strides="non-negative",
    readonly="ignored",
    has_traits=True,
    devices=("cpu", "cuda", "other"),
)
