from interop.copying.batching cimport Pairs


cdef bint copy_batch(Pairs pairs, object stream, bint non_blocking) except -1
