# Streams, however they were named, and events on them.
#
# A foreign handle may be destroyed, and given to a new stream, as soon as the call that named it
# has returned. After that the whole device stands in for it, unless the same stream is named again.

import operator
import threading

import cupy

from interop.backends.cuda import driver, torch_streams
from interop.probes import cupy_own_streams

cdef enum:
    LEGACY = 1
    PER_THREAD = 2
    WHOLE_DEVICE = 3  # Our own mark, which the driver never sees.
    LOWEST_ADDRESS = 4096
    EVENT_DISABLE_TIMING = 2
    ERROR_NOT_READY = 600
    ERROR_NOT_SUPPORTED = 801
    ERROR_CAPTURE_IMPLICIT = 906
    CUDA_12_5 = 12050

ctypedef int (*OnContext)() noexcept nogil
ctypedef int (*OnHandle)(uintptr_t handle) noexcept nogil
ctypedef int (*OnTwoHandles)(uintptr_t first, uintptr_t second) noexcept nogil
ctypedef int (*CreateEvent)(uintptr_t* event, unsigned flags) noexcept nogil
ctypedef int (*WaitEvent)(uintptr_t stream, uintptr_t event, unsigned flags) noexcept nogil
ctypedef int (*GetStatus)(uintptr_t stream, int* status) noexcept nogil
ctypedef int (*GetContext)(uintptr_t stream, uintptr_t* context) noexcept nogil
ctypedef int (*GetId)(uintptr_t stream, uint64_t* id) noexcept nogil
ctypedef int (*Memcpy)(const char* dst, const char* src, size_t nbytes,
                       uintptr_t stream) noexcept nogil

cdef CreateEvent create_event
cdef OnTwoHandles record_event
cdef OnHandle query_event
cdef OnHandle synchronize_event
cdef OnHandle query_stream
cdef OnHandle synchronize_stream
cdef WaitEvent wait_event
cdef GetStatus get_capture_status
cdef GetContext get_stream_context
cdef GetId get_stream_id
cdef Memcpy memcpy_async
cdef OnContext synchronize_context
cdef OnTwoHandles record_context_event = NULL, context_wait_event = NULL  # From CUDA 12.5.

cdef object cupy_current = cupy.cuda.get_current_stream, CupyStream = cupy.cuda.Stream
cdef object this_thread = threading.local()
cdef dict immortal = {}  # The device of each stream that is never destroyed: torch's, and ours.
# Events are reused and never destroyed, so dropping one makes no CUDA call. The GIL guards them.
cdef vector[uintptr_t]* spare_events = NULL


def connect():
    """Finds the started driver's functions. Nothing else here works before this."""
    global create_event, record_event, query_event, synchronize_event, synchronize_stream
    global wait_event, get_capture_status, get_stream_context, memcpy_async, spare_events
    global query_stream
    global get_stream_id, synchronize_context, record_context_event, context_wait_event
    create_event = <CreateEvent>driver_function("cuEventCreate")
    record_event = <OnTwoHandles>driver_function("cuEventRecord")
    query_event = <OnHandle>driver_function("cuEventQuery")
    synchronize_event = <OnHandle>driver_function("cuEventSynchronize")
    query_stream = <OnHandle>driver_function("cuStreamQuery")
    synchronize_stream = <OnHandle>driver_function("cuStreamSynchronize")
    wait_event = <WaitEvent>driver_function("cuStreamWaitEvent")
    get_capture_status = <GetStatus>driver_function("cuStreamIsCapturing")
    get_stream_context = <GetContext>driver_function("cuStreamGetCtx")
    memcpy_async = <Memcpy>driver_function("cuMemcpyAsync")
    get_stream_id = <GetId>driver_function("cuStreamGetId")
    synchronize_context = <OnContext>driver_function("cuCtxSynchronize")
    if driver.is_at_least(CUDA_12_5):
        record_context_event = <OnTwoHandles><uintptr_t>driver.address_of(
            "cuCtxRecordEvent", CUDA_12_5)
        context_wait_event = <OnTwoHandles><uintptr_t>driver.address_of("cuCtxWaitEvent", CUDA_12_5)
    if spare_events == NULL:
        spare_events = (new vector[vector[uintptr_t]](context.device_count)).data()


