"""The compiled part of this package.

Each file may use what is imported here, and what the files before it define.
"""

cimport cython
from cpython.long cimport PyLong_AsVoidPtr
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.ref cimport Py_DECREF
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

from interop.core.dlpack_abi cimport (
    DLDevice,
    DLManagedTensor,
    DLPackExchangeAPI,
    DLTensor,
    kDLCPU,
    kDLCUDA,
)
from interop.core.native cimport (
    CONJUGATE,
    COPIED,
    CPU,
    MAX_AXES,
    NEEDS_GRAD,
    NEGATE,
    Buffer,
    Device,
    Draft,
    DType,
    Layout,
    Tensor,
    all_dtypes,
    as_dtype,
    backend_for,
    count_elements,
    device_from_dlpack,
    dtype_from_dlpack,
    is_row_major,
    new_tensor,
    resolve_device,
    same_shape,
    start_draft,
    view,
)
from interop.dlpack.native cimport (
    borrower_named,
    find_exchange_table,
    from_borrowed,
    to_capsule,
    to_managed,
)
from interop.frameworks.torch.accessors cimport ask_member, get_member, member
from interop.routing.native cimport MAY_MOVE, Framework, mark_copied

from interop.errors import DeviceError, LayoutError, ReadOnlyError, UnsupportedSourceError

include "autograd.pxi"
include "storage.pxi"
include "adapter.pxi"
