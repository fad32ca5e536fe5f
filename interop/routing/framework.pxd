from libc.stdint cimport uint64_t

from interop.copying.writer cimport WriteObserver
from interop.core.buffer cimport Buffer
from interop.core.device cimport Device
from interop.core.dtype cimport DType
from interop.core.tensor cimport Tensor

cdef enum Strides:
    ANY_STRIDES
    NON_NEGATIVE
    DENSE
    ROW_MAJOR

# What a framework does with memory that it is told is read-only.
cdef enum ReadOnly:
    HONOURED
    IGNORED    # It can write, and would.
    FORGOTTEN  # It is immutable, but its exports do not say so.

cdef enum:
    MAY_MOVE = 1 << 16  # A Tensor's flag from `read`: nothing keeps the memory beyond this call.

cdef enum:
    ON_CPU = 1
    ON_CUDA = 2
    ON_PINNED = 4
    ON_MANAGED = 8
    ON_OTHER = 16

# What a framework takes. Sets of dtypes are unions of `DType.mask`.
cdef struct Accepts:
    uint64_t dtypes
    uint64_t packed
    uint64_t copied
    uint64_t item_aligned
    size_t alignment
    int devices
    Strides strides
    ReadOnly readonly
    bint immutable
    bint has_traits


cdef class Framework(WriteObserver):
    cdef readonly str name
    cdef readonly tuple types
    cdef Accepts accepts

    cdef Tensor load(self, object obj, object stream)
    cpdef bint recognises(self, object obj) except -1
    cpdef object shards_of(self, object obj)
    cpdef Tensor read(self, object obj, object stream)
    cdef Tensor read_another(self, object obj, Buffer first, bint to_write)
    cpdef Tensor read_near(self, object obj, object stream, Device near, bint needs_values)
    cpdef Tensor read_destination(self, object obj, object stream)
    cpdef object wrap(self, Tensor tensor)
    cpdef object traits(self, object obj, object device)
    cpdef object wrap_with(self, Tensor tensor, object traits)
    cpdef tuple allocate(self, object like, DType dtype, Device device, object traits)
    cpdef object keep(self, object obj, object device, bint copy)
    cpdef bint is_leaf(self, object obj) except -1
    cpdef object as_is(self, object obj, Tensor tensor)
    cpdef check(self, object like, DType dtype, Device device)
    cpdef object current_stream(self, Device device)
    cdef object stream_for_copy(self, Device to, Device origin)
    cpdef note_export(self, Buffer buffer)


cpdef Framework target_named(object name)
cpdef Framework framework_of(object obj)
cdef Framework source_for(object obj)
cpdef Tensor mark_copied(Tensor tensor)
cdef Tensor moved_under(Buffer first, Tensor tensor, object owner)
cdef int note_export(Buffer buffer) except -1
cdef Framework tensors
cdef Framework producers
