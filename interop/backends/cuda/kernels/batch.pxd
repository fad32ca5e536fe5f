cimport cython
from libc.stdint cimport uintptr_t
from libcpp.vector cimport vector

from interop.backends.cuda.kernels.launch cimport Launch
from interop.copying.batching cimport Batch


cdef extern from "cuda/batch_launches.h" namespace "interop::cuda" nogil:
    cdef cppclass BatchLaunches:
        vector[Launch] items
        vector[char] table
        void set_table_address(const char* address)


@cython.final
cdef class BatchKernels:
    cdef BatchLaunches launches

    cdef size_t table_bytes(self) noexcept
    cdef char* table(self) noexcept
    cdef int queue(self, uintptr_t stream, const char* table) except -1


cdef BatchKernels kernels_for_batch(const Batch& batch, bint by_value, int ordinal)
