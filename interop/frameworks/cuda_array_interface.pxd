from libc.stdint cimport uintptr_t

from interop.core.native cimport Device, Tensor


cdef Tensor view_memory(uintptr_t address, object descriptor, object shape, object byte_strides,
                        int flags, Device device, object owner)
