# The one place where a tensor is compared with a target, for `convert` and `explain` alike.

from interop.routing import mapped_files

cdef enum Reason:
    ALREADY_THERE
    SHARED
    # Copies that someone else makes.
    SOURCE_COPIES
    TARGET_COPIES
    # Our copies: each is one pass that settles all of them.
    DECODING
    CAST
    MOVE
    BYTE_ORDER
    LAZY_BIT
    ODD_STRIDES
    PACKING
    STRIDES
    ALIGNMENT
    WOULD_WRITE
    UNSAFE
    ORDER
    ODD_BOOLS
    UNHELD
    ASKED


# DTypes and Devices are never freed, so these are borrowed.
cdef struct Decision:
    Reason reason
    PyObject* dtype
    PyObject* device  # Where the result's memory is.
    PyObject* label   # What the target is told that device is.
    bint packed


cdef DType boolean = as_dtype("bool"), int64 = as_dtype("int64"), uint64 = as_dtype("uint64")
cdef dict file_maps = mapped_files.maps


cdef int decide(Request request, Tensor tensor, bint native, Decision* decision) except -1:
    cdef Framework target = request.target
    cdef DType narrow = narrowed(request, tensor.dtype, tensor.device)
    choose_result(request, tensor, tensor.dtype, narrow, tensor.device, tensor.flags & PACKED != 0,
                  decision)
    cdef DType dtype = <DType>decision.dtype
    cdef Device device = <Device>decision.device
    if tensor.flags & SCALED:
        decision.reason = DECODING
    else:
        decision.reason = find_reason(request, tensor, native, is_on(tensor, device), decision)
    if (file := mapped_file_of(tensor)) is not None:
        file.check_readable(tensor)
        # Its file could be rewritten under the result, even by saving that result.
        if decision.reason == SHARED and request.copy is None and target is not tensors:
            decision.reason = UNSAFE
    if decision.reason > SHARED and request.copy is False:
        raise CopyRequiredError(f"copy=False, but {in_words(request, tensor, decision)}")
    if decision.reason > TARGET_COPIES:
        check_allocatable(request, dtype, device)
        check_repack(tensor, dtype, decision.packed)
        if is_opaque(tensor.device) or is_opaque(device):
            raise DeviceError(f"memory on {tensor.device} cannot be copied to {device}, and "
                              f"{in_words(request, tensor, decision)}")
    # Reading a capsule's values would use it up.
    if narrow is not None and not (request.explaining and tensor.flags & UNCLAIMED):
        check_fits(request, tensor, narrow)
    return 0


# As `decide`, for a result that is always new, because its values are not in one tensor yet.
cdef int decide_new(Request request, TensorMeta meta, bint unpacked, Decision* decision) except -1:
    cdef DType narrow = narrowed(request, meta.dtype, meta.device)
    choose_result(request, meta, meta.dtype, narrow, meta.device, meta.is_packed, decision)
    cdef DType dtype = <DType>decision.dtype
    cdef Device device = <Device>decision.device
    decision.reason = ASKED
    decision.packed &= not unpacked
    check_allocatable(request, dtype, device)
    if (meta.is_packed or decision.packed) and not dtype.castable and (
            meta.is_packed != decision.packed or meta.draft.layout.size * dtype.bits & 7):
        raise DTypeError(f"{dtype} can be shared and copied whole, but cannot be packed or "
                         "unpacked")
    if is_opaque(meta.device) or is_opaque(device):
        raise DeviceError(f"memory on {meta.device} cannot be copied to {device}")
    return 0


# The type that integers of 64 bits take in a target that has none that wide. None if they keep
# theirs, as they do if the caller names it, or if checking their values would wait for a device.
cdef DType narrowed(Request request, DType source, Device origin):
    if (source is not int64 and source is not uint64) or not request.target.accepts.immutable:
        return None
    if request.dtype_for(source) is not source or names_dtype(request, source):
        return None
    is_on_host = origin is CPU or origin.dl.device_type == kDLCUDAHost
    return request.target.narrower_integer(source) if is_on_host else None


cdef bint names_dtype(Request request, DType dtype) except -1:
    return request.dtype is dtype or (
        request.dtype_map is not None and dtype in request.dtype_map.values())


