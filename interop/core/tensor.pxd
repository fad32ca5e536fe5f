cimport cython
from libc.stdint cimport int64_t

from interop.core.buffer cimport Buffer
from interop.core.device cimport Device
from interop.core.dtype cimport DType
from interop.core.layout cimport Layout, Span

cdef enum:
    READONLY = 1
    IMMUTABLE = 2       # The memory's owner never changes it, and counts on others not to.
    PACKED = 4
    # The rest describe a foreign object on its way in. No tensor that a user sees has them.
    SWAPPED = 8
    CONJUGATE = 16
    NEGATE = 32
    BYTE_STRIDES = 64   # Some stride is no multiple of the item size, so all count bytes.
    COPIED = 128        # Reading the object took a copy.
    UNCLAIMED = 256     # The buffer's owner is a capsule that nobody has consumed yet.
    NEEDS_GRAD = 512
    SCALED = 1024       # It has positions but no memory: see `copying.fusing`. Only a source.

    LASTING = READONLY | IMMUTABLE | PACKED
    UNWRITABLE = READONLY | IMMUTABLE
    LAZY = SWAPPED | CONJUGATE | NEGATE | SCALED
    INLINE_AXES = 5


@cython.final
cdef class Tensor:
    cdef char* data
    cdef Layout layout
    cdef int flags
    cdef readonly DType dtype
    cdef readonly Device device  # The buffer's, unless pinned or managed memory goes as another.
    cdef Buffer buffer  # None once the tensor has been moved.
    cdef int64_t inline_axes[2 * INLINE_AXES]
    cdef object __weakref__


cdef Tensor new_tensor(Buffer buffer, char* data, DType dtype, const Layout* layout, int flags)
cdef Tensor new_view(Tensor base, char* data, DType dtype, const Layout* layout, int flags)
cdef Tensor over_memory(char* data, DType dtype, Layout* layout, int flags, Device device,
                        object owner)
cdef object moved_error()
cdef int span_of(Tensor tensor, Span* span) except -1


cdef inline Tensor live(Tensor tensor):
    if tensor.buffer is None:
        raise moved_error()
    return tensor


cdef inline Tensor with_flags(Tensor tensor, int flags):
    return new_view(tensor, tensor.data, tensor.dtype, &tensor.layout, flags)


# A view for an export or a long call to hold, which stops anyone from moving the user's tensor.
cdef inline Tensor held(Tensor tensor):
    return with_flags(tensor, tensor.flags)


cdef inline Tensor relabelled(Tensor tensor, Device label):
    if tensor.device is not label:
        tensor = held(tensor)
        tensor.device = label
    return tensor


cdef inline int item_bits(DType dtype, int flags) noexcept:
    return dtype.bits if flags & PACKED else 8 * dtype.itemsize


cdef inline int64_t dense_bytes(int64_t count, DType dtype, int flags) noexcept:
    if flags & PACKED:
        return (count >> 3) * dtype.bits + (((count & 7) * dtype.bits + 7) >> 3)
    return count * dtype.itemsize
