from interop.backends.cuda.ordering cimport Work
from interop.core.backend cimport Copy


cdef enum Path:
    NO_ELEMENTS
    ON_HOST       # The CPU engine, between pinned, managed and pageable memory.
    ON_DEVICE     # A kernel.
    DIRECT        # Between a device and pinned memory.
    STAGED_UP     # From pageable memory, through the ring.
    STAGED_DOWN
    THROUGH_COPY  # A host view and a device view of the same memory overlap.
    PEER          # One run of bytes between two devices.
    RELAYED       # Anything else between two devices.


cdef Path path_of(Copy copy) except *
cdef Work prepare(Path path, Copy copy)
cdef int prepare_fused(Copy copy) except -1
