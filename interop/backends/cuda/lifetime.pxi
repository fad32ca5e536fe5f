# What is pending on each buffer, and the queue that holds dropped memory until that has ended.
#
# Cython never clears this module's C-level variables, so what they hold at exit or in a forked
# child is never freed.

from collections import deque

from interop.backends.cuda import driver
from interop.backends.cuda.loans import Loans

cdef list retired = []    # (memory, Pending), as deleters left them.
cdef list waiting = []    # (Stream, deque of (Event, what it holds)).
cdef list in_graphs = []  # GraphHold
cdef list dropped_streams = []  # Letting go of one may destroy it, which is a CUDA call.
cdef object loans = Loans()
cdef bint loans_are_due = False
cdef bint draining = False


@cython.final
@cython.no_gc
@cython.internal
cdef class Pending:
    """A buffer's `_pending`: the streams and events that its next use or release must follow."""

    # Each tuple is replaced, never changed, so a thread may walk it while others run.
    cdef tuple streams   # Where others may queue work on the memory. Ours is ordered with all.
    cdef tuple recorded  # Those of them whose work the memory must outlive.
    cdef tuple events    # The end of our own work.
    cdef tuple borrowers  # Frameworks that may use it on streams that they do not name.
    cdef Stream pool_stream  # Where our pool will reuse it, and so no event is needed. Or None.
    # Where its allocator frees it in stream order, and what to call with that stream. Or None.
    cdef Stream free_stream
    cdef object free_on
    cdef object owner, source
    cdef Device device

    # Whether the memory's pool orders its reuse after all that is queued on `stream`.
    cdef bint is_pooled_on(self, Stream stream) except -1:
        if self.pool_stream is not None:
            return self.pool_stream.same_as(stream)
        if torch_keeps_for(self.owner, self.source, stream):
            return True
        cdef Tensor ours
        for owner in self.owner if type(self.owner) is list else (self.owner,):
            ours = tensor_under(owner)
            if not (cupy_reuses_on(owner, stream) if ours is None
                    else pending_of(ours.buffer).is_pooled_on(stream)):
                return False
        return True

    cdef bint needs_event_on(self, Stream stream) except -1:
        if self.free_stream is not None:
            return not self.free_stream.is_still(stream)
        return not self.is_pooled_on(stream)

    cdef int add_stream(self, Stream stream) except -1:
        self.streams = including(self.streams, stream)
        return 0

    cdef int record_stream(self, Stream stream) except -1:
        self.add_stream(stream)
        if not self.is_pooled_on(stream):
            self.recorded = including(self.recorded, stream)
        return 0

    cdef int add_borrower(self, object borrower) except -1:
        if borrower not in self.borrowers:
            self.borrowers = (*self.borrowers, borrower)
        return 0

    # The ends of the borrowers' work that no stream of ours can wait for.
    cdef list hidden_work(self):
        return [fence for borrower in self.borrowers if borrower.hides_streams
                for fence in borrower.fences(self.device)]

    cpdef wait(self, Stream live=None):
        """Blocks until the host may touch the memory. `live` is a stream that the caller has."""
        cdef Stream stream
        cdef Event event
        context.check_ordinal(0)
        cdef list streams = [stream.usable(live) for stream in self.streams]
        for stream in streams:
            if stream.is_blocked():
                raise DeviceError("the host cannot wait for a tensor while its stream is being "
                                  "captured in a CUDA graph; read it after the capture ends")
        ours = self.events
        for event in (*ours, *[stream.record() for stream in streams]):
            event.wait()
        if self.events is ours:
            self.events = ()

    def retire(self, Buffer memory):
        """Runs inside a deleter, on any thread, so it makes no CUDA call."""
        cdef Stream stream
        if context.forked or self.events or self.recorded or self.borrowers or (
                memory.owns_memory and self.pool_stream is None):
            retired.append((memory, self))
            return
        self.owner = self.source = None
        for stream in self.streams:
            if stream.owner is not None:
                dropped_streams.append(stream)


cdef tuple including(tuple streams, Stream stream):
    cdef Stream known
    for known in streams:
        if known.is_still(stream):
            if known.owner is None:
                known.owner = stream.owner
            if stream.lasting and not known.lasting:
                known.owner, known.lasting = stream.owner, True
            return streams
    if not stream.lasting:
        stream.identify()
    return (*streams, stream)


cdef Pending pending_of(Buffer buffer):
    cdef Pending pending = buffer._pending
    if pending is None:
        pending = Pending.__new__(Pending)
        pending.streams = pending.recorded = pending.events = pending.borrowers = ()
        pending.device = buffer.device
        buffer._pending = pending
    # The collector cannot see these references, so it never takes them apart as part of a cycle.
    pending.owner, pending.source = buffer.owner, buffer.source
    return pending


@cython.final
@cython.internal
cdef class GraphHold:
    cdef atomic[int] ended
    cdef Buffer buffer


# The driver calls this on a thread of its own.
cdef void end_hold(void* ended) noexcept nogil:
    (<atomic[int]*>ended).store(1)


