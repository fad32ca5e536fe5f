"""The compiled part of this package.

Each file may use what is imported here, and what the files before it define.
"""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.object cimport PyObject, PyTypeObject
from cpython.pycapsule cimport PyCapsule_CheckExact, PyCapsule_GetPointer, PyCapsule_IsValid
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from interop.backends.cpu.native cimport run_plan
from interop.copying.native cimport check_cast
from interop.core.kernel_abi cimport Conversion, CopyPlan, CopyRequest, make_plan
from interop.core.native cimport (
    BYTE_STRIDES,
    CPU,
    MAX_AXES,
    READONLY,
    SWAPPED,
    UNWRITABLE,
    Buffer,
    Draft,
    DType,
    Layout,
    Tensor,
    all_dtypes,
    as_device,
    as_dtype,
    backend_for,
    dtype_from_numpy,
    from_nested,
    may_repeat,
    over_memory,
    same_shape,
    start_draft,
    to_object_array,
)
from interop.dlpack.native cimport borrower_named, exported_tensor, reimport
from interop.routing.native cimport MAY_MOVE, Framework, framework_of, mark_copied, moved_under

from interop.errors import DeviceError, DTypeError, ExchangeError, UnsupportedSourceError, a_type

include "owners.pxi"
include "adapter.pxi"
