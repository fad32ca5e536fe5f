from interop.core.layout cimport Layout

cdef struct Plain:
    void** storage
    char* data
    Layout layout  # Over the tensor's own arrays.
    void* dtype
    bint requires_grad


cdef bint read_plain(object obj, Plain* plain) except -1
