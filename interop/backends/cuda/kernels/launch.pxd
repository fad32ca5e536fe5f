from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libcpp.vector cimport vector

from interop.copying.native cimport Batch, FusedBatch
from interop.core.kernel_abi cimport CopyPlan


cdef extern from "cuda/fused_launches.h" namespace "interop::cuda" nogil:
    cdef struct Launch:
        uint64_t kernel
        uintptr_t function
        unsigned blocks
        char* argument

    cdef cppclass BatchLaunches:
        vector[Launch] items
        vector[char] table
        void set_table_address(const char* address)

    void plan_batch(const Batch& batch, bint by_value, BatchLaunches& launches) except +
    void plan_fused(const FusedBatch& batch, BatchLaunches& launches) except +


cdef int load_batch(BatchLaunches& launches, int ordinal) except -1
cdef int queue_batch(BatchLaunches& launches, const char* table, uintptr_t stream) except -1
cdef int64_t scratch_for(const CopyPlan& plan) noexcept
cdef int launch_plan(const CopyPlan& plan, char* scratch, int ordinal, uintptr_t stream) except -1

cpdef int launch_zero(uintptr_t ptr, int64_t nbytes, int ordinal, uintptr_t stream) except -1
cpdef int launch_pack(uintptr_t dst_ptr, uintptr_t src_ptr, int64_t count, int bits, int ordinal,
                      uintptr_t stream) except -1
cpdef int launch_unpack(uintptr_t dst_ptr, uintptr_t src_ptr, int64_t count, int bits, int ordinal,
                        uintptr_t stream) except -1
