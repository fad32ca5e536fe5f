cimport cython
from libc.stdint cimport int64_t

from interop.core.device cimport Device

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
