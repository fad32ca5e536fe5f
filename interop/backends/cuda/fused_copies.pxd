from interop.backends.cuda.ordering cimport Work
from interop.copying.batching cimport Pairs


cdef enum Crossing:
    NONE_NEEDED  # The GPU reaches both sides.
    UP
    DOWN


cdef Work prepare(Pairs pairs, object stream, bint non_blocking, Crossing* crossing)
cdef int run(Pairs pairs, Work work, Crossing crossing) except -1
