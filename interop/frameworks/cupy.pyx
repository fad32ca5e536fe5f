"""CuPy, through its arrays' own attributes: its DLPack loses negative strides and some types."""

cimport cython
from libc.stdint cimport uintptr_t

import cupy

from interop.core.dlpack_abi cimport kDLCUDA
from interop.core.native cimport Buffer, Device, Tensor, backend_for, device_from_dlpack
from interop.frameworks.cuda_array_interface cimport view_memory
from interop.routing.native cimport Framework, moved_under

from interop.frameworks import dtype_groups as groups

cdef object ndarray = cupy.ndarray, get_current_stream = cupy.cuda.get_current_stream
cdef object MemoryPointer = cupy.cuda.MemoryPointer, UnownedMemory = cupy.cuda.UnownedMemory


@cython.internal
cdef class Cupy(Framework):
    cpdef Tensor read(self, object obj, object stream):
        pointer = obj.data
        cdef Device device = device_from_dlpack(kDLCUDA, pointer.device_id)
        cdef Tensor tensor = view_memory(pointer.ptr, obj.dtype, obj.shape, obj.strides, 0, device,
                                         obj)
        tensor.buffer.framework = self
        backend_for(device).adopt(tensor.buffer, None)
        return tensor

    cdef Tensor read_another(self, object obj, Buffer first, bint to_write):
        pointer = obj.data
        if pointer.device_id != first.device.dl.device_id:
            return None
        cdef Tensor tensor = view_memory(pointer.ptr, obj.dtype, obj.shape, obj.strides, 0,
                                         first.device, None)
        return moved_under(first, tensor, obj)

    cpdef object wrap(self, Tensor tensor):
        cdef int itemsize = tensor.dtype.itemsize
        buffer = tensor.buffer
        memory = UnownedMemory(<uintptr_t>buffer.data, buffer.nbytes if buffer.data else 0, tensor,
                               tensor.device.dl.device_id)
        offset = tensor.data - buffer.data if tensor.layout.size else 0
        strides = None if tensor.is_contiguous else [step * itemsize for step in tensor.strides]
        return ndarray(tensor.shape, tensor.dtype.numpy, MemoryPointer(memory, offset), strides)

    cpdef object current_stream(self, Device device):
        return get_current_stream(device.dl.device_id)


ADAPTER = Cupy(
    "cupy",
    (cupy.ndarray,),
    dtypes=groups.STANDARD,
    strides="any",
    readonly="ignored",
    devices=("cuda",),
)
