# What other packages may use, by the file that defines it.


# adapter.pxi

cdef bint copy_small_array(object dst, object src, bint saturate) except -1
