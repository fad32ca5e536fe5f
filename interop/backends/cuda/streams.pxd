cimport cython
from libc.stdint cimport uint64_t, uintptr_t


@cython.final
@cython.no_gc
cdef class Stream:
    cdef readonly uintptr_t handle  # Never 0: the legacy stream is 1.
    cdef readonly int ordinal
    # Whether the handle is valid for as long as this object lives. If not, it may be passed to the
    # driver only during the call in which it was named, and later through `usable`.
    cdef readonly bint lasting
    cdef object owner   # The object that it was named by, which may keep it alive.
    cdef object thread  # Whose per-thread stream it is.
    cdef uint64_t id    # Unlike a handle, it is never reused. 0 if it is not known.

    cdef bint same_as(self, Stream other) noexcept
    cdef int identify(self) except -1
    cdef bint is_still(self, Stream live) except -1
    cdef Stream usable(self, Stream live, Stream other=*)
    cdef bint is_whole_device(self) noexcept
    cdef uintptr_t handle_here(self) except 0
    cpdef bint is_capturing(self) except -1
    cpdef bint is_blocked(self) except -1
    cpdef bint is_idle(self) except -1
    cpdef bint is_immortal(self) except -1
    cpdef Event record(self)
    cdef int wait_for(self, Event event) except -1
    cdef int copy_bytes(self, const char* dst, const char* src, size_t nbytes) except -1
    cdef int settle(self) except -1
    cdef object for_cupy(self)


@cython.final
@cython.no_gc
cdef class Event:
    cdef uintptr_t handle
    cdef Stream stream

    cpdef bint is_done(self) except -1
    cpdef wait(self)


cpdef Stream lasting_stream(uintptr_t handle, int ordinal)
cdef Stream whole_device(int ordinal)
cdef Stream current_stream(int ordinal)
cdef Stream torch_stream(int ordinal)
cdef Stream as_stream(object spec, int ordinal)
cdef Stream stream_on(object spec, int ordinal)
