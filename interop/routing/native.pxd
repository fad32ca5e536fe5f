# What other packages may use, by the file that defines it.

cimport cython
from libc.stdint cimport uint64_t

from interop.copying.native cimport WriteObserver
from interop.core.native cimport Allocator, Buffer, Device, Draft, DType, Layout, Tensor


# framework.pxi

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


# registry.pxi

cpdef Framework target_named(object name)
cpdef Framework framework_of(object obj)
cdef Framework source_for(object obj)
cdef Framework tensors
cdef Framework producers


# reading.pxi

cpdef Tensor mark_copied(Tensor tensor)
cdef Tensor moved_under(Buffer first, Tensor tensor, object owner)


# meta.pxi

@cython.final
@cython.no_gc
cdef class TensorMeta:
    cdef Draft draft  # Only its shape and size are used.
    cdef readonly DType dtype
    cdef readonly Device device
    cdef readonly bint is_packed


cdef TensorMeta new_meta(const Layout* shape, DType dtype, Device device, bint is_packed)


# request.pxi

@cython.final
@cython.no_gc
cdef class Request:
    cdef readonly Framework target
    cdef readonly DType dtype
    cdef dict dtype_map
    cdef public bint in_tree  # Then `dtype` is only for the types of its own kind.
    cdef readonly Device device
    cdef object device_given
    cdef object copy
    cdef public object stream
    cdef readonly bint non_blocking
    cdef readonly bint saturate
    cdef bint ignore_readonly
    cdef bint row_major
    cdef bint explaining
    cdef bint runs_ahead
    cdef bint takes_values  # Whether a gradient may end here, as it does in `copy`.
    cdef Allocator allocator
    cdef str label

    cpdef Tensor load(self, Framework source, object obj)
    cdef DType dtype_for(self, DType source)
    cpdef bint keeps_tied(self, Tensor tensor) except -1


cdef Request new_request(Framework target, object dtype, object device, object copy, object stream)


# decision.pxi

cdef bint names_dtype(Request request, DType dtype) except -1


# router.pxi

@cython.final
@cython.no_gc
cdef class Pending:
    cdef readonly Tensor result  # The view to fill.
    cdef readonly object stream  # The stream to fill it on.
    cdef public Tensor source    # What `convert_or_defer` left to be copied into it, or None.
    cdef object native           # The target's own tensor, if the target allocated the memory.
    cdef Device label
    cdef object traits
    cdef Request narrowing       # If `result` has wide integers: the request that narrows them.

    cpdef object deliver(self, Request request)


cpdef Pending reserve_result(Request request, TensorMeta meta, object model=*, object allocate=*,
                             bint as_source=*)
cpdef object convert_one(Request request, Framework source, object obj, Tensor tensor)
cdef Allocator allocator_for(Request request, Device device)
