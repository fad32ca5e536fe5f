"""The compiled part of this package.

Each file may use what is imported here, and what the files before it define.
"""

cimport cython
from libc.stdint cimport int64_t, intptr_t, uint64_t, uintptr_t
from libcpp cimport bool as cpp_bool
from libcpp.vector cimport vector

from interop.copying.planning cimport plan_copy
from interop.core.dlpack_abi cimport kDLCUDAHost
from interop.core.kernel_abi cimport (
    Conversion,
    CopyPlan,
    CopyRequest,
    Scalar,
    make_plan,
    may_overlap,
)
from interop.core.native cimport (
    BYTE_STRIDES,
    CONJUGATE,
    COPIED,
    CPU,
    IMMUTABLE,
    LAZY,
    MAX_AXES,
    NEGATE,
    PACKED,
    READONLY,
    SCALED,
    SWAPPED,
    Allocator,
    Backend,
    Buffer,
    Copy,
    Device,
    Draft,
    DType,
    Layout,
    Span,
    Tensor,
    add_overflows,
    allocate_tensor,
    append_axis,
    as_bytes,
    as_dtype,
    as_tuple,
    backend_between,
    backend_for,
    backend_of,
    broadcast,
    check_has_bits,
    check_stream,
    check_widths,
    copy_objects,
    count_elements,
    dense_bytes,
    draft_from,
    fill_unknown_size,
    flags_as,
    held,
    is_host_visible,
    is_opaque,
    is_row_major,
    item_bits,
    may_repeat,
    methods,
    mul_overflows,
    new_buffer,
    new_copy,
    new_tensor,
    new_view,
    rescale,
    restride,
    same_shape,
    set_row_major,
    span_of,
    start_draft,
    view,
    with_flags,
)

from interop.errors import ArgumentTypeError, DTypeError, LayoutError, ReadOnlyError

include "checks.pxi"
include "fusing.pxi"
include "readiness.pxi"
include "batching.pxi"
include "overlap.pxi"
include "writing.pxi"
include "bitcast.pxi"
include "writer.pxi"
include "assembly.pxi"
