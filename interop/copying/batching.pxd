cimport cython
from libc.stdint cimport int64_t
from libcpp cimport bool as cpp_bool
from libcpp.vector cimport vector

from interop.copying.fusing cimport FusedBatch
from interop.core.backend cimport Copy
from interop.core.buffer cimport Buffer
from interop.core.kernel_abi cimport CopyPlan
from interop.core.tensor cimport Tensor


cdef extern from "plan/batch.h" namespace "interop" nogil:
    cdef struct Item "interop::Batch::Item":
        char* dst
        const char* src

    cdef cppclass Batch:
        Batch()
        const vector[Item]& items()
        void reserve(size_t count) except +
        void add(const CopyPlan& plan) except +
        void expand(const Item& item, CopyPlan& plan)
        void truncate(size_t count)
        void merge_neighbours() except +

    cdef struct Reach:
        int64_t begin, end

    Reach reach_of(const Batch& batch, const Item& item, bint destination)
    vector[cpp_bool] find_conflicts(const Batch& batch) except +


@cython.final
cdef class Pairs:
    cdef Batch batch
    cdef FusedBatch fused
    # The buffers that order and keep each side's memory. One may stand for many operands, and so
    # for memory outside its own range.
    cdef readonly list written, read
    cdef list factors  # The buffers of scales and offsets.
    # Whether no destination meets another operand, even where their ranges of addresses do.
    cdef bint is_apart

    cdef int add(self, Tensor dst, Tensor src, bint saturate) except -1
    cdef int add_plan(self, const CopyPlan& plan, Buffer written, Buffer read) except -1
    cdef int add_buffers(self, Buffer written, Buffer read) except -1
    cdef bint is_empty(self) noexcept
    cdef bint find_only_plan(self, CopyPlan* plan) noexcept


cdef int add_fused(Pairs pairs, Copy copy) except -1
cdef Pairs pairs_of(Copy copy)
