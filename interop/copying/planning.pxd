# Inline, so that only the modules that plan a copy link the planner.

from libc.stdint cimport int64_t

from interop.core.kernel_abi cimport CopyPlan, CopyRequest, make_plan
from interop.core.native cimport BYTE_STRIDES, CONJUGATE, MAX_AXES, NEGATE, SWAPPED, Tensor


# The tensors have one shape, neither is packed, and `copying` has checked the pair.
cdef inline void plan_copy(Tensor dst, Tensor src, bint saturate, CopyPlan* plan) noexcept:
    cdef int64_t dst_strides[MAX_AXES]
    cdef int64_t src_strides[MAX_AXES]
    cdef int64_t dst_unit = 1 if dst.flags & BYTE_STRIDES else dst.dtype.itemsize
    cdef int64_t src_unit = 1 if src.flags & BYTE_STRIDES else src.dtype.itemsize
    cdef CopyRequest request
    cdef int axis
    for axis in range(dst.layout.ndim):
        dst_strides[axis] = dst.layout.strides[axis] * dst_unit
        src_strides[axis] = src.layout.strides[axis] * src_unit
    request.dst = dst.data
    request.src = src.data
    request.ndim = dst.layout.ndim
    request.shape = dst.layout.shape
    request.dst_strides = dst_strides
    request.src_strides = src_strides
    request.conversion.source = src.dtype.scalar
    request.conversion.swap_bytes = src.flags & SWAPPED
    request.conversion.conjugate = src.flags & CONJUGATE
    request.conversion.negate = src.flags & NEGATE
    request.conversion.destination = dst.dtype.scalar
    request.conversion.saturate = saturate
    make_plan(request, plan[0])
