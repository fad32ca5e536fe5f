from interop.core.native cimport Allocator, Device, DType, Tensor

cpdef Tensor copy_of(Tensor tensor, Allocator allocator, Device device)