@cython.final
@cython.no_gc
cdef class Stream:
    cdef readonly uintptr_t handle  # Never 0: the legacy stream is 1.
    cdef readonly int ordinal
    # Whether the handle is valid for as long as this object lives. If not, it may be passed to the
    # driver only during the call in which it was named, and later through `usable`.
    cdef readonly bint lasting
    cdef object owner   # The object that it was named by, which may keep it alive.
    cdef object thread  # Whose per-thread stream it is.
    cdef uint64_t id    # Unlike a handle, it is never reused. 0 if it is not known.

    def __cuda_stream__(self):
        return 0, self.handle

    cdef bint same_as(self, Stream other) noexcept:
        return (self.handle == other.handle and self.ordinal == other.ordinal
                and self.thread is other.thread)

    # Call it while the handle is valid. The driver refuses the question during a capture.
    cdef int identify(self) except -1:
        if self.id == 0 and not self.is_capturing():
            check_result(get_stream_id(self.handle, &self.id), "use the stream")
        return 0

    # Whether this stream, from an earlier call, is one that is known to be alive now.
    cdef bint is_still(self, Stream live) except -1:
        if live is None or not self.same_as(live):
            return False
        if self.lasting or self.id == 0:
            return True
        live.identify()
        return live.id == self.id or live.id == 0

    # What to give the driver for this stream, from an earlier call. The others are alive, or None.
    cdef Stream usable(self, Stream live, Stream other=None):
        if self.lasting:
            return self
        for known in (live, other, current_stream(self.ordinal), torch_stream(self.ordinal)):
            if self.is_still(known):
                return known
        return whole_device(self.ordinal)

    cdef bint is_whole_device(self) noexcept:
        return self.handle == WHOLE_DEVICE

    # Another thread's stream has no handle here, but the legacy stream is ordered with it.
    cdef uintptr_t handle_here(self) except 0:
        return self.handle if self.thread is None or self.thread is thread_token() else LEGACY

    cpdef bint is_capturing(self) except -1:
        return not self.is_whole_device() and capture_status(self) > 0

    cpdef bint is_blocked(self) except -1:
        """Whether ordinary work cannot be queued here now, because of a capture anywhere."""
        if not self.is_whole_device():
            return capture_status(self) != 0
        # The driver cannot say whether any stream is being captured, so these are all we can ask.
        for stream in (new_stream(LEGACY, self.ordinal, None), current_stream(self.ordinal),
                       torch_stream(self.ordinal)):
            if stream is not None and capture_status(stream):
                return True
        return False

    cpdef bint is_idle(self) except -1:
        """Whether all its work has ended. It must not be blocked."""
        return has_ended(ask(query_stream, self.handle_here(), self.ordinal))

    cpdef bint is_immortal(self) except -1:
        """Whether its handle stays valid for good, so that another library may keep that."""
        return self.handle == LEGACY or self.handle in immortal

    cpdef Event record(self):
        """An event that is done when all that has been queued here is."""
        cdef Event event = Event.__new__(Event)
        cdef uintptr_t handle = self.handle_here()
        cdef Scope scope
        cdef int result = 0
        cdef uintptr_t whole = driver.primary_context(self.ordinal) if self.is_whole_device() else 0
        event.stream = self
        enter(self.ordinal, &scope)
        if spare_events[self.ordinal].empty():
            result = create_event(&event.handle, EVENT_DISABLE_TIMING)
        else:
            event.handle = spare_events[self.ordinal].back()
            spare_events[self.ordinal].pop_back()
        with nogil:
            result = result or (record_context(whole, event.handle) if whole
                                else record_event(event.handle, handle))
        leave(&scope)
        check_result(result, "record an event")
        return event

    cdef int wait_for(self, Event event) except -1:
        cdef uintptr_t handle = self.handle_here()
        cdef Scope scope
        cdef uintptr_t whole = driver.primary_context(self.ordinal) if self.is_whole_device() else 0
        cdef int result
        enter(self.ordinal, &scope)
        with nogil:
            result = (hold_context(whole, event.handle) if whole
                      else wait_event(handle, event.handle, 0))
        leave(&scope)
        return check_result(result, "order two streams")

    # The stream's device must be current.
    cdef int copy_bytes(self, const char* dst, const char* src, size_t nbytes) except -1:
        cdef int result
        with nogil:
            result = memcpy_async(dst, src, nbytes, self.handle)
        return check_result(result, "queue a copy")

    # After a failure has left work with no event. If this fails too, the device runs nothing more.
    cdef int settle(self) except -1:
        cdef Scope scope
        make_current(self.ordinal, &scope)
        context.relax(&scope)
        with nogil:
            synchronize_stream(self.handle)
        return leave(&scope)

    cdef object for_cupy(self):
        if self.handle <= PER_THREAD:
            return CupyStream.null if self.handle == LEGACY else CupyStream.ptds
        return self.owner if type(self.owner) is CupyStream else CupyStream.from_external(self)


