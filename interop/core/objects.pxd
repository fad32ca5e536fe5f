from interop.core.device cimport Device
from interop.core.dtype cimport DType
from interop.core.layout cimport Layout
from interop.core.tensor cimport Tensor


cdef int check_on_host(DType dtype, Device device) except -1
cdef Tensor allocate_objects(const Layout* layout, DType dtype, Device device)
cdef int copy_objects(Tensor dst, Tensor src) except -1
cpdef Tensor adopt_list(list elements, DType dtype, object shape)
cpdef Tensor from_elements(list elements, DType dtype, object shape)
cpdef Tensor from_nested(object nested, DType dtype)
cpdef list elements_of(Tensor tensor)
cdef object to_object_array(Tensor tensor)