# Every launch of a graph uses what was allocated during its capture, even if that was dropped.
cdef int hold_for_graph(Buffer buffer, Stream capturing) except -1:
    cdef GraphHold hold = GraphHold.__new__(GraphHold)
    hold.ended.store(0)
    hold.buffer = buffer
    driver.call_when_graph_ends(capturing.handle, <uintptr_t>end_hold, <uintptr_t>&hold.ended)
    in_graphs.append(hold)
    return 0


cdef bint has_new_releases() noexcept:
    return len(retired) != 0 or len(dropped_streams) != 0


# Releases what it can without waiting, unless `stream`, which the caller is using, is captured.
cdef int drain(Stream stream) except -1:
    global draining
    cdef Scope scope
    dropped_streams.clear()
    if draining or not (retired or waiting or in_graphs or loans_are_due) or stream.is_blocked():
        return 0
    enter(stream.ordinal, &scope)
    draining = True
    try:
        release_ended_graphs()
        fence_retired(stream)
        if loans_are_due and recall_loans(False):
            fence_retired(stream)
        release_finished()
    finally:
        draining = False
        leave(&scope)
    return 0


# Waits for the work that holds dropped memory. What a capture has a part in stays queued.
cdef int drain_all() except -1:
    cdef Scope scope
    cdef Event event
    dropped_streams.clear()
    if not (retired or waiting or in_graphs or loans):
        return 0
    enter(context.current_ordinal(), &scope)
    try:
        release_ended_graphs()
        # A release may drop the last reference to another buffer.
        while fence_retired(None) or recall_loans(True) or waiting:
            for event in [entry[0] for _, queue in waiting for entry in queue]:
                event.wait()
            release_finished()
        dropped_streams.clear()
    finally:
        leave(&scope)
    return 0


cdef int release_ended_graphs() except -1:
    cdef GraphHold hold
    ended = [hold for hold in in_graphs if hold.ended.load()]
    for hold in ended:
        in_graphs.remove(hold)
    return 0


# Returns what borrowers have finished with to `retired`. True if there was any.
cdef bint recall_loans(bint wait) except -1:
    global loans_are_due
    cdef list finished = loans.collect(wait=wait)
    loans_are_due = loans.is_due()
    retired.extend(finished)
    return len(finished) != 0


cdef bint hold_for_borrowers(tuple entry) except -1:
    global loans_are_due
    cdef Buffer memory = entry[0]
    cdef Pending pending = entry[1]
    cdef list borrowers = [borrower for borrower in pending.borrowers if borrower.has_started()]
    if borrowers:
        loans.add(entry, memory.nbytes, memory.device, borrowers)
        loans_are_due = loans.is_due()
    pending.borrowers = ()
    return len(borrowers) != 0


# Hands each retired buffer to the events that it must outlive, and returns how many it handed.
cdef Py_ssize_t fence_retired(Stream live) except -1:
    cdef list batch = retired[:], fences = []
    cdef Py_ssize_t i, handed = 0
    del retired[:len(batch)]
    try:
        for i in range(len(batch)):
            if fence(batch[i], live, fences):
                batch[i] = None
                handed += 1
    finally:
        retired.extend([entry for entry in batch if entry is not None])
    return handed


cdef bint fence(tuple entry, Stream live, list fences) except -1:
    cdef Pending pending = entry[1]
    cdef Stream stream
    cdef Event event
    if pending.borrowers and hold_for_borrowers(entry):
        return True
    cdef list streams = [stream.usable(live) for stream in pending.recorded]
    for stream in streams:
        if stream.is_blocked():
            return False
    # The stream that it is freed on is among them, so with one there is no other.
    if pending.free_stream is not None and len(streams) == 1 and not pending.events and (
            not (<Stream>streams[0]).is_whole_device()):
        return free_in_order(pending, streams[0])
    for event in (*pending.events, *[shared_fence(stream, fences) for stream in streams]):
        held = event, entry  # Made first: no other thread may run while its queue is empty.
        queue_of(event.stream).append(held)
    return True


cdef bint free_in_order(Pending pending, Stream stream) except -1:
    cdef Scope scope
    if pending.free_on is not None:
        enter(stream.ordinal, &scope)
        try:
            pending.free_on(stream.handle_here())
        finally:
            leave(&scope)
    return True


cdef Event shared_fence(Stream stream, list fences):
    cdef Event event
    for event in fences:
        if event.stream.same_as(stream):
            return event
    event = stream.record()
    fences.append(event)
    return event


cdef object queue_of(Stream stream):
    for known, queue in waiting:
        if stream.same_as(known):
            return queue
    queue = deque()
    waiting.append((stream, queue))
    return queue


# A stream finishes in order, so each queue is asked only about its head.
cdef int release_finished() except -1:
    cdef Event done = None
    cdef list finished = []  # Dropped last: deleters run code that may come back here.
    cdef Py_ssize_t i
    for _, queue in waiting[:]:
        while queue:
            head = queue[0]
            if head[0] is not done and not (<Event>head[0]).is_done():
                break
            done = head[0]
            if queue and queue[0] is head:
                finished.append(queue.popleft())
    for i in range(len(waiting) - 1, -1, -1):
        if not waiting[i][1]:
            finished.append(waiting.pop(i))
    return 0
