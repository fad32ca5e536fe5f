cimport cython

from interop.backends.cuda.context cimport Scope
from interop.backends.cuda.streams cimport Event, Stream
from interop.core.buffer cimport Buffer


@cython.final
@cython.no_gc
cdef class Work:
    cdef readonly Stream stream
    cdef readonly bint capturing
    cdef list pendings
    cdef list peers     # The other streams that go before the work, and then wait for it.
    cdef list earlier   # The events of our earlier work on the operands.
    cdef bint host_waits  # Whether `end` blocks until the work is done.
    cdef bint has_unordered_producer  # Whose later work nothing but a wait can hold back.
    cdef list read_elsewhere  # The Pending of each destination that a borrower may be reading.
    cdef Scope scope

    cdef int use(self, Buffer buffer) except -1
    cdef int overwrite(self, Buffer buffer) except -1
    cdef int add_peer(self, Stream peer) except -1
    cdef int begin(self) except -1
    cdef int end(self) except -1
    cdef int follow_operands(self) except -1
    cdef Event lead_operands(self)


cdef int ordinal_of(Buffer buffer) except -1
cdef Stream producer_stream(Buffer buffer)
cdef Work new_work(object stream, Buffer leader, Buffer other=*)
cdef int publish(Buffer buffer, Stream stream, bint is_used_there=*) except -1
