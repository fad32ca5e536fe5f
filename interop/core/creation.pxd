from interop.core.allocator cimport Allocator
from interop.core.device cimport Device
from interop.core.dtype cimport DType
from interop.core.layout cimport Layout
from interop.core.tensor cimport Tensor


cdef Tensor allocate_tensor(const Layout* shape, DType dtype, Device device, bint packed,
                            object stream, str label=*, Allocator allocator=*)
cdef Tensor allocate_drafted(Layout* layout, DType dtype, Device device, int flags, object stream,
                             str label, Allocator allocator)
