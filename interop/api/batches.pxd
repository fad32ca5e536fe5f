cimport cython

from interop.api.indexing cimport IndexedWrite
from interop.core.buffer cimport Buffer
from interop.core.tensor cimport Tensor
from interop.routing.framework cimport Framework


@cython.final
cdef class Reader:
    cdef list operands  # An object is replaced by its Tensor, if that has a buffer to itself.
    cdef list held      # While their buffers are held, no thread can move the user's Tensors.
    cdef bint writes
    cdef Framework framework
    cdef Buffer first

    cdef Tensor read(self, Py_ssize_t i, object stream, Tensor partner=*, bint saturate=*)
    cdef Tensor checked(self, Tensor tensor)


cdef int add_indexed(IndexedWrite indexed, object dst, object src, bint saturate) except -1
