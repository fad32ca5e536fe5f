cdef bint copy_small_array(object dst, object src, bint saturate) except -1
