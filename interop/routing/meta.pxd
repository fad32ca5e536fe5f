cimport cython

from interop.core.device cimport Device
from interop.core.dtype cimport DType
from interop.core.layout cimport Draft, Layout


@cython.final
@cython.no_gc
cdef class TensorMeta:
    cdef Draft draft  # Only its shape and size are used.
    cdef readonly DType dtype
    cdef readonly Device device
    cdef readonly bint is_packed


cdef TensorMeta new_meta(const Layout* shape, DType dtype, Device device, bint is_packed)
