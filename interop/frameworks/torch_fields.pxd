from interop.core.layout cimport Layout

cdef struct Plain:
    void** storage
    char* data
    Layout layout  # Over the tensor's own arrays.
    void* dtype
    bint requires_grad


cdef bint read_plain(object obj, Plain* plain) except -1
cdef bint bump_if_plain(object obj) except -1
cdef bint has_no_tracer() noexcept
