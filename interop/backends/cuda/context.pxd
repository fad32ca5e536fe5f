from libc.stdint cimport uintptr_t


# What `leave` must put back.
cdef struct Scope:
    int outer
    int capture_mode
    bint pushed
    bint relaxed

cdef enum MemoryKind:
    PAGEABLE
    PINNED
    MANAGED
    ON_DEVICE

cdef struct Memory:
    MemoryKind kind
    int ordinal
    bint covers  # Whether the whole range lies in one allocation, at the address that kernels use.

cdef int device_count
cdef bint forked

cdef uintptr_t driver_function(str name) except 0
cdef int check_result(int result, str what) except -1
cdef int check_ordinal(int ordinal) except -1
cdef int current_ordinal() except -1
cdef int ordinal_of_context(uintptr_t context) except -1
cdef list opened_ordinals()
cdef int make_current(int ordinal, Scope* scope) except -1
cdef int relax(Scope* scope) noexcept
cdef int enter(int ordinal, Scope* scope) except -1
cdef int leave(Scope* scope) except -1
cdef int locate(uintptr_t address, size_t nbytes, Memory* memory) except -1
