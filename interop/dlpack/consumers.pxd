cdef bint is_for_torch(str name) except -1
cdef bint is_for_torch_from_dlpack() except -1
