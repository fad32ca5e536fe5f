"""The compiled part of this package.

Each file may use what is imported here, and what the files before it define.
"""

from cpython.object cimport PyObject, PyTypeObject
from cpython.pycapsule cimport (
    PyCapsule_CheckExact,
    PyCapsule_GetPointer,
    PyCapsule_IsValid,
    PyCapsule_New,
    PyCapsule_SetName,
)
from cpython.ref cimport Py_INCREF
from cpython.type cimport PyType_Modified
from libc.stdint cimport int32_t, int64_t, uint64_t, uintptr_t
from libc.stdlib cimport free, malloc

from interop.copying.native cimport as_copy_mode, duplicate, make_ready
from interop.core.dlpack_abi cimport (
    DLPACK_FLAG_BITMASK_IS_COPIED,
    DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED,
    DLPACK_FLAG_BITMASK_READ_ONLY,
    DLPACK_MAJOR_VERSION,
    DLPACK_MINOR_VERSION,
    DLDataType,
    DLDeviceType,
    DLManagedTensor,
    DLManagedTensorVersioned,
    DLPackExchangeAPI,
    DLPackVersion,
    DLTensor,
    kDLCPU,
    kDLCUDA,
    kDLCUDAHost,
    kDLCUDAManaged,
)
from interop.core.native cimport (
    COPIED,
    CPU,
    LASTING,
    MAX_AXES,
    PACKED,
    READONLY,
    UNCLAIMED,
    UNWRITABLE,
    Buffer,
    Device,
    Draft,
    DType,
    Layout,
    Tensor,
    allocate_tensor,
    append_axis,
    as_dtype,
    backend_for,
    can_go_as,
    count_elements,
    device_from_dlpack,
    draft_from,
    dtype_from_dlpack,
    has_negative_stride,
    held,
    is_opaque,
    is_row_major,
    live,
    methods,
    new_view,
    over_memory,
    relabelled,
    rescale,
    resolve_device,
    set_row_major,
    start_draft,
)

from interop.errors import (
    ArgumentError,
    ArgumentTypeError,
    CopyRequiredError,
    DeviceError,
    ExchangeError,
    LayoutError,
    NotDLPackError,
    a_type,
)

include "consumers.pxi"
include "exporting.pxi"
include "importing.pxi"
include "exchange_table.pxi"
