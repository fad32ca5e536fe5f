"""Carries out a checked copy, in the steps that a backend takes."""

from libc.stdint cimport int64_t

from interop.copying.checks cimport check_repack, is_whole_packed_bytes
from interop.core.backend cimport backend_of, new_copy
from interop.core.creation cimport allocate_tensor
from interop.core.layout cimport Layout, Span, is_row_major
from interop.core.objects cimport copy_objects
from interop.core.tensor cimport LAZY, PACKED, new_view, span_of, with_flags
from interop.core.views cimport as_bytes


cdef int write(Copy copy) except -1:
    cdef Tensor dst = copy.dst, values
    if copy.src is None:
        return run(copy)
    if dst.flags & LAZY:
        # Each lazy step undoes itself, so applying it to the values gives what must be stored.
        values = duplicate(copy.src, dst.dtype, dst.device, False, copy.stream, False,
                           copy.saturate)
        values.flags |= dst.flags & LAZY
        return write(new_copy(with_flags(dst, dst.flags & ~LAZY), values, copy.stream,
                              copy.non_blocking, False))
    if dst.dtype.is_object:
        return copy_objects(dst, copy.src)
    if (dst.flags | copy.src.flags) & PACKED:
        return write_packed(copy)
    return run(copy)


cdef inline int run(Copy copy) except -1:
    return backend_of(copy).run(copy)


cdef Tensor duplicate(Tensor src, DType dtype, Device device, bint packed, object stream,
                      bint non_blocking, bint saturate, str label=None,
                      Allocator allocator=None):
    cdef Tensor result = allocate_tensor(&src.layout, dtype, device, packed, stream, label,
                                         allocator)
    if packed and result.layout.size * dtype.bits & 7:
        run(new_copy(as_bytes(result)[-1:], None, stream, False, False))  # No stale trailing bits.
    write(new_copy(result, src, stream, non_blocking, saturate))
    return result


cdef int write_packed(Copy copy) except -1:
    cdef Tensor dst = copy.dst, src = copy.src
    cdef bint same_values = (dst.dtype is src.dtype and not src.flags & LAZY
                             and is_row_major(&dst.layout) and is_row_major(&src.layout))
    if dst.layout.size == 0:
        return 0
    check_repack(src, dst.dtype, dst.flags & PACKED)
    if same_values and dst.flags & PACKED and is_whole_packed_bytes(src):
        return run(new_copy(as_bytes(dst), as_bytes(src), copy.stream, copy.non_blocking, False))
    if (same_values and (dst.flags ^ src.flags) & PACKED
            and dst.buffer.device is src.buffer.device and are_disjoint(dst, src)):
        return repack(dst, src, copy.stream)
    if src.flags & PACKED:
        return write(copy.between(dst, unpacked(src, copy.stream)))
    return repack(dst, duplicate(src, dst.dtype, dst.buffer.device, False, copy.stream, False,
                                 copy.saturate), copy.stream)


cdef int repack(Tensor dst, Tensor src, object stream) except -1:
    return run(new_copy(dst, src, stream, False, False))


cdef bint are_disjoint(Tensor a, Tensor b) except -1:
    cdef Span first, second
    span_of(a, &first)
    span_of(b, &second)
    return (a.data + first.end <= b.data + second.begin
            or b.data + second.end <= a.data + first.begin)


# Unpacks every byte that the tensor spans, so that its strides still apply.
cdef Tensor unpacked(Tensor src, object stream):
    cdef Span span
    span_of(src, &span)
    cdef int per_byte = 8 // src.dtype.bits
    cdef int64_t count = (span.end - span.begin) * per_byte, stride = 1
    cdef Layout flat = Layout(1, count, &count, &stride)
    cdef Tensor packed = new_view(src, src.data + span.begin, src.dtype, &flat, PACKED)
    cdef Tensor padded = allocate_tensor(&flat, src.dtype, src.buffer.device, False, stream)
    repack(padded, packed, stream)
    return new_view(padded, padded.data - span.begin * per_byte, src.dtype, &src.layout, 0)
