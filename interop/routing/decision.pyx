"""The one place where a tensor is compared with a target, for `convert` and `explain` alike."""

from libc.stdint cimport uintptr_t

from interop.copying.checks cimport check_cast, check_repack
from interop.core.allocator cimport choose_allocator
from interop.core.backend cimport can_go_as, is_host_visible, is_opaque, resolve_device
from interop.core.device cimport CPU, Device
from interop.core.dlpack_abi cimport kDLCPU, kDLCUDA, kDLCUDAHost, kDLCUDAManaged
from interop.core.dtype cimport DType
from interop.core.layout cimport Draft, draft_from, has_negative_stride, is_dense, is_row_major
from interop.core.objects cimport check_on_host
from interop.core.tensor cimport (
    BYTE_STRIDES,
    CONJUGATE,
    COPIED,
    IMMUTABLE,
    NEGATE,
    PACKED,
    READONLY,
    SWAPPED,
    UNWRITABLE,
)
from interop.core.views cimport rescale
from interop.routing.framework cimport (
    ANY_STRIDES,
    DENSE,
    FORGOTTEN,
    IGNORED,
    NON_NEGATIVE,
    ON_CPU,
    ON_CUDA,
    ON_MANAGED,
    ON_OTHER,
    ON_PINNED,
    Accepts,
    Framework,
    tensors,
)

from interop.errors import CopyRequiredError, DeviceError, DTypeError


cdef int decide(Request request, Tensor tensor, bint native, Decision* decision) except -1:
    cdef Framework target = request.target
    cdef DType dtype = tensor.dtype if request.dtype is None else request.dtype
    if request.dtype_map is not None:
        dtype = request.dtype_map.get(dtype, dtype)
    if dtype is not tensor.dtype:
        check_cast(tensor.dtype, dtype)
    if not dtype.mask & target.accepts.dtypes:
        remedy = ("interop.formats.to_tensor_proto serialises it" if dtype.is_object
                  else "pass dtype= to cast it, or view it as an integer type")
        raise DTypeError(f"{target.name} cannot hold {dtype}; {remedy}")
    decision.dtype = <PyObject*>dtype
    decision.packed = (dtype.mask & target.accepts.packed != 0 if target is not tensors
                       else tensor.flags & PACKED != 0 and dtype is tensor.dtype)
    place(request, tensor, decision)
    if not request.runs_ahead:
        target.check(tensor, dtype, <Device>decision.label)
    decision.reason = find_reason(request, tensor, native, decision)
    if decision.reason > SHARED and request.copy is False:
        raise CopyRequiredError(f"copy=False, but {in_words(request, tensor, decision)}")
    if decision.reason > TARGET_COPIES:
        check_on_host(dtype, <Device>decision.device)
        if request.allocator is not None:
            choose_allocator(request.allocator, <Device>decision.device)
        check_repack(tensor, dtype, decision.packed)
        if is_opaque(tensor.device) or is_opaque(<Device>decision.device):
            raise DeviceError(f"memory on {tensor.device} cannot be copied to "
                              f"{<Device>decision.device}, and "
                              f"{in_words(request, tensor, decision)}")
    return 0


cdef int place(Request request, Tensor tensor, Decision* decision) except -1:
    cdef int devices = request.target.accepts.devices
    cdef Device device = tensor.device if request.device is None else request.device
    cdef Device label = label_for(device, devices)
    if label is None and request.device is None:
        device = label = CPU if devices & ON_CPU else resolve_device("cuda")
    if label is None:
        raise DeviceError(f"{request.target.name} cannot hold memory on {device}")
    decision.device = <PyObject*>device
    decision.label = <PyObject*>label
    return 0


# What to call memory on `device` for a target that knows `devices`; None if nothing will do.
cdef Device label_for(Device device, int devices):
    cdef int kind = device.dl.device_type
    if devices & (ON_CPU if kind == kDLCPU else ON_CUDA if kind == kDLCUDA
                  else ON_PINNED if kind == kDLCUDAHost else ON_MANAGED if kind == kDLCUDAManaged
                  else ON_OTHER):
        return device
    if kind == kDLCUDAManaged and devices & ON_CUDA:
        return resolve_device("cuda")
    return CPU if is_host_visible(device) and devices & ON_CPU else None


