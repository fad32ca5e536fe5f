cdef bint is_traced() except -1
cdef bint may_have_tangents() except -1
cdef bint has_tangent(object tensor) except -1
cdef object alias_of(object source)
cdef int check_writable(object source) except -1
cdef int bump_version(object source) except -1
