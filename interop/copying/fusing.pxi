# Scaled tensors, and the plans of copies that have an index, a scale or a packed source.
#
# A tensor with the SCALED flag has no memory and no address. Its buffer holds a Scaling, and its
# position and strides count places among that Scaling's values. So it can be sliced, permuted and
# broadcast as any other source is, and only this file has to know what it stands for.


# Whether its values must be unpacked or scaled as they are read.
cdef inline bint needs_decoding(Tensor src) noexcept:
    return src.flags & (PACKED | SCALED)


cdef extern from "plan/fused.h" namespace "interop" nogil:
    cdef cppclass Operand:
        char* data
        int64_t start
        Index index
        int64_t phase, block
        Scalar type
        cpp_bool on_host

    cdef struct FusedAxis:
        int64_t size
        int64_t stride[4]
        cpp_bool indexed

    cdef cppclass FusedRequest:
        Conversion conversion
        int packed_bits
        cpp_bool scaled
        float multiplier
        Operand* operand
        int ndim
        FusedAxis* axes
        int64_t* block
        int64_t* phase

    void add_request(const FusedRequest& request, FusedBatch& batch) except +

# Those that the kernels read in place.
cdef uint64_t FACTOR_TYPES = sum([as_dtype(name).mask for name in (
    "float32", "bfloat16", "float16", "float8_e4m3fn", "float8_e8m0fnu")])


@cython.final
cdef class Scaling:
    """What a scaled tensor stands for."""


cdef bint is_usable_factor(Tensor factor, Tensor values) noexcept:
    return (factor.dtype.mask & FACTOR_TYPES and not factor.flags & (LAZY | BYTE_STRIDES)
            and (is_on_host(factor) or (factor.buffer.device is values.buffer.device
                                        and <uintptr_t>factor.data % factor.dtype.itemsize == 0)))


cdef inline bint is_on_host(Tensor tensor) noexcept:
    return tensor.buffer.device is CPU or tensor.buffer.device.dl.device_type == kDLCUDAHost


# Each axis has room for one position more than it has, so that no view can merge two.
cdef int set_pitches(Layout* layout) except -1:
    cdef int64_t pitch = 1
    cdef int axis
    for axis in reversed(range(layout.ndim)):
        layout.strides[axis] = pitch if layout.shape[axis] > 1 else 0
        if layout.shape[axis] > 1 and layout.size and (
                mul_overflows(pitch, layout.shape[axis] + 1, &pitch) or pitch >> 55):
            raise LayoutError("there are too many values to scale")
    return 0


cdef Tensor new_scaled(Scaling scaling, DType dtype):
    cdef Draft draft
    cdef Layout* layout = draft_from(&draft, &scaling.values.layout)
    set_pitches(layout)
    cdef Tensor tensor = new_tensor(new_buffer(NULL, 0, scaling.values.buffer.device, scaling),
                                    NULL, dtype, layout, SCALED | READONLY | COPIED)
    tensor.device = scaling.values.device
    return tensor


# The tensors that a copy from `src` reads, the values first.
cdef list memory_of(Tensor src):
    if not src.flags & SCALED:
        return [src]
    cdef Scaling scaling = scaling_of(src)
    return [part for part in (scaling.values, scaling.scale, scaling.offset) if part is not None]


cdef inline int64_t step_of(Tensor tensor, int axis) noexcept:
    return tensor.layout.strides[axis] * (
        1 if tensor.flags & (BYTE_STRIDES | PACKED) else tensor.dtype.itemsize)


