cimport cython

ctypedef void (*NativeDeallocator)(void* data, size_t nbytes, void* argument) noexcept nogil


@cython.final
cdef class Deallocator:
    cdef bint armed
    cdef bint is_second
    cdef void* data
    cdef size_t nbytes
    cdef NativeDeallocator native
    cdef void* argument
    cdef object function
    cdef object held


cdef Deallocator new_deallocator(object function, object argument, void* data, size_t nbytes,
                                 object owner)
