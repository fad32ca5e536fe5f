cimport cython

from interop.core.dlpack_abi cimport DLDevice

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
