# What other packages may use, by the file that defines it.

cimport cython
from libc.stdint cimport int64_t, uint64_t

from interop.core.dlpack_abi cimport DLDataType, DLDevice
from interop.core.kernel_abi cimport Scalar


# dtype.pxi

@cython.final
@cython.no_gc
cdef class DType:
    cdef readonly str name
    cdef readonly int itemsize
    cdef readonly int bits
    cdef readonly str kind  # "float", "integer", "complex", "quantized", or else its name.
    cdef uint64_t mask      # This type's bit in a set of types.
    cdef DLDataType dl      # Zero lanes where DLPack has no code for it.
    cdef Scalar scalar      # What the kernels move it as.
    cdef bint castable
    cdef bint is_complex
    cdef readonly bint is_object  # Elements are references, which only `objects` may touch.
    cdef DType stored_as    # For a quantized type, the integer type with its bits. Else None.
    cdef object numpy       # None where the installed ml_dtypes lacks it.
    cdef bytes format       # The buffer protocol's code, or None.


cpdef DType as_dtype(object spec)
cdef object no_bytes(DType dtype, str wanted)
cpdef tuple all_dtypes()
cdef DType dtype_from_numpy(object descriptor)
cdef DType dtype_from_dlpack(int code, int bits)


# device.pxi

# What the allocators have given out on a device.
cdef struct Usage:
    Py_ssize_t live_bytes
    Py_ssize_t peak_bytes
    Py_ssize_t live_count
    Py_ssize_t total_count
    Py_ssize_t cached_bytes


@cython.final
@cython.no_gc
cdef class Device:
    cdef readonly str type
    cdef DLDevice dl  # The id is -1 for a plain "cuda", until its backend resolves it.
    cdef bint has_streams  # Whether the memory's users queue their work, as on a GPU.
    cdef Usage usage


cdef Device CPU

cpdef Device as_device(object spec)
cpdef Device device_from_dlpack(int device_type, int device_id)


# layout.pxi

cdef extern from *:
    bint mul_overflows "__builtin_mul_overflow"(int64_t, int64_t, int64_t*) nogil
    bint add_overflows "__builtin_add_overflow"(int64_t, int64_t, int64_t*) nogil

cdef enum:
    MAX_AXES = 64

# Strides count elements. The arrays belong to whoever holds the layout.
cdef struct Layout:
    int ndim
    int64_t size
    int64_t* shape
    int64_t* strides

# Room on the stack for a layout that is being built.
cdef struct Draft:
    Layout layout
    int64_t shape[MAX_AXES]
    int64_t strides[MAX_AXES]

# Offsets from the first element: the lowest, and one past the highest.
cdef struct Span:
    int64_t begin
    int64_t end


cdef inline Layout* start_draft(Draft* draft) noexcept:
    draft.layout.ndim = 0
    draft.layout.size = 1
    draft.layout.shape = draft.shape
    draft.layout.strides = draft.strides
    return &draft.layout


cdef inline Layout* draft_from(Draft* draft, const Layout* source) noexcept:
    cdef int axis
    start_draft(draft)
    draft.layout.ndim = source.ndim
    draft.layout.size = source.size
    for axis in range(source.ndim):
        draft.shape[axis] = source.shape[axis]
        draft.strides[axis] = source.strides[axis]
    return &draft.layout


cdef inline bint same_shape(const Layout* a, const Layout* b) noexcept:
    cdef int axis
    if a.ndim != b.ndim:
        return False
    for axis in range(a.ndim):
        if a.shape[axis] != b.shape[axis]:
            return False
    return True


cdef int64_t as_int64(object value, str what) except? -1
cdef int parse_axes(object values, int64_t* out, str what) except -1
cdef tuple as_tuple(const int64_t* values, int count)
cdef int append_axis(Layout* layout, int64_t size, int64_t stride) except -1
cdef int count_elements(Layout* layout, int itemsize) except -1
cdef void set_row_major(Layout* layout) noexcept
cdef int parse_dense(object shape, int itemsize, Layout* layout) except -1
cdef bint is_row_major(const Layout* layout) noexcept
cdef bint is_dense(const Layout* layout) noexcept
cdef bint has_negative_stride(const Layout* layout) noexcept
cdef bint may_repeat(const Layout* layout, int64_t width) noexcept


# allocator.pxi

cdef class Allocator:
    cdef readonly str name
    cdef readonly str device_type
    cdef object __weakref__

    cpdef Buffer acquire(self, Py_ssize_t nbytes, Device device, object stream, str label)
    cpdef trim(self)


