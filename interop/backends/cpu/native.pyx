"""The compiled part of this package.

Each file may use what is imported here, and what the files before it define.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset
from libcpp cimport bool as cpp_bool
from libcpp.vector cimport vector
from posix.mman cimport (
    MADV_HUGEPAGE,
    MAP_ANONYMOUS,
    MAP_FAILED,
    MAP_PRIVATE,
    PROT_READ,
    PROT_WRITE,
    madvise,
    mmap,
    munmap,
)

from interop.copying.native cimport Batch, FusedBatch, Pairs, add_fused, checked_source, is_fused
from interop.copying.planning cimport plan_copy
from interop.core.kernel_abi cimport CopyPlan, describe, may_overlap, size_of, split_through
from interop.core.native cimport (
    CPU,
    PACKED,
    Allocator,
    Backend,
    Buffer,
    Copy,
    Device,
    Release,
    Tensor,
    as_device,
    as_int64,
    backend_for,
    dense_bytes,
    new_buffer,
)
from interop.routing.native cimport source_for

from interop.errors import ArgumentError, OutOfMemoryError

include "memory.pxi"
include "engine.pxi"
