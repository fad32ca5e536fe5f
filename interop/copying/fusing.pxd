cimport cython
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libcpp cimport bool as cpp_bool
from libcpp.vector cimport vector

from interop.core.backend cimport Copy
from interop.core.dtype cimport DType
from interop.core.layout cimport is_row_major
from interop.core.tensor cimport LAZY, PACKED, SCALED, Tensor


cdef extern from "plan/fused.h" namespace "interop" nogil:
    cdef enum Role:
        kDst
        kSrc
        kScale
        kOffset

    cdef struct Index:
        const char* data
        int width
        int64_t extent

    cdef cppclass FusedPlan:
        pass

    cdef cppclass FusedBatch:
        vector[FusedPlan] plans

    uint64_t least_extent(const Index& index, int64_t count)
    cpp_bool has_repeats(const Index& index, int64_t count) except +
    cpp_bool share_a_position(const Index& a, const Index& b, int64_t count) except +
    void find_bounds(const FusedPlan& plan, Role role, uintptr_t& begin, uintptr_t& end)


@cython.final
cdef class Scaling:
    cdef Tensor values
    # Each has a value for every block, or is None. They are on the host or with the values.
    cdef Tensor scale, offset
    cdef float multiplier  # Of the scale.
    cdef vector[int64_t] block


cdef bint is_usable_factor(Tensor factor, Tensor values) noexcept
cdef Tensor new_scaled(Scaling scaling, DType dtype)
cdef list memory_of(Tensor src)
cdef int plan_fused(Copy copy, FusedBatch* batch) except -1


# Whether its values must be unpacked or scaled as they are read.
cdef inline bint needs_decoding(Tensor src) noexcept:
    return src.flags & (PACKED | SCALED)


# The type in which to set values aside, so that they are still rounded only once on their way to
# `wanted`.
cdef inline DType scratch_dtype(Tensor src, DType wanted):
    return wanted if src.flags & SCALED else src.dtype


cdef inline Scaling scaling_of(Tensor scaled):
    return <Scaling>scaled.buffer.owner


cdef inline Index index_over(Tensor positions, int64_t extent) noexcept:
    return Index(positions.data, positions.dtype.itemsize, extent)


# Whether a backend runs it from a fused plan. Only unpacking has a quicker kernel of its own.
cdef inline bint is_fused(Copy copy) noexcept:
    if copy.src is None:
        return False
    if copy.dst_index is not None or copy.src_index is not None or copy.src.flags & SCALED:
        return True
    return copy.src.flags & ~copy.dst.flags & PACKED and not (
        copy.dst.dtype is copy.src.dtype and copy.dst.buffer.device is copy.src.buffer.device
        and not copy.src.flags & LAZY and is_row_major(&copy.dst.layout)
        and is_row_major(&copy.src.layout))
