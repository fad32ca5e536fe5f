cimport cython

from interop.backends.cuda.streams cimport Stream
from interop.core.buffer cimport Buffer
from interop.core.device cimport Device


@cython.final
cdef class Scratch:
    cdef char* data
    cdef Buffer buffer
    cdef Stream stream


cpdef Buffer allocate(Py_ssize_t nbytes, Device device, object stream, object source=*)
