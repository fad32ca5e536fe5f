from interop.core.dtype cimport DType
from interop.core.layout cimport Layout
from interop.core.tensor cimport Tensor


cdef Tensor select(Tensor tensor, object index)
cdef Tensor permute(Tensor tensor, object axes)
cdef Tensor reshape(Tensor tensor, object shape)
cdef Tensor broadcast(Tensor tensor, const Layout* shape)
cdef int fill_unknown_size(Layout* layout, object shape, long long count) except -1
cdef bint restride(const Layout* old, Layout* wanted) noexcept
cdef Tensor view(Tensor tensor, DType dtype)
cdef Tensor as_bytes(Tensor tensor)
cdef bint rescale(Layout* layout, int old_bits, int bits) noexcept
cdef int flags_as(Tensor tensor, DType dtype) noexcept
cdef int check_has_bits(DType old, DType dtype, str wanted) except -1
cdef int check_widths(Tensor tensor, DType dtype, int old_bits, int bits) except -1
