"""The compiled part of this package.

Each file may use what is imported here, and what the files before it define.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.pycapsule cimport PyCapsule_CheckExact
from libc.stdint cimport INT64_MAX, int64_t, uint64_t, uint8_t, uintptr_t

from interop.copying.native cimport (
    Assembly,
    Scaling,
    Writer,
    are_independent,
    as_true_bools,
    assemble,
    begin_write,
    check_cast,
    check_repack,
    check_write,
    checked_source,
    duplicate,
    has_repeats,
    index_over,
    is_usable_factor,
    least_extent,
    make_ready,
    new_scaled,
    note_write,
    overwrite,
    plan_assembly,
    plan_spans,
    ready_on,
    scaling_of,
    scratch_dtype,
    write as write_copy,
    write,
)
from interop.core.dlpack_abi cimport kDLCUDA
from interop.core.native cimport (
    BYTE_STRIDES,
    COPIED,
    CPU,
    LASTING,
    LAZY,
    MAX_AXES,
    NEEDS_GRAD,
    PACKED,
    READONLY,
    SCALED,
    UNCLAIMED,
    UNWRITABLE,
    Allocator,
    Buffer,
    Copy,
    Device,
    Draft,
    DType,
    Layout,
    Tensor,
    allocate_drafted,
    allocate_tensor,
    append_axis,
    as_allocator,
    as_device,
    as_dtype,
    as_int64,
    as_label,
    as_tuple,
    backend_for,
    broadcast,
    check_stream,
    count_elements,
    dense_bytes,
    draft_from,
    from_nested,
    held,
    is_opaque,
    is_row_major,
    live,
    new_copy,
    new_view,
    parse_axes,
    parse_dense,
    permute,
    reshape,
    resolve_device,
    restride,
    same_shape,
    set_row_major,
    start_draft,
    wait_for_host,
    with_flags,
)
from interop.dlpack.native cimport claim, from_producer, producer_device
from interop.frameworks.numpy.native cimport copy_small_array
from interop.routing.native cimport (
    HONOURED,
    MAY_MOVE,
    ON_CPU,
    Framework,
    Pending,
    Request,
    TensorMeta,
    allocator_for,
    convert_one,
    framework_of,
    mark_copied,
    names_dtype,
    new_meta,
    new_request,
    producers,
    reserve_result,
    source_for,
    target_named,
    tensors,
)

from interop.errors import (
    ArgumentError,
    ArgumentTypeError,
    CopyRequiredError,
    DeviceError,
    DTypeError,
    ExchangeError,
    IndexingError,
    InteropError,
    LayoutError,
    NotDLPackError,
    ReadOnlyError,
    UnsupportedSourceError,
    a_type,
    locate,
)

include "literals.pxi"
include "leaf_kinds.pxi"
include "functions.pxi"
include "indexing.pxi"
include "python_numbers.pxi"
include "borrowing.pxi"
include "creation.pxi"
include "scaling.pxi"
include "batches.pxi"
include "column.pxi"
include "copies.pxi"
include "column_dtypes.pxi"
include "joining.pxi"
