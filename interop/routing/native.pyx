"""The compiled part of this package.

Each file may use what is imported here, and what the files before it define.
"""

cimport cython
from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS,
    PyBUF_C_CONTIGUOUS,
    PyBUF_F_CONTIGUOUS,
    PyBUF_FORMAT,
    PyBUF_ND,
    PyBUF_STRIDES,
    PyBUF_WRITABLE,
)
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.dict cimport PyDict_Next
from cpython.mem cimport PyMem_Malloc
from cpython.object cimport PyObject, PyObject_RichCompare
from cpython.pycapsule cimport PyCapsule_CheckExact
from libc.stdint cimport int64_t, uint64_t, uint8_t, uintptr_t
from libc.string cimport memcpy, memset

from interop.copying.native cimport (
    WriteObserver,
    as_copy_mode,
    as_true_bools,
    check_cast,
    check_repack,
    duplicate,
    make_ready,
    ready_on,
    write,
)
from interop.core.dlpack_abi cimport kDLCPU, kDLCUDA, kDLCUDAHost, kDLCUDAManaged
from interop.core.native cimport (
    BYTE_STRIDES,
    CONJUGATE,
    COPIED,
    CPU,
    IMMUTABLE,
    LASTING,
    LAZY,
    NEEDS_GRAD,
    NEGATE,
    PACKED,
    READONLY,
    SCALED,
    SWAPPED,
    UNCLAIMED,
    UNWRITABLE,
    Allocator,
    Backend,
    Buffer,
    Device,
    Draft,
    DType,
    Layout,
    Tensor,
    all_dtypes,
    allocate_tensor,
    as_allocator,
    as_bytes,
    as_device,
    as_dtype,
    as_tuple,
    backend_between,
    backend_for,
    can_go_as,
    check_on_host,
    check_stream,
    choose_allocator,
    dense_bytes,
    draft_from,
    elements_of,
    has_negative_stride,
    held,
    is_dense,
    is_host_visible,
    is_opaque,
    is_row_major,
    live,
    methods,
    new_buffer,
    new_copy,
    new_tensor,
    no_bytes,
    over_memory,
    parse_dense,
    relabelled,
    rescale,
    resolve_device,
    set_row_major,
    start_draft,
    view as view_as,
    wait_for_host,
    with_flags,
)
from interop.dlpack.native cimport (
    borrower_named,
    claim,
    from_producer,
    is_for_torch,
    peek_capsule,
    torchs_stream,
)

from interop.errors import (
    ArgumentError,
    ArgumentTypeError,
    CopyRequiredError,
    DeviceError,
    DTypeError,
    ExchangeError,
    MissingFrameworkError,
    OutOfMemoryError,
    UnsupportedSourceError,
    a_type,
)

include "columns.pxi"
include "framework.pxi"
include "registry.pxi"
include "reading.pxi"
include "meta.pxi"
include "exports.pxi"
include "request.pxi"
include "decision.pxi"
include "router.pxi"
include "host_export.pxi"
include "cuda_export.pxi"
include "scalars.pxi"