cdef int plan_fused(Copy copy, FusedBatch* batch) except -1:
    cdef Tensor dst = copy.dst, src = copy.src
    cdef Tensor values = scaling_of(src).values if src.flags & SCALED else src
    cdef FusedRequest request
    cdef int axis
    if dst.layout.size == 0 or src.layout.size == 0:
        return 0
    request.conversion = Conversion(
        values.dtype.scalar, values.flags & SWAPPED != 0, values.flags & CONJUGATE != 0,
        values.flags & NEGATE != 0, dst.dtype.scalar, copy.saturate)
    request.packed_bits = values.dtype.bits if values.flags & PACKED else 0
    request.operand[<int>kDst].data, request.operand[<int>kSrc].data = dst.data, values.data
    request.ndim = dst.layout.ndim
    for axis in range(request.ndim):
        request.axes[axis].size, request.axes[axis].indexed = dst.layout.shape[axis], False
        request.axes[axis].stride[:] = [step_of(dst, axis), step_of(src, axis), 0, 0]
        request.block[axis], request.phase[axis] = 1, 0
    if copy.dst_index is not None:
        set_index(&request, kDst, copy.axis, copy.dst_index, dst.layout.shape[copy.axis])
    if copy.src_index is not None:
        set_index(&request, kSrc, copy.axis, copy.src_index, src.layout.shape[copy.axis])
    if src.flags & SCALED:
        set_scaling(&request, src)
    add_request(request, batch[0])
    return 0


cdef void set_index(FusedRequest* request, int role, int axis, Tensor positions,
                    int64_t extent) noexcept:
    request.operand[role].index = index_over(positions, extent)
    request.axes[axis].size, request.axes[axis].indexed = positions.layout.size, True


# Finds, for each axis of the view, the axis of the values that it runs along, and from where.
cdef int set_scaling(FusedRequest* request, Tensor view) except -1:
    cdef Scaling scaling = scaling_of(view)
    cdef Draft draft
    cdef Layout* whole = draft_from(&draft, &scaling.values.layout)
    cdef int64_t position = view.position
    cdef int64_t first[MAX_AXES]
    cdef Tensor factor
    cdef int axis, k, role
    set_pitches(whole)
    request.scaled, request.multiplier = True, scaling.multiplier
    for k in range(whole.ndim):
        first[k] = position // whole.strides[k] if whole.strides[k] else 0
        position -= first[k] * whole.strides[k]
        request.operand[<int>kSrc].start += first[k] * step_of(scaling.values, k)
    for role in range(<int>kScale, kOffset + 1):
        factor = scaling.scale if role == kScale else scaling.offset
        if factor is not None:
            request.operand[role].data = factor.data
            request.operand[role].type = factor.dtype.scalar
            request.operand[role].on_host = is_on_host(factor)
            for k in range(whole.ndim):
                request.operand[role].start += first[k] // scaling.block[k] * step_of(factor, k)
    for axis in range(request.ndim):
        request.axes[axis].stride[<int>kSrc] = 0
        if view.layout.shape[axis] == 1 or view.layout.strides[axis] == 0:
            continue
        for k in range(whole.ndim):
            if whole.strides[k] == view.layout.strides[axis]:
                set_scaled_axis(request, axis, scaling, k, first[k] % scaling.block[k])
                break
        else:
            raise LayoutError("scaled values cannot be reshaped, or sliced with a step; convert "
                              "them first")
    return 0


cdef void set_scaled_axis(FusedRequest* request, int axis, Scaling scaling, int k,
                          int64_t phase) noexcept:
    cdef FusedAxis* along = &request.axes[axis]
    cdef Operand* operand
    cdef Tensor factor
    cdef int role
    along.stride[<int>kSrc] = step_of(scaling.values, k)
    for role in range(<int>kScale, kOffset + 1):
        factor = scaling.scale if role == kScale else scaling.offset
        if factor is None or factor.layout.shape[k] == 1 or factor.layout.strides[k] == 0:
            continue
        along.stride[role] = step_of(factor, k)
        if along.indexed:
            operand = &request.operand[role]
            operand.index = request.operand[<int>kSrc].index
            operand.block, operand.phase = scaling.block[k], phase
        else:
            request.block[axis], request.phase[axis] = scaling.block[k], phase
