"""The compiled part of this package.

Each file may use what is imported here, and what the files before it define.
"""

cimport cython
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.string cimport memcpy
from libcpp.atomic cimport atomic
from libcpp.vector cimport vector

cimport interop.backends.cuda.context as context
cimport interop.backends.cuda.kernels.launch as launch
from interop.backends.cuda.context cimport (
    PAGEABLE,
    PINNED,
    Memory,
    Scope,
    check_result,
    current_ordinal,
    driver_function,
    enter,
    leave,
    make_current,
)
from interop.backends.cuda.kernels.launch cimport (
    BatchLaunches,
    launch_plan,
    load_batch,
    plan_batch,
    plan_fused,
    queue_batch,
    scratch_for,
)
from interop.copying.native cimport (
    Batch,
    FusedBatch,
    Item,
    Pairs,
    Reach,
    duplicate,
    find_bounds,
    gathered,
    kDst,
    kSrc,
    pairs_of,
    reach_of,
    scattering,
    scratch_dtype,
)
from interop.core.dlpack_abi cimport DLPackExchangeAPI, kDLCPU, kDLCUDA, kDLCUDAHost, kDLCUDAManaged
from interop.core.kernel_abi cimport CopyKind, CopyPlan, is_plain, may_overlap, size_of
from interop.core.native cimport (
    BYTE_STRIDES,
    CPU,
    LAZY,
    PACKED,
    UNWRITABLE,
    Backend,
    Buffer,
    Copy,
    Device,
    DType,
    Span,
    Tensor,
    as_device,
    backend_for,
    dense_bytes,
    device_from_dlpack,
    is_host_visible,
    is_opaque,
    is_row_major,
    live,
    new_buffer,
    new_tensor,
    span_of,
)
from interop.dlpack.native cimport find_exchange_table, table_stream
from interop.routing.native cimport Framework

from interop.errors import ArgumentError, ArgumentTypeError, DeviceError, OutOfMemoryError

include "streams.pxi"
include "pinned.pxi"
include "pools.pxi"
include "torch_borrower.pxi"
include "lifetime.pxi"
include "ordering.pxi"
include "registration.pxi"
include "allocation.pxi"
include "side_streams.pxi"
include "staging.pxi"
include "route.pxi"
include "engine.pxi"
