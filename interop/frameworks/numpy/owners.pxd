from interop.core.buffer cimport Buffer


cdef int hold_owner(Buffer buffer, object base) except -1