cdef int check_fits(Request request, Tensor tensor, DType narrow) except -1:
    if not tensor.layout.size:
        return 0
    cdef int64_t least = -(<int64_t>1 << 31) if tensor.dtype is int64 else 0
    values = tensor.numpy()
    for value in (int(values.max()), int(values.min())):
        if not least <= value < least + (<int64_t>1 << 32):
            try:
                request.target.check(tensor, tensor.dtype, CPU)
            except DTypeError as error:  # It has the target's own advice.
                raise DTypeError(f"{value} does not fit in {narrow}, and {error}") from None
    return 0


# Sets the result's type, packing and device. `like` is the source or its TensorMeta, and `source`,
# `origin` and `is_packed` are its attributes. `narrow` is what `narrowed` gave.
cdef inline int choose_result(Request request, object like, DType source, DType narrow,
                              Device origin, bint is_packed, Decision* decision) except -1:
    cdef Framework target = request.target
    cdef DType dtype = request.dtype_for(source) if narrow is None else narrow
    if dtype is not source:
        check_cast(source, dtype)
    if not dtype.mask & target.accepts.dtypes:
        raise DTypeError(f"{target.name} cannot hold {dtype}; {remedy_for(source, target)}")
    decision.dtype = <PyObject*>dtype
    decision.packed = (dtype.mask & target.accepts.packed != 0 if target is not tensors
                       else is_packed and dtype is source)
    place(request, origin, decision)
    if not request.runs_ahead:
        target.check(like, dtype, <Device>decision.label)
    return 0


cdef inline int check_allocatable(Request request, DType dtype, Device device) except -1:
    check_on_host(dtype, device)
    if request.allocator is not None:
        choose_allocator(request.allocator, device)
    return 0


cdef inline object mapped_file_of(Tensor tensor):
    if not (tensor.flags & READONLY and file_maps and <uintptr_t>tensor.buffer.data in file_maps):
        return None
    return mapped_files.file_under(tensor)


# It names a mapping, which is as safe on a tree as on one tensor, to a type that loses nothing.
cdef str remedy_for(DType source, Framework target):
    if source.is_object:
        return "to serialise it, use interop.formats.to_tensor_proto"
    wider = {"float": "float32", "complex": "complex64", "integer": "int8", "bool": "uint8"}
    cdef DType exact = as_dtype(wider.get(source.kind, source))
    if source.mask & target.accepts.dtypes:
        return "ask for a type that it holds"
    if not (source.castable and exact.bits > source.bits - (source.kind == "bool")
            and exact.mask & target.accepts.dtypes):
        return "view it as a type that it holds"
    return f"pass dtype={{'{source}': '{exact}'}} to cast it, or view it as an integer type"


cdef int place(Request request, Device origin, Decision* decision) except -1:
    cdef int devices = request.target.accepts.devices
    cdef Device device = origin if request.device is None else request.device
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


# Whether the memory can go as memory of this device. Its framework may call pinned memory CPU's.
cdef inline bint is_on(Tensor tensor, Device device) except -1:
    if tensor.device is device or can_go_as(tensor.buffer.device, device):
        return True
    return (device.dl.device_type == kDLCUDAHost and tensor.buffer.device is CPU
            and tensor.layout.size and not tensor.dtype.is_object
            and backend_for(device).is_pinned(tensor))


cdef Reason find_reason(Request request, Tensor tensor, bint native, bint is_there,
                        const Decision* decision) noexcept:
    cdef const Accepts* accepts = &request.target.accepts
    cdef int flags = tensor.flags
    if decision.dtype != <PyObject*>tensor.dtype:
        return CAST
    if not is_there:
        return MOVE
    if flags & SWAPPED:
        return BYTE_ORDER
    if flags & (CONJUGATE | NEGATE):
        return LAZY_BIT
    if request.row_major and not is_row_major(&tensor.layout):
        return ORDER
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
        if request.copy is None and is_unsafe(request, tensor):
            return UNSAFE
        # Libraries built on JAX take its arrays to be row-major, whatever their layout is.
        if request.copy is None and accepts.strides == DENSE and accepts.immutable and (
                not is_row_major(&tensor.layout)):
            return ORDER
        if (request.copy is not True or flags & COPIED) and normalises_bools(request, tensor) and (
                has_odd_bools(tensor)):
            return ODD_BOOLS
        if flags & MAY_MOVE:
            return UNHELD
    if request.copy is True and (flags & UNWRITABLE or not flags & COPIED):
        return ASKED
    return SOURCE_COPIES if flags & COPIED else SHARED


