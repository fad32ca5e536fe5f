from interop.api.column cimport Column
from interop.core.dtype cimport DType
from interop.core.tensor cimport Tensor
from interop.routing.framework cimport Framework
from interop.routing.request cimport Request


cdef DType common_dtype(Column column, Request request, Framework target)
cdef int check_items(Column column, DType dtype, Framework target) except -1
cdef int normalise_bools(Column column, Framework target) except -1
cdef Tensor pad_value(object pad, DType dtype)
