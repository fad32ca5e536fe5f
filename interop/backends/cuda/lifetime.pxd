cimport cython

from interop.backends.cuda.streams cimport Stream
from interop.core.buffer cimport Buffer
from interop.core.device cimport Device


@cython.final
@cython.no_gc
cdef class Pending:
    # Each tuple is replaced, never changed, so a thread may walk it while others run.
    cdef tuple streams   # Where others may queue work on the memory. Ours is ordered with all.
    cdef tuple recorded  # Those of them whose work the memory must outlive.
    cdef tuple events    # The end of our own work.
    cdef tuple borrowers  # Frameworks that may use it on streams that they do not name.
    cdef Stream pool_stream  # Where our pool will reuse it, and so no event is needed. Or None.
    # Where its allocator frees it in stream order, and what to call with that stream. Or None.
    cdef Stream free_stream
    cdef object free_on
    cdef object owner, source
    cdef Device device

    cdef bint is_pooled_on(self, Stream stream) except -1
    cdef bint needs_event_on(self, Stream stream) except -1
    cdef int add_stream(self, Stream stream) except -1
    cdef int record_stream(self, Stream stream) except -1
    cdef int add_borrower(self, object borrower) except -1
    cdef list hidden_work(self)
    cpdef wait(self, Stream live=*)


cdef Pending pending_of(Buffer buffer)
cdef int hold_for_graph(Buffer buffer, Stream capturing) except -1
cdef bint has_new_releases() noexcept
cdef int drain(Stream stream) except -1
cdef int drain_all() except -1