@cython.final
@cython.no_gc
cdef class Event:
    cdef uintptr_t handle
    cdef Stream stream

    def __dealloc__(self):
        if self.handle:
            spare_events[self.stream.ordinal].push_back(self.handle)

    cpdef bint is_done(self) except -1:
        return has_ended(ask(query_event, self.handle, self.stream.ordinal))

    cpdef wait(self):
        check_result(ask(synchronize_event, self.handle, self.stream.ordinal),
                     "finish earlier work")


# Older drivers have no events for a whole context, so with them the host waits.
cdef int record_context(uintptr_t whole, uintptr_t event) noexcept nogil:
    cdef int result = ERROR_NOT_SUPPORTED
    if record_context_event != NULL:
        result = record_context_event(whole, event)
    if result == ERROR_NOT_SUPPORTED:
        result = synchronize_context() or record_event(event, LEGACY)
    return result


cdef int hold_context(uintptr_t whole, uintptr_t event) noexcept nogil:
    cdef int result = ERROR_NOT_SUPPORTED
    if context_wait_event != NULL:
        result = context_wait_event(whole, event)
    return synchronize_event(event) if result == ERROR_NOT_SUPPORTED else result


cdef int ask(OnHandle function, uintptr_t handle, int ordinal) except -1:
    cdef Scope scope
    cdef int result
    enter(ordinal, &scope)
    with nogil:
        result = function(handle)
    leave(&scope)
    return result


cdef bint has_ended(int result) except -1:
    if result != ERROR_NOT_READY:
        check_result(result, "finish earlier work")
    return result == 0


# Positive under capture; -1 for the legacy stream while a stream that it would wait for captures.
cdef int capture_status(Stream stream) except -2:
    cdef uintptr_t handle = stream.handle_here()
    cdef Scope scope
    cdef int status = 0, result
    make_current(stream.ordinal, &scope)
    result = get_capture_status(handle, &status)
    leave(&scope)
    if result == ERROR_CAPTURE_IMPLICIT:
        return -1
    check_result(result, "use the stream")
    return status


# Unlike a thread's number, it is never another thread's while a Stream holds it.
cdef object thread_token():
    return this_thread.__dict__


cdef Stream new_stream(uintptr_t handle, int ordinal, object owner):
    cdef Stream stream = Stream.__new__(Stream)
    stream.handle = handle or LEGACY
    stream.ordinal = ordinal
    stream.lasting = handle <= WHOLE_DEVICE or is_cupys_own(owner) or is_immortal(handle, ordinal)
    if handle == PER_THREAD:
        stream.thread = thread_token()
    elif handle > PER_THREAD:
        stream.owner = owner
    return stream


