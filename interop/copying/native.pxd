# What other packages may use, by the file that defines it.

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t
from libcpp cimport bool as cpp_bool
from libcpp.vector cimport vector

from interop.core.kernel_abi cimport CopyPlan
from interop.core.native cimport (
    LAZY,
    PACKED,
    SCALED,
    Allocator,
    Buffer,
    Copy,
    Device,
    Draft,
    DType,
    Tensor,
    is_row_major,
)


# checks.pxi

cdef object as_copy_mode(object copy)
cpdef int check_cast(DType source, DType destination) except -1
cpdef int check_repack(Tensor src, DType dtype, bint packed) except -1
cdef Tensor checked_source(Tensor dst, Tensor src)
cpdef Tensor as_true_bools(Tensor bools)


# fusing.pxi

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


# readiness.pxi

cdef int make_ready(Tensor tensor, object stream) except -1
cdef int ready_on(Tensor tensor, object stream, bint non_blocking) except -1


# batching.pxi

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


# overlap.pxi

cdef bint are_independent(list copies) except -1


# writing.pxi

cdef int write(Copy copy) except -1
cdef Tensor gathered(Copy copy, DType dtype, Device device)
cdef Copy scattering(Copy copy, Tensor dst, Tensor values)
cdef Tensor duplicate(Tensor src, DType dtype, Device device, bint packed, object stream,
                      bint non_blocking, bint saturate, str label=*, Allocator allocator=*)


# writer.pxi

cdef class WriteObserver:
    cpdef check_write(self, Buffer buffer)
    cpdef begin_write(self, Buffer buffer)
    cpdef note_write(self, Buffer buffer)


# The places of a plain copy's two buffers in the lists of its Pairs.
cdef struct Operands:
    uint32_t written, read


@cython.final
cdef class Writer:
    cdef object stream
    cdef public object stream_for
    cdef bint non_blocking, saturate, may_overlap
    cdef readonly Py_ssize_t position

    cdef Pairs plain  # The copies that are one plan each, between any devices.
    cdef vector[Operands] operands
    cdef list others  # The rest: how many plain ones came before each, and its Copy.
    cdef Device to, origin  # Those of the last copy.
    cdef bint takes_batches, has_other_devices

    cpdef add(self, Tensor dst, Tensor src)
    cdef int add_copy(self, Copy copy) except -1
    cpdef run(self)

    cdef bint is_batched(self, Tensor dst, Tensor src) except -1
    cdef object stream_between(self, Device to, Device origin)
    cdef list steps(self)
    cdef list grouped(self, const vector[cpp_bool]& conflicts, list ends)
    cdef int add_plain_to(self, Pairs pairs, size_t i) except -1
    cdef int take(self, tuple step, bint only_checks) except -1


cdef int check_write(Buffer buffer) except -1
cdef int begin_write(Buffer buffer) except -1
cdef int note_write(Buffer buffer) except -1
cdef int overwrite(Copy copy) except -1


# assembly.pxi

@cython.final
cdef class Assembly:
    cdef list parts
    cdef bint new_axis
    cdef int axis
    cdef Draft shape  # Of the whole. Its strides are not used.
    cdef bint is_ragged
    cdef Tensor whole
    cdef Tensor pad  # One value of the whole's dtype, on the CPU.
    cdef int left_axis  # The items' axis whose padding comes before their values, or -1.
    cdef bint is_shaped  # Whether the padding does more than fill items out on the right.
    # If set, the items are not the parts, but runs along the parts' first axis. For each item, this
    # has three int64 values: its part, where it starts there, and its length.
    cdef Tensor spans
    cdef list cursors

    cdef Py_ssize_t count(self) noexcept
    cdef Tensor item(self, Py_ssize_t i)
    cdef tuple largest_item(self)
    cdef int pad_items_to(self, list shape, int left_axis) except -1
    cdef Assembly cut(self, tuple region, Tensor shard)
    cdef Assembly with_parts(self, list parts, Tensor whole)
    cdef tuple region_of(self, Py_ssize_t i, Py_ssize_t start)


cdef Assembly plan_assembly(list parts, bint new_axis, object axis, bint may_pad)
cdef Assembly plan_spans(list parts, Tensor spans)
cdef int assemble(list assemblies, object stream_for, bint may_overlap) except -1
