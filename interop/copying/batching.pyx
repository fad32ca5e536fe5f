"""What a backend gets of many copies, and whether they can run together."""

cimport cython
from libc.stdint cimport intptr_t

from interop.copying.fusing cimport (
    Scaling,
    index_over,
    memory_of,
    plan_fused,
    scaling_of,
    share_a_position,
)
from interop.core.backend cimport Backend, backend_between
from interop.core.kernel_abi cimport Conversion, CopyRequest, make_plan
from interop.core.layout cimport MAX_AXES, Span, same_shape
from interop.core.tensor cimport BYTE_STRIDES, PACKED, span_of


@cython.final
cdef class Pairs:
    """Planned copies, with no Python object for each."""

    def __cinit__(self):
        self.written, self.read, self.factors = [], [], []


cdef int add_fused(Pairs pairs, Copy copy) except -1:
    cdef Scaling scaling = scaling_of(copy.src) if copy.src.flags & SCALED else None
    plan_fused(copy, &pairs.fused)
    if not pairs.written or pairs.written[-1] is not copy.dst.buffer:
        pairs.written.append(copy.dst.buffer)
    pairs.read.append((copy.src if scaling is None else scaling.values).buffer)
    if scaling is not None and scaling.scale is not None:
        pairs.factors.append(scaling.scale.buffer)
    if scaling is not None and scaling.offset is not None:
        pairs.factors.append(scaling.offset.buffer)
    return 0


# Whether no destination can share a byte with another, or with anything that is read.
cdef bint are_independent(list copies) except -1:
    cdef Batch footprints
    cdef Copy copy
    cdef cpp_bool conflict
    if len(copies) == 1 and not any([spans_meet((<Copy>copies[0]).dst, tensor)
                                     for tensor in all_read_by(copies[0])]):
        return True
    for copy in copies:
        add_footprint(footprints, copy.dst, True)
        for tensor in all_read_by(copy):
            add_footprint(footprints, tensor, False)
    for conflict in find_conflicts(footprints):
        if conflict:
            return False
    return True


cdef list all_read_by(Copy copy):
    cdef list read = [] if moves_other_rows(copy) else memory_of(copy.src)
    return read + [index for index in (copy.dst_index, copy.src_index) if index is not None]


# Whether it is a copy within one tensor, none of whose rows is both read and written.
cdef bint moves_other_rows(Copy copy) except -1:
    cdef Tensor dst = copy.dst, src = copy.src
    if (copy.dst_index is None or copy.src_index is None or dst.data != src.data
            or dst.dtype is not src.dtype or (dst.flags | src.flags) & (PACKED | BYTE_STRIDES)
            or not same_shape(&dst.layout, &src.layout) or dst.strides != src.strides):
        return False
    cdef int64_t extent = dst.layout.shape[copy.axis]
    return not share_a_position(index_over(copy.dst_index, extent),
                                index_over(copy.src_index, extent), copy.dst_index.layout.size)


cdef bint spans_meet(Tensor a, Tensor b) except -1:
    cdef Span first, second
    span_of(a, &first)
    span_of(b, &second)
    return (a.data + first.end > b.data + second.begin
            and b.data + second.end > a.data + first.begin)


# Adds a copy that has the tensor as one side, and as the other, an address of its own.
cdef int add_footprint(Batch& footprints, Tensor tensor, bint written) except -1:
    cdef int64_t strides[MAX_AXES]
    cdef int64_t zeros[MAX_AXES]
    cdef char* data = tensor.data
    cdef char* nowhere = <char*>(-32 * <intptr_t>(footprints.items().size() + 1))
    cdef CopyRequest request
    cdef CopyPlan plan
    cdef Span span
    cdef int64_t nbytes
    cdef int axis
    request.ndim, request.shape = tensor.layout.ndim, tensor.layout.shape
    for axis in range(request.ndim):
        zeros[axis] = 0
        strides[axis] = tensor.layout.strides[axis] * (
            1 if tensor.flags & BYTE_STRIDES else tensor.dtype.itemsize)
    if tensor.flags & PACKED:
        span_of(tensor, &span)
        data, nbytes = data + span.begin, span.end - span.begin
        request.ndim, request.shape, strides[0], zeros[0] = 1, &nbytes, 1, 0
    request.dst, request.src = (data if written else nowhere), (nowhere if written else data)
    request.dst_strides = &strides[0] if written else &zeros[0]
    request.src_strides = &zeros[0] if written else &strides[0]
    request.conversion = Conversion(tensor.dtype.scalar, False, False, False, tensor.dtype.scalar,
                                    False)
    make_plan(request, plan)
    footprints.add(plan)
    return 0


def write_new(list dsts, list srcs, stream, bint non_blocking, bint saturate):
    """Fills new, unpacked tensors on one device from sources on one device, in one batch."""
    cdef Pairs pairs = Pairs.__new__(Pairs)
    cdef Tensor dst, src
    for dst, src in zip(dsts, srcs):
        add_pair(pairs, dst, src, saturate)
    pairs.batch.merge_neighbours()
    dst, src = dsts[0], srcs[0]
    cdef Backend backend = backend_between(dst.buffer.device, src.buffer.device)
    if not backend.run_batch(pairs, stream, non_blocking):
        copies = [new_copy(dst, src, stream, non_blocking, saturate)
                  for dst, src in zip(dsts, srcs)]
        for copy in copies:
            backend.check(copy)
        for copy in copies:
            backend.run(copy)
