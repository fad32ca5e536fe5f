"""Which device is current, and which one an address belongs to."""

import os

cimport cython

from interop.backends.cuda import driver
from interop.errors import DeviceError


cdef extern from *:
    """
    static thread_local int entered_ordinal = -1;
    static thread_local bool is_relaxed = false;
    """
    int entered_ordinal
    bint is_relaxed

# The driver's own numbers, so that the build needs no CUDA headers.
cdef enum:
    CAPTURE_MODE_RELAXED = 2
    MEMORY_TYPE_HOST = 1
    POINTER_MEMORY_TYPE = 2
    POINTER_DEVICE_POINTER = 3
    POINTER_IS_MANAGED = 8
    POINTER_DEVICE_ORDINAL = 9
    POINTER_RANGE_START = 11
    POINTER_RANGE_SIZE = 12

# How many of `look_up`'s attributes are asked for.
cdef enum:
    ATTRIBUTES_WITHOUT_CONTEXT = 3
    ALL_ATTRIBUTES = 6

ctypedef int (*GivesContext)(uintptr_t* context) noexcept nogil
ctypedef int (*TakesContext)(uintptr_t context) noexcept nogil
ctypedef int (*GivesInt)(int* value) noexcept nogil
ctypedef int (*GetAttributes)(unsigned count, int* names, void** values,
                              uintptr_t address) noexcept nogil

cdef GivesContext get_context
cdef TakesContext set_context
cdef TakesContext push_context
cdef GivesContext pop_context
cdef GivesInt get_device
cdef GivesInt exchange_mode
cdef GetAttributes get_attributes

cdef dict primary_contexts = {}


def _note_fork():
    global forked
    forked = True


def connect():
    """Finds the started driver's functions. Nothing else here works before this."""
    global get_context, push_context, pop_context, get_device, exchange_mode, get_attributes
    global set_context, device_count
    get_context = <GivesContext>driver_function("cuCtxGetCurrent")
    set_context = <TakesContext>driver_function("cuCtxSetCurrent")
    push_context = <TakesContext>driver_function("cuCtxPushCurrent")
    pop_context = <GivesContext>driver_function("cuCtxPopCurrent")
    get_device = <GivesInt>driver_function("cuCtxGetDevice")
    exchange_mode = <GivesInt>driver_function("cuThreadExchangeStreamCaptureMode")
    get_attributes = <GetAttributes>driver_function("cuPointerGetAttributes")
    device_count = driver.device_count()
    os.register_at_fork(after_in_child=_note_fork)


cdef uintptr_t driver_function(str name) except 0:
    return driver.address_of(name)


cdef int check_result(int result, str what) except -1:
    if result:
        driver.check(result, what)
    return 0


cdef int check_ordinal(int ordinal) except -1:
    if forked:
        raise DeviceError(driver.FORKED)
    if not 0 <= ordinal < device_count:
        raise DeviceError(f"there is no cuda:{ordinal}; the driver sees {device_count} "
                          f"GPU{'s' * (device_count != 1)}")
    return 0


# As in the CUDA runtime, a thread that has chosen no device gets the first.
cdef int current_ordinal() except -1:
    cdef uintptr_t context = 0
    cdef int ordinal = 0
    check_ordinal(0)
    if device_count > 1:
        check_result(get_context(&context), "read the current context")
    if context:
        check_result(get_device(&ordinal), "read the current device")
    return ordinal


cdef int ordinal_of_context(uintptr_t context) except -1:
    cdef int ordinal = 0, result
    check_result(push_context(context), "enter a stream's context")
    result = get_device(&ordinal)
    check_result(pop_context(&context) or result, "read a stream's device")
    return ordinal


cdef list opened_ordinals():
    return list(primary_contexts)


