"""Queues kernels on a stream. The device's primary context must be current.

Once a kernel is loaded, no Python code runs between these functions and the driver.
"""

from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libcpp.map cimport map
from libcpp.pair cimport pair
from libcpp.string cimport string
from libcpp.vector cimport vector

from interop.backends.cuda.context cimport Scope, enter, leave
from interop.copying.planning cimport plan_copy
from interop.core.kernel_abi cimport Conversion, CopyPlan, may_overlap, size_of, split_through
from interop.core.native cimport DType, Tensor

from interop.backends.cuda.driver import address_of, check
from interop.backends.cuda.kernels import loader
from interop.errors import ArgumentError


cdef extern from "cuda/launches.h" namespace "interop::cuda" nogil:
    enum:
        kThreads

    cdef cppclass Launches:
        int count
        Launch* items

    void add_copy(const CopyPlan& plan, Launches& launches)
    void add_zero(char* dst, int64_t nbytes, Launches& launches)
    void add_repack(char* dst, const char* src, int64_t count, int bits, bint pack,
                    Launches& launches)
    string kernel_expression(uint64_t kernel) except +


cdef extern from "cuda/catalogue.h" namespace "interop::cuda" nogil:
    vector[uint64_t] common_kernel_ids "interop::cuda::common_kernels"() except +
    vector[uint64_t] kernels_of(Conversion conversion) except +


ctypedef int (*LaunchKernel)(uintptr_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                             unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                             uintptr_t stream, void** parameters, void** extra) noexcept nogil

# The GIL guards both.
cdef LaunchKernel launch_kernel = NULL
cdef map[pair[uint64_t, int], uintptr_t] functions


cdef uintptr_t function_for(uint64_t kernel, int ordinal) except 0:
    global launch_kernel
    cdef pair[uint64_t, int] key = pair[uint64_t, int](kernel, ordinal)
    cdef uintptr_t function = functions[key]
    cdef Scope scope
    if function == 0:
        enter(ordinal, &scope)  # Or loading would spoil a graph's capture.
        try:
            function = loader.load_function(kernel_expression(kernel).decode(), ordinal)
        finally:
            leave(&scope)
        launch_kernel = <LaunchKernel><uintptr_t>address_of("cuLaunchKernel")
        functions[key] = function
    return function


# All are loaded before any runs, so that a failure to compile leaves the destination untouched.
cdef int load_all(Launch* launches, size_t count, int ordinal) except -1:
    cdef size_t i
    for i in range(count):
        launches[i].function = function_for(launches[i].kernel, ordinal)
    return 0


cdef int queue_all(Launch* launches, size_t count, uintptr_t stream) except -1:
    cdef void* argument
    cdef size_t i
    cdef int result = 0
    with nogil:  # A launch blocks while the device's queue is full.
        for i in range(count):
            argument = launches[i].argument
            result = launch_kernel(launches[i].function, launches[i].blocks, 1, 1, kThreads, 1, 1,
                                   0, stream, &argument, NULL)
            if result:
                break
    if result:
        check(result, "launch a kernel")
    return 0


cdef int submit(Launches& launches, int ordinal, uintptr_t stream) except -1:
    load_all(launches.items, launches.count, ordinal)
    return queue_all(launches.items, launches.count, stream)


cdef int load_batch(BatchLaunches& launches, int ordinal) except -1:
    return load_all(launches.items.data(), launches.items.size(), ordinal)


# `table` is where the device has a copy of the launches' table, if they have one.
cdef int queue_batch(BatchLaunches& launches, const char* table, uintptr_t stream) except -1:
    launches.set_table_address(table)
    return queue_all(launches.items.data(), launches.items.size(), stream)


# The device memory that `launch_plan` needs, which is none unless the two sides overlap.
cdef int64_t scratch_for(const CopyPlan& plan) noexcept:
    return plan.count * size_of(plan.conversion.source) if may_overlap(plan) else 0


cdef int launch_plan(const CopyPlan& plan, char* scratch, int ordinal, uintptr_t stream) except -1:
    cdef CopyPlan gather, scatter
    cdef Launches launches
    if not may_overlap(plan):
        add_copy(plan, launches)
    elif scratch:
        split_through(plan, scratch, gather, scatter)
        add_copy(gather, launches)
        add_copy(scatter, launches)
    else:
        raise ArgumentError("the source and the destination overlap, so the copy needs scratch")
    return submit(launches, ordinal, stream)


def scratch_bytes(Tensor dst not None, Tensor src not None):
    """The device memory that `launch_copy` needs."""
    cdef CopyPlan plan
    plan_copy(dst, src, False, &plan)
    return scratch_for(plan)


def launch_copy(Tensor dst not None, Tensor src not None, bint saturate, int ordinal,
                uintptr_t stream, uintptr_t scratch=0):
    """Copies between unpacked tensors of one shape, both of which the device can address."""
    cdef CopyPlan plan
    plan_copy(dst, src, saturate, &plan)
    return launch_plan(plan, <char*>scratch, ordinal, stream)


cpdef int launch_zero(uintptr_t ptr, int64_t nbytes, int ordinal, uintptr_t stream) except -1:
    cdef Launches launches
    add_zero(<char*>ptr, nbytes, launches)
    return submit(launches, ordinal, stream)


cpdef int launch_pack(uintptr_t dst_ptr, uintptr_t src_ptr, int64_t count, int bits, int ordinal,
                      uintptr_t stream) except -1:
    """Packs values of 2 or 4 bits, and keeps the bits of the last byte that lie past them."""
    cdef Launches launches
    add_repack(<char*>dst_ptr, <const char*>src_ptr, count, bits, True, launches)
    return submit(launches, ordinal, stream)


cpdef int launch_unpack(uintptr_t dst_ptr, uintptr_t src_ptr, int64_t count, int bits, int ordinal,
                        uintptr_t stream) except -1:
    cdef Launches launches
    add_repack(<char*>dst_ptr, <const char*>src_ptr, count, bits, False, launches)
    return submit(launches, ordinal, stream)


def kernels_for(Tensor dst not None, Tensor src not None, bint saturate=False):
    """The kernels that would copy between two disjoint tensors, as C++ expressions."""
    cdef CopyPlan plan
    cdef Launches launches
    plan_copy(dst, src, saturate, &plan)
    add_copy(plan, launches)
    return [kernel_expression(launches.items[i].kernel).decode() for i in range(launches.count)]


def common_kernels():
    """Every kernel for plain copies, small casts, zeroing and packing, as C++ expressions."""
    return [kernel_expression(kernel).decode() for kernel in common_kernel_ids()]


def kernels_of_cast(DType source not None, DType destination not None, bint saturate):
    """Every other kernel that a cast may need."""
    cdef Conversion cast = Conversion(source.scalar, False, False, False, destination.scalar,
                                      saturate)
    return [kernel_expression(kernel).decode() for kernel in kernels_of(cast)]
