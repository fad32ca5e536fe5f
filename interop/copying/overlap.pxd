from interop.copying.batching cimport Batch
from interop.core.backend cimport Copy


cdef int add_footprints(Batch& footprints, Copy copy) except -1
cdef bint are_independent(list copies) except -1
cpdef list find_overlaps(list written, list read)
