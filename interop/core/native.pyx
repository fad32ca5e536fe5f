"""The compiled part of this package.

Each file may use what is imported here, and what the files before it define.
"""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo, PyBuffer_ToContiguous
from cpython.contextvars cimport get_value
from cpython.exc cimport PyErr_CheckSignals
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.number cimport PyIndex_Check, PyNumber_Index
from cpython.object cimport Py_EQ, PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.slice cimport PySlice_GetIndicesEx
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.stdlib cimport llabs

from interop.core.dlpack_abi cimport (
    DLDataType,
    DLDevice,
    DLDeviceType,
    kDLCPU,
    kDLCUDA,
    kDLCUDAHost,
    kDLCUDAManaged,
)
from interop.core.kernel_abi cimport Scalar
from interop.core.sealing cimport construct_with, seal

from interop.errors import (
    ArgumentError,
    ArgumentTypeError,
    DeviceError,
    DTypeError,
    ExchangeError,
    IndexingError,
    LayoutError,
    MoveError,
    OutOfMemoryError,
    a_type,
)

include "dtype.pxi"
include "device.pxi"
include "layout.pxi"
include "allocator.pxi"
include "buffer.pxi"
include "tensor.pxi"
include "moving.pxi"
include "construction.pxi"
include "views.pxi"
include "backend.pxi"
include "methods.pxi"
include "creation.pxi"
include "deallocator.pxi"
include "objects.pxi"