# Makes a device current until `leave`. That is enough for queueing work.
cdef int make_current(int ordinal, Scope* scope) except -1:
    global entered_ordinal
    cdef uintptr_t current = 0, wanted
    check_ordinal(ordinal)
    scope[0] = Scope(entered_ordinal, CAPTURE_MODE_RELAXED, False, False)
    if ordinal == entered_ordinal:
        return 0
    if ordinal not in primary_contexts:
        primary_contexts[ordinal] = driver.primary_context(ordinal)
    wanted = primary_contexts[ordinal]
    check_result(get_context(&current), "read the current context")
    if current != wanted:
        check_result(push_context(wanted), "make a device current")
        scope.pushed = True
    entered_ordinal = ordinal
    return 0


# Relaxes this thread's capture mode until `leave`, and returns the driver's result.
cdef int relax(Scope* scope) noexcept:
    global is_relaxed
    cdef int result = 0
    if not is_relaxed:
        result = exchange_mode(&scope.capture_mode)
        is_relaxed = scope.relaxed = result == 0
    return result


# As `make_current`, and allocating or waiting here then spoils no capture on some other stream.
cdef int enter(int ordinal, Scope* scope) except -1:
    make_current(ordinal, scope)
    cdef int result = relax(scope)
    if result:
        leave(scope)
    return check_result(result, "relax the capture mode")


cdef int leave(Scope* scope) except -1:
    global entered_ordinal, is_relaxed
    cdef uintptr_t popped
    cdef int result = 0
    if scope.relaxed:
        result, is_relaxed = exchange_mode(&scope.capture_mode), False
    entered_ordinal = scope.outer
    if scope.pushed:
        result = pop_context(&popped) or result
    return check_result(result, "restore the current device")


@cython.final
cdef class relaxed_capture:
    """Inside, this thread's allocations and waits spoil no other thread's graph capture."""

    cdef Scope scope

    def __enter__(self):
        self.scope = Scope(entered_ordinal, CAPTURE_MODE_RELAXED, False, False)
        check_result(relax(&self.scope), "relax the capture mode")

    def __exit__(self, *exception):
        leave(&self.scope)


@cython.final
cdef class keeping_device:
    """Surrounds calls into a library that leaves its own device current, as XLA does."""

    cdef uintptr_t context

    def __enter__(self):
        check_result(get_context(&self.context), "read the current context")

    def __exit__(self, *exception):
        cdef uintptr_t now = 0
        check_result(get_context(&now), "read the current context")
        if now != self.context:
            check_result(set_context(self.context), "restore the current device")


# A device must be current: the address that kernels use depends on it.
cdef int locate(uintptr_t address, size_t nbytes, Memory* memory) except -1:
    return look_up(address, nbytes, ALL_ATTRIBUTES, memory)


cdef int look_up(uintptr_t address, size_t nbytes, unsigned count, Memory* memory) except -1:
    cdef unsigned memory_type = 0, managed = 0
    cdef uintptr_t on_device = 0, start = 0
    cdef size_t size = 0
    cdef int[6] names = [POINTER_MEMORY_TYPE, POINTER_IS_MANAGED, POINTER_DEVICE_ORDINAL,
                         POINTER_DEVICE_POINTER, POINTER_RANGE_START, POINTER_RANGE_SIZE]
    cdef void* values[6]
    values[:] = [&memory_type, &managed, &memory.ordinal, &on_device, &start, &size]
    check_ordinal(0)
    check_result(get_attributes(count, names, values, address), "look up an address")
    memory.kind = (MANAGED if managed else PAGEABLE if not memory_type
                   else PINNED if memory_type == MEMORY_TYPE_HOST else ON_DEVICE)
    memory.covers = on_device == address and start <= address and address + nbytes <= start + size
    return 0


def device_at(uintptr_t address):
    """The name of the device that holds an address, or None if CUDA does not know it."""
    cdef Memory memory
    look_up(address, 0, ATTRIBUTES_WITHOUT_CONTEXT, &memory)
    # Managed memory that the host cannot safely touch is only the GPU's.
    if memory.kind == ON_DEVICE or (memory.kind == MANAGED and not driver.shares_managed_memory()):
        return f"cuda:{memory.ordinal}"
    return None if memory.kind == PAGEABLE else "pinned" if memory.kind == PINNED else "managed"
