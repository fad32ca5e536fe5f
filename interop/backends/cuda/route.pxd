from interop.backends.cuda.ordering cimport Work
from interop.copying.batching cimport Pairs
from interop.core.tensor cimport Tensor


cdef enum Way:
    ON_HOST       # The CPU engine, between pinned, managed and pageable memory.
    ON_DEVICE     # Kernels, where one GPU reaches both sides.
    DIRECT        # Between a GPU and pinned memory, by a copy engine or by kernels.
    STAGED_UP     # From pageable memory, through the pinned ring.
    STAGED_DOWN
    PEER          # One run of bytes between two GPUs.
    RELAYED       # Anything else between two GPUs, which takes several copies.


cdef Way way_of(Pairs pairs) except *
cdef Work prepare(Way way, Pairs pairs, object stream, bint non_blocking)
cdef int carry_out(Way way, Pairs pairs, Work work) except -1
cdef bint is_run_of_bytes(Pairs pairs) noexcept
cdef bint is_pinned(Tensor tensor) except -1
