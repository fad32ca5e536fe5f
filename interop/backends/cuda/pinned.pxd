from interop.backends.cuda.streams cimport Stream


cdef object take_pinned(Py_ssize_t nbytes, Stream stream)
cdef int empty_pinned_cache() except -1