cpdef str as_label(object label, str operation)
cpdef Allocator as_allocator(object spec)
cdef Allocator choose_allocator(Allocator given, Device device)


# buffer.pxi

ctypedef void (*Release)(void* data, size_t nbytes, void* argument) noexcept


@cython.final
cdef class Buffer:
    cdef char* data
    cdef char* handle  # On a device that we cannot touch, the pointer as its producer gave it.
    cdef readonly Py_ssize_t nbytes
    cdef readonly Device device
    cdef readonly bint owns_memory
    cdef readonly bint readonly
    cdef bint holds_objects  # It has no bytes, and `owner` is a list of elements.
    # The memory lives until `release` has run and `owner` is dropped.
    cdef Release release
    cdef void* release_argument
    cdef object owner
    # For imported memory, the Framework and the object that it came from.
    cdef object framework
    cdef object source
    # The backend's record of device work on this memory, or None. When the buffer dies, the memory
    # passes to a new Buffer, and `pending.retire(new)` must hold that until the work has ended.
    cdef public object _pending
    # Tensors and buffer-protocol exports. Every other export holds a Tensor of its own.
    cdef Py_ssize_t users
    # For memory from an allocator.
    cdef int64_t allocation_id
    cdef Py_ssize_t capacity
    cdef str allocator_name
    cdef str label
    cdef object notice  # Last, so that it is dropped after the memory.


cdef Buffer new_buffer(char* data, Py_ssize_t nbytes, Device device, object owner)


# tensor.pxi

cdef enum:
    READONLY = 1
    IMMUTABLE = 2       # The memory's owner never changes it, and counts on others not to.
    PACKED = 4
    # The rest describe a foreign object on its way in. No tensor that a user sees has them.
    SWAPPED = 8
    CONJUGATE = 16
    NEGATE = 32
    BYTE_STRIDES = 64   # Some stride is no multiple of the item size, so all count bytes.
    COPIED = 128        # Reading the object took a copy.
    UNCLAIMED = 256     # The buffer's owner is a capsule that nobody has consumed yet.
    NEEDS_GRAD = 512
    SCALED = 1024       # Only a copy's source, with no memory: see `copying/fusing.pxi`.

    LASTING = READONLY | IMMUTABLE | PACKED
    UNWRITABLE = READONLY | IMMUTABLE
    LAZY = SWAPPED | CONJUGATE | NEGATE | SCALED
    INLINE_AXES = 5


@cython.final
cdef class Tensor:
    cdef char* data
    cdef int64_t position  # If it is SCALED, `data` is NULL, and this says where the view starts.
    cdef Layout layout
    cdef int flags
    cdef readonly DType dtype
    cdef readonly Device device  # The buffer's, unless pinned or managed memory goes as another.
    cdef Buffer buffer  # None once the tensor has been moved.
    cdef int64_t inline_axes[2 * INLINE_AXES]
    cdef object __weakref__


cdef Tensor new_tensor(Buffer buffer, char* data, DType dtype, const Layout* layout, int flags)
cdef Tensor new_view(Tensor base, char* data, DType dtype, const Layout* layout, int flags)
cdef Tensor over_memory(char* data, DType dtype, Layout* layout, int flags, Device device,
                        object owner)
cdef object moved_error()
cdef int span_of(Tensor tensor, Span* span) except -1


cdef inline Tensor live(Tensor tensor):
    if tensor.buffer is None:
        raise moved_error()
    return tensor


cdef inline Tensor with_flags(Tensor tensor, int flags):
    return new_view(tensor, tensor.data, tensor.dtype, &tensor.layout, flags)


# A view for an export or a long call to hold, which stops anyone from moving the user's tensor.
cdef inline Tensor held(Tensor tensor):
    return with_flags(tensor, tensor.flags)


cdef inline Tensor relabelled(Tensor tensor, Device label):
    if tensor.device is not label:
        tensor = held(tensor)
        tensor.device = label
    return tensor


cdef inline int item_bits(DType dtype, int flags) noexcept:
    return dtype.bits if flags & PACKED else 8 * dtype.itemsize


cdef inline int64_t dense_bytes(int64_t count, DType dtype, int flags) noexcept:
    if flags & PACKED:
        return (count >> 3) * dtype.bits + (((count & 7) * dtype.bits + 7) >> 3)
    return count * dtype.itemsize


# views.pxi

