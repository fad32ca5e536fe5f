# Pins memory that the user already has, by registering it with the driver.

import threading
import weakref

from interop.backends.cuda import driver

cdef enum:
    PORTABLE_AND_MAPPED = 1 | 2
    READ_ONLY = 8
    ERROR_ALREADY_REGISTERED = 712

cdef object registrations = weakref.WeakSet()
cdef object lock = threading.RLock()


class _Registration:
    """A registered range of bytes. It holds their tensor, so they are unregistered first."""

    registered = False

    def __init__(self, start, end, Tensor tensor):
        self.start, self.end, self.tensor = start, end, tensor
        register = driver.bindings().cuMemHostRegister
        (code,) = register(start, end - start, PORTABLE_AND_MAPPED)
        # Only as a last resort: a read-only view's memory may be written through another view.
        if code and code != ERROR_ALREADY_REGISTERED and tensor.flags & UNWRITABLE:
            (code,) = register(start, end - start, PORTABLE_AND_MAPPED | READ_ONLY)
        if code == ERROR_ALREADY_REGISTERED:
            raise partly_pinned()
        try:
            driver.check(code, f"pin {end - start:,} bytes in place")
        except (DeviceError, OutOfMemoryError) as error:
            raise type(error)(f"{error}; asarray(obj, device='pinned') makes a copy") from None
        self.registered = True

    def __del__(self):
        if self.registered and not context.forked:
            driver.check(driver.bindings().cuMemHostUnregister(self.start), "unpin memory")


cdef object partly_pinned():
    return ArgumentError("part of this memory is pinned already, and part is not; pin the whole "
                         "array first, and then its slices")


cdef object find_registration(uintptr_t start, uintptr_t end):
    for known in list(registrations):
        if known.start <= start and end <= known.end:
            return known
    return None


cdef bint meets_registration(uintptr_t start, uintptr_t end) except -1:
    return any([known.start < end and start < known.end for known in list(registrations)])


# What keeps the range pinned, or None if that is its own allocator or another library.
cdef object register_range(uintptr_t start, uintptr_t end, Tensor tensor):
    cdef Memory memory
    found = find_registration(start, end)
    if found is not None:
        return found
    if meets_registration(start, end):
        drain_all()  # That one may have been dropped.
    context.locate(start, end - start, &memory)
    if memory.kind == PINNED and memory.covers:
        return None
    if memory.kind != PAGEABLE:
        raise partly_pinned() if memory.kind == PINNED else ArgumentError(
            "this is managed memory, which cannot be pinned; the GPU reaches it as it is")
    found = _Registration(start, end, tensor)
    registrations.add(found)
    return found


# `tensor` is on the CPU, and is no user's.
cdef Tensor pin_in_place(Tensor tensor):
    cdef Span span
    cdef Scope scope
    cdef Buffer old = tensor.buffer
    span_of(tensor, &span)
    cdef char* start = tensor.data + span.begin
    cdef Py_ssize_t nbytes = span.end - span.begin if tensor.layout.size else 0
    cdef int ordinal = context.current_ordinal()
    registration = None
    if old._pending is not None:
        old._pending.wait()
    enter(ordinal, &scope)
    try:
        with lock:
            if nbytes:
                registration = register_range(<uintptr_t>start, <uintptr_t>start + nbytes, tensor)
        buffer = new_buffer(start, nbytes, as_device("pinned"), (tensor, registration))
        buffer.readonly = old.readonly or tensor.flags & UNWRITABLE
        buffer.framework, buffer.source = old.framework, old.source
        if registration is not None:
            # Any stream may be moving it through the original object, which we do not see. This
            # also queues the release, so that it is never unpinned inside a deleter.
            pending_of(buffer).recorded = tuple([
                whole_device(opened) for opened in context.opened_ordinals()])
    finally:
        leave(&scope)
    return new_tensor(buffer, tensor.data, tensor.dtype, &tensor.layout, tensor.flags)
