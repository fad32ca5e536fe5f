cimport cython
from libc.stdint cimport uint64_t

from interop.core.dlpack_abi cimport DLDataType
from interop.core.kernel_abi cimport Scalar


@cython.final
@cython.no_gc
cdef class DType:
    cdef readonly str name
    cdef readonly int itemsize
    cdef readonly int bits
    cdef readonly str kind  # "float", "integer", "complex", "quantized", or else its name.
    cdef uint64_t mask      # This type's bit in a set of types.
    cdef DLDataType dl      # Zero lanes where DLPack has no code for it.
    cdef Scalar scalar      # What the kernels move it as.
    cdef bint castable
    cdef bint is_complex
    cdef readonly bint is_object  # Elements are references, which only `objects` may touch.
    cdef DType stored_as    # For a quantized type, the integer type with its bits. Else None.
    cdef object numpy       # None where the installed ml_dtypes lacks it.
    cdef bytes format       # The buffer protocol's code, or None.


cpdef DType as_dtype(object spec)
cdef object no_bytes(DType dtype, str wanted)
cpdef tuple all_dtypes()
cdef DType dtype_from_numpy(object descriptor)
cdef DType dtype_from_dlpack(int code, int bits)
