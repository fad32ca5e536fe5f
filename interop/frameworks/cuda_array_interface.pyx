"""Sources that speak only the CUDA Array Interface, versions 0 to 3."""

import operator

import numpy as np

from interop.core.native cimport (
    BYTE_STRIDES,
    READONLY,
    SWAPPED,
    Draft,
    DType,
    Layout,
    as_dtype,
    backend_for,
    over_memory,
    parse_axes,
    parse_dense,
    resolve_device,
    start_draft,
)
from interop.routing.native cimport Framework

from interop.errors import DTypeError, LayoutError
from interop.frameworks.protocols import has_interface, read_interface


cdef class CudaArrayInterface(Framework):
    def __init__(self):
        super().__init__("the CUDA array interface")

    cpdef bint recognises(self, object obj) except -1:
        return has_interface(obj, "__cuda_array_interface__")

    cpdef Tensor read(self, object obj, object stream):
        return read_interface(obj, "__cuda_array_interface__", _view)


def _view(owner, interface):
    address, readonly = interface["data"]
    address, shape = operator.index(address), tuple(interface["shape"])
    stream, descriptor = interface.get("stream"), np.dtype(interface["typestr"])
    if not 0 <= interface["version"] <= 3:
        raise ValueError(f"version {interface['version']} is unknown")
    if stream is not None and operator.index(stream) == 0:
        raise ValueError("stream 0 is ambiguous; the legacy default stream is 1")
    if descriptor.kind == "V":
        raise DTypeError(f"the CUDA array interface does not say what {interface['typestr']!r} "
                         "holds; export it with DLPack")
    cdef Device device = device_of(address, all(shape))
    cdef Tensor tensor = view_memory(address, descriptor, shape, interface.get("strides"),
                                     READONLY if readonly else 0, device, owner)
    tensor.buffer.source = owner  # The backend asks it for its stream at each use.
    backend_for(device).adopt(tensor.buffer, stream)
    return tensor


# The interface names no device, so the driver is asked.
cdef Device device_of(uintptr_t address, bint has_elements):
    cdef Device current = resolve_device("cuda")
    from interop.backends.cuda.context import device_at

    name = device_at(address) if address else None
    if name is None and has_elements:
        raise ValueError(f"CUDA knows no memory at {address:#x}")
    return current if name is None else resolve_device(name)


# A tensor from NumPy's way of describing memory. No strides mean row-major.
cdef Tensor view_memory(uintptr_t address, object descriptor, object shape, object byte_strides,
                        int flags, Device device, object owner):
    if not descriptor.isnative:
        descriptor, flags = descriptor.newbyteorder(), flags | SWAPPED
    cdef DType dtype = as_dtype(descriptor)
    cdef Draft draft
    cdef Layout* layout = start_draft(&draft)
    cdef int axis
    parse_dense(shape, dtype.itemsize, layout)
    if byte_strides is not None:
        if parse_axes(byte_strides, layout.strides, "strides") != layout.ndim:
            raise LayoutError(f"shape {shape} and strides {byte_strides} differ in length")
        for axis in range(layout.ndim):
            if layout.size and layout.shape[axis] > 1 and layout.strides[axis] % dtype.itemsize:
                flags |= BYTE_STRIDES
        if not flags & BYTE_STRIDES:
            for axis in range(layout.ndim):
                layout.strides[axis] //= dtype.itemsize
    return over_memory(<char*>address, dtype, layout, flags, device, owner)
