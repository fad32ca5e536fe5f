cimport cython
from libc.stdint cimport int64_t
from libcpp cimport bool as cpp_bool
from libcpp.vector cimport vector

from interop.copying.fusing cimport FusedBatch
from interop.copying.planning cimport plan_copy
from interop.core.backend cimport Copy, new_copy
from interop.core.kernel_abi cimport CopyPlan
from interop.core.tensor cimport SCALED, Tensor


cdef extern from "plan/batch.h" namespace "interop" nogil:
    cdef struct Item "interop::Batch::Item":
        char* dst
        const char* src

    cdef cppclass Batch:
        Batch()
        const vector[Item]& items()
        void reserve(size_t count) except +
        void add(const CopyPlan& plan) except +
        void remove(const vector[cpp_bool]& marked)
        void merge_neighbours() except +

    cdef struct Reach:
        int64_t begin, end

    cdef struct Staging:
        size_t first, end
        int64_t nbytes "bytes"

    Reach reach_of(const Batch& batch, const Item& item, bint destination)
    void cut_to_fit(Batch& batch, int64_t limit) except +
    Staging next_staging(const Batch& batch, size_t first, int64_t limit)
    void add_staged(const Batch& batch, const Staging& staging, char* block, bint entering,
                    bint cast_on_entry, Batch& copies) except +
    vector[cpp_bool] find_conflicts(const Batch& batch) except +


@cython.final
cdef class Pairs:
    cdef Batch batch
    cdef FusedBatch fused
    # The buffers that order and keep each side's memory. One may stand for many operands, and so
    # for memory outside its own range.
    cdef readonly list written, read
    cdef list factors  # The buffers of scales and offsets.


cdef int add_fused(Pairs pairs, Copy copy) except -1
cdef bint are_independent(list copies) except -1


# Inline, so that only the modules that plan link the planner. The pair is as `plan_copy` needs
# it, or has a scaled source.
cdef inline int add_pair(Pairs pairs, Tensor dst, Tensor src, bint saturate=False) except -1:
    cdef CopyPlan plan
    if src.flags & SCALED:
        return add_fused(pairs, new_copy(dst, src, None, False, saturate))
    plan_copy(dst, src, saturate, &plan)
    pairs.batch.add(plan)
    if not pairs.written or pairs.written[-1] is not dst.buffer:
        pairs.written.append(dst.buffer)
    if not pairs.read or pairs.read[-1] is not src.buffer:
        pairs.read.append(src.buffer)
    return 0