# Whether either side could break what the other assumes, if they shared this memory.
cdef bint is_unsafe(Request request, Tensor tensor) noexcept:
    cdef const Accepts* accepts = &request.target.accepts
    if may_donate(accepts, tensor) and not tensor.flags & COPIED:
        return True
    if tensor.flags & IMMUTABLE:
        return accepts.readonly == IGNORED and not request.ignore_readonly
    return accepts.immutable and not tensor.flags & COPIED


# On a GPU, JAX reuses an argument's memory for a result without asking whose it is.
cdef inline bint may_donate(const Accepts* accepts, Tensor tensor) noexcept:
    return accepts.readonly == FORGOTTEN and tensor.device.has_streams


# NumPy and we take any byte but 0 as true. Other frameworks may add the bytes up.
cdef bint normalises_bools(Request request, Tensor tensor) noexcept:
    return tensor.dtype is boolean and request.target.accepts.readonly != HONOURED


cdef bint has_odd_bools(Tensor tensor) noexcept:
    cdef int64_t stride = 1
    if tensor.buffer.device is not CPU or tensor.buffer._pending is not None:
        return False
    if is_dense(&tensor.layout):
        return union_of_bytes(<uint8_t*>tensor.data, 1, &tensor.layout.size, &stride) > 1
    return union_of_bytes(<uint8_t*>tensor.data, tensor.layout.ndim, tensor.layout.shape,
                          tensor.layout.strides) > 1


cdef uint8_t union_of_bytes(const uint8_t* data, int ndim, const int64_t* shape,
                            const int64_t* strides) noexcept:
    cdef int64_t i, start = 0, count = shape[0] if strides[0] else 1
    cdef uint64_t words = 0, word = 0
    cdef uint8_t found = 0
    if ndim == 1 and strides[0] == 1:
        start = count & ~7
        for i in range(0, start, 8):
            memcpy(&word, data + i, 8)
            words |= word
        found = 2 if words & ~(<uint64_t>0x0101010101010101) else 0
    for i in range(start, count):
        found |= data[i * strides[0]] if ndim == 1 else union_of_bytes(
            data + i * strides[0], ndim - 1, shape + 1, strides + 1)
    return found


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


# An obstacle that depends on luck, as alignment does, comes after a reason that always holds.
cdef str in_words(Request request, Tensor tensor, const Decision* decision):
    if decision.reason == UNSAFE and mapped_file_of(tensor) is not None:
        return "the source is a mapped file; if it will not change, pass copy=False to share it"
    if not (STRIDES <= decision.reason <= UNSAFE and request.copy is None
            and is_unsafe(request, tensor)):
        return obstacle_in_words(request, tensor, decision)
    name = request.target.name
    danger = (f"the source is immutable, and {name} could write to it" if tensor.flags & IMMUTABLE
              else f"{name} assumes that a tensor never changes, and the source can be written")
    if tensor.flags & IMMUTABLE and may_donate(&request.target.accepts, tensor):
        danger = f"on a GPU, {name} overwrites an array that is donated"
    if decision.reason == UNSAFE:
        return f"{danger}; if nothing will write, pass copy=False to share it"
    return f"{danger}; besides, {obstacle_in_words(request, tensor, decision)}"


cdef str obstacle_in_words(Request request, Tensor tensor, const Decision* decision):
    cdef Reason reason = decision.reason
    cdef size_t alignment
    name = request.target.name
    if reason == ALREADY_THERE:
        return f"it is already what {name} takes"
    if reason == SHARED:
        return f"{name} takes this dtype, layout and device"
    if reason == SOURCE_COPIES:
        return "the source gives out its values only as a copy"
    if reason == TARGET_COPIES:
        return f"{name} takes {tensor.dtype} only by copying it"
    if reason == DECODING:
        return f"scaled values are decoded to {<DType>decision.dtype}"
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
        return "the source's strides are not multiples of its item size"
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
    if reason == ORDER:
        if request.row_major:
            return f"order='C' was asked for, and the strides are {tensor.strides}"
        return (f"code that reads {name}'s arrays may assume that they are row-major; pass "
                f"copy=False to share strides {tensor.strides}")
    if reason == ODD_BOOLS:
        return f"some booleans are stored as bytes above 1, which {name} may misread"
    if reason == UNHELD:
        return "the source's framework could free the memory under a view"
    return "copy=True was asked for"