cdef Tensor permute(Tensor tensor, object axes)
cdef Tensor reshape(Tensor tensor, object shape)
cdef Tensor broadcast(Tensor tensor, const Layout* shape)
cdef int fill_unknown_size(Layout* layout, object shape, long long count) except -1
cdef bint restride(const Layout* old, Layout* wanted) noexcept
cdef Tensor view(Tensor tensor, DType dtype)
cdef Tensor as_bytes(Tensor tensor)
cdef bint rescale(Layout* layout, int old_bits, int bits) noexcept
cdef int flags_as(Tensor tensor, DType dtype) noexcept
cdef int check_has_bits(DType old, DType dtype, str wanted) except -1
cdef int check_widths(Tensor tensor, DType dtype, int old_bits, int bits) except -1


# backend.pxi

@cython.final
@cython.no_gc
cdef class Copy:
    cdef Tensor dst
    cdef Tensor src  # None fills `dst` with zero bits.
    cdef bint saturate
    cdef object stream
    cdef bint non_blocking
    # The positions along `axis` that a side takes part with, or None for all of them.
    cdef Tensor dst_index, src_index
    cdef int axis

    cdef Copy between(self, Tensor dst, Tensor src)


cdef class Backend:
    cpdef Device resolve(self, Device device)
    cpdef Buffer allocate(self, Py_ssize_t nbytes, Device device, object stream)
    cpdef Buffer allocate_temporary(self, Py_ssize_t nbytes, Device device, object stream)
    cdef int run(self, Copy copy) except -1
    cdef int check(self, Copy copy) except -1
    cdef bint takes_batches(self, Device to, Device origin) except -1
    cdef int run_batch(self, object pairs, object stream, bint non_blocking) except -1
    cdef int check_batch(self, object pairs, object stream, bint non_blocking) except -1
    cdef bint gains_from_batching(self, Tensor src, DType dtype, Device device) noexcept
    cpdef object stream_handle(self, object stream, Device device)
    cpdef adopt(self, Buffer buffer, object stream)
    cpdef publish(self, Buffer buffer, object stream)
    cpdef record_stream(self, Buffer buffer, object stream)
    cpdef synchronize(self, Buffer buffer)
    cpdef wait_for_stream(self, object stream)
    cpdef trim(self)


cdef Copy new_copy(Tensor dst, Tensor src, object stream, bint non_blocking, bint saturate)
cdef Backend backend_for(Device device)
cdef Backend backend_between(Device to, Device origin)
cdef Backend backend_of(Copy copy)
cdef bint is_opaque(Device device) except -1
cdef Device resolve_device(object spec)
cdef bint is_host_visible(Device device) noexcept
cdef bint can_go_as(Device actual, Device label) noexcept
cdef int check_stream(object stream) except -1
cdef int wait_for_host(Buffer buffer) except -1


# methods.pxi

cdef struct Methods:
    # From `copying`.
    Tensor (*bitcast)(Tensor tensor, DType dtype, object shape, object stream)
    # From `dlpack`.
    object (*to_dlpack)(Tensor tensor, object stream, object max_version, object dl_device,
                        object copy)
    # From `routing`.
    Tensor (*as_tensor)(Tensor tensor, object dtype, object device, object copy, object stream,
                        bint non_blocking, bint saturate, str label)
    object (*hand_to)(Tensor tensor, str target, object copy)
    object (*item)(Tensor tensor)
    object (*compare)(Tensor tensor, object other, int operator)
    object (*to_array)(Tensor tensor, object dtype, object copy)
    bytes (*to_bytes)(Tensor tensor)
    object (*to_list)(Tensor tensor)
    str (*show)(Tensor tensor)
    int (*fill_buffer)(Tensor tensor, Py_buffer* view, int flags) except -1
    dict (*array_interface)(Tensor tensor)
    dict (*cuda_array_interface)(Tensor tensor)

cdef Methods methods


# creation.pxi

cdef Tensor allocate_tensor(const Layout* shape, DType dtype, Device device, bint packed,
                            object stream, str label=*, Allocator allocator=*)
cdef Tensor allocate_drafted(Layout* layout, DType dtype, Device device, int flags, object stream,
                             str label, Allocator allocator)


# objects.pxi

cdef int check_on_host(DType dtype, Device device) except -1
cdef int copy_objects(Tensor dst, Tensor src) except -1
cpdef Tensor from_nested(object nested, DType dtype)
cpdef list elements_of(Tensor tensor)
cdef object to_object_array(Tensor tensor)
