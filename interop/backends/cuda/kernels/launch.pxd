from libc.stdint cimport int64_t, uint64_t, uintptr_t

from interop.core.kernel_abi cimport CopyPlan
from interop.core.tensor cimport Tensor


cdef extern from "cuda/launches.h" namespace "interop::cuda" nogil:
    cdef struct Launch:
        uint64_t kernel
        uintptr_t function
        unsigned blocks
        char* argument


cdef int load_all(Launch* launches, size_t count, int ordinal) except -1
cdef int queue_all(Launch* launches, size_t count, uintptr_t stream) except -1
cdef int launch_plan(const CopyPlan& plan, int ordinal, uintptr_t stream) except -1

cpdef int64_t scratch_bytes(Tensor dst, Tensor src) except -1
cpdef int launch_copy(Tensor dst, Tensor src, bint saturate, int ordinal, uintptr_t stream,
                      uintptr_t scratch=*) except -1
cpdef int launch_zero(uintptr_t ptr, int64_t nbytes, int ordinal, uintptr_t stream) except -1
cpdef int launch_pack(uintptr_t dst_ptr, uintptr_t src_ptr, int64_t count, int bits, int ordinal,
                      uintptr_t stream) except -1
cpdef int launch_unpack(uintptr_t dst_ptr, uintptr_t src_ptr, int64_t count, int bits, int ordinal,
                        uintptr_t stream) except -1