cdef Reason find_reason(Request request, Tensor tensor, bint native,
                        const Decision* decision) noexcept:
    cdef const Accepts* accepts = &request.target.accepts
    cdef int flags = tensor.flags
    if decision.dtype != <PyObject*>tensor.dtype:
        return CAST
    if not can_go_as(tensor.buffer.device, <Device>decision.device):
        return MOVE
    if flags & SWAPPED:
        return BYTE_ORDER
    if flags & (CONJUGATE | NEGATE):
        return LAZY_BIT
    if native and request.copy is not True and decision.label == <PyObject*>tensor.device:
        return ALREADY_THERE
    if flags & BYTE_STRIDES:
        return ODD_STRIDES
    if decision.packed != (flags & PACKED != 0):
        return PACKING
    if tensor.dtype.mask & accepts.copied:
        return TARGET_COPIES
    if tensor.layout.size:
        if not takes_strides(accepts, tensor):
            return STRIDES
        if <uintptr_t>tensor.data & (alignment_for(request, tensor, <Device>decision.label) - 1):
            return ALIGNMENT
        if flags & READONLY and accepts.readonly == IGNORED and not request.ignore_readonly:
            return WOULD_WRITE
    if request.copy is True and (flags & UNWRITABLE or not flags & COPIED):
        return ASKED
    return SOURCE_COPIES if flags & COPIED else SHARED


cdef bint takes_strides(const Accepts* accepts, Tensor tensor) noexcept:
    cdef Draft draft
    if accepts.strides == ANY_STRIDES or is_row_major(&tensor.layout):
        return True
    if accepts.strides == NON_NEGATIVE:
        return not has_negative_stride(&tensor.layout) and (
            not tensor.flags & PACKED
            or rescale(draft_from(&draft, &tensor.layout), tensor.dtype.bits, 8))
    return accepts.strides == DENSE and not tensor.flags & PACKED and is_dense(&tensor.layout)


cdef size_t alignment_for(Request request, Tensor tensor, Device label) noexcept:
    cdef const Accepts* accepts = &request.target.accepts
    if tensor.dtype.mask & accepts.item_aligned or (
            not is_host_visible(label) and request.target is not tensors):
        return max(accepts.alignment, <size_t>tensor.dtype.itemsize)
    return accepts.alignment


cdef str in_words(Request request, Tensor tensor, const Decision* decision):
    cdef Reason reason = decision.reason
    cdef const Accepts* accepts = &request.target.accepts
    cdef size_t alignment
    name = request.target.name
    if reason == ALREADY_THERE:
        return f"it is already what {name} takes"
    if reason == SHARED:
        words = f"{name} takes this dtype, layout and device"
        if accepts.readonly == FORGOTTEN and not tensor.flags & IMMUTABLE:
            words += ("; it treats the memory as immutable, but later writes to the source show "
                      "through, even in a computation that is still running")
        return words
    if reason == SOURCE_COPIES:
        return "the source gives out its values only as a copy"
    if reason == TARGET_COPIES:
        return f"{name} takes {tensor.dtype} only by copying it"
    if reason == CAST:
        return f"{tensor.dtype} is cast to {<DType>decision.dtype}"
    if reason == MOVE:
        return f"the data moves from {tensor.device} to {<Device>decision.device}"
    if reason == BYTE_ORDER:
        return "the source has foreign byte order"
    if reason == LAZY_BIT:
        bit = "conjugate" if tensor.flags & CONJUGATE else "negative"
        return f"the source has a lazy {bit} bit"
    if reason == ODD_STRIDES:
        return "the source's strides are no multiple of its item size"
    if reason == PACKING:
        return f"{name} holds {tensor.dtype} {'packed' if decision.packed else 'one to a byte'}"
    if reason == STRIDES:
        return (f"{name} takes only {request.target.describe()['strides']} strides"
                f"{' over whole bytes' if decision.packed else ''}, not {tensor.strides}")
    if reason == ALIGNMENT:
        alignment = alignment_for(request, tensor, <Device>decision.label)
        return (f"{name} needs {alignment}-byte alignment, and the data starts "
                f"{<uintptr_t>tensor.data % alignment} bytes past that")
    if reason == WOULD_WRITE:
        return f"the memory is read-only and {name} could write to it (see ignore_readonly)"
    return "copy=True was asked for"