cdef object foreign_attribute = cupy_own_streams()


# Such an object destroys its stream when it is dropped, and no sooner.
cdef bint is_cupys_own(object owner) except -1:
    return (type(owner) is CupyStream and owner.device_id >= 0
            and foreign_attribute is not None and getattr(owner, foreign_attribute, None) is None)


cdef bint is_immortal(uintptr_t handle, int ordinal) except -1:
    if handle not in immortal and torch_streams.started_torch() is not None and (
            handle in torch_streams.pooled_handles(ordinal)):
        immortal[handle] = ordinal
    return handle in immortal


cpdef Stream lasting_stream(uintptr_t handle, int ordinal):
    """A stream that the caller knows will never be destroyed."""
    if handle > PER_THREAD:
        immortal[handle] = ordinal
    return new_stream(handle, ordinal, None)


# torch's current stream, or None if torch has not started CUDA.
cdef Stream torch_stream(int ordinal):
    handle = torch_streams.current_handle(ordinal)
    return None if handle is None else new_stream(handle, ordinal, None)


# Every stream of a device as one: its events cover them all, and they all wait when it does.
cdef Stream whole_device(int ordinal):
    return new_stream(WHOLE_DEVICE, ordinal, None)


cdef Stream current_stream(int ordinal):
    context.check_ordinal(ordinal)
    current = cupy_current(ordinal)
    return new_stream(current.ptr, ordinal, current)


# None and the default streams' bare handles mean those of device `ordinal`.
cdef Stream as_stream(object spec, int ordinal):
    if spec is None:
        return current_stream(ordinal)
    if type(spec) is Stream:
        return <Stream>spec
    if type(spec) is not int and type(spec) is not CupyStream and (
            of_torch := torch_streams.as_cuda_stream(spec)) is not None:
        spec, ordinal = of_torch, of_torch.device_index
    cdef uintptr_t handle = handle_of(spec), found = 0
    context.check_ordinal(ordinal)
    if handle <= PER_THREAD:
        return new_stream(handle, ordinal, None)
    if is_cupys_own(spec):
        return new_stream(handle, spec.device_id, spec)
    if handle in immortal:
        return new_stream(handle, immortal[handle], None)
    if context.device_count > 1:
        check_result(get_stream_context(handle, &found), "use the stream")
        ordinal = context.ordinal_of_context(found)
    if hasattr(spec, "__index__"):
        # DLPack names CuPy's stream only by its handle, and CuPy destroys streams that are dropped.
        current = cupy_current(ordinal)
        spec = current if current.ptr == handle else None
    return new_stream(handle, ordinal, spec)


# As `as_stream`, but another device's stream gives way to this one's current stream.
cdef Stream stream_on(object spec, int ordinal):
    cdef Stream stream = as_stream(spec, ordinal)
    return stream if stream.ordinal == ordinal else current_stream(ordinal)


cdef uintptr_t handle_of(object spec) except? 0:
    handle = spec
    try:
        if type(spec) is CupyStream:
            return spec.ptr
        if type(spec) is not int:
            protocol = getattr(spec, "__cuda_stream__", None)
            if protocol is not None:
                _, handle = protocol() if callable(protocol) else protocol
            else:
                handle = getattr(spec, "cuda_stream", spec)
            handle = operator.index(None if isinstance(handle, bool) else handle)
    except (TypeError, ValueError):
        raise ArgumentTypeError("a stream is a torch or CuPy stream, an object with "
                                f"__cuda_stream__, or an integer handle, not {spec!r}") from None
    if not (0 <= handle <= <int>PER_THREAD or <int>LOWEST_ADDRESS <= handle < 2**63):
        raise ArgumentError(f"{handle} is not a CUDA stream handle")
    return handle
