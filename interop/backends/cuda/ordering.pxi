# Puts our work after its operands' pending work, and their streams' later work after ours.


@cython.final
@cython.no_gc
@cython.internal
cdef class Work:
    """One operation on one stream. `use` each operand, then queue between `begin` and `end`."""

    cdef readonly Stream stream
    cdef readonly bint capturing
    cdef list pendings
    cdef list peers     # The other streams that go before the work, and then wait for it.
    cdef list earlier   # The events of our earlier work on the operands.
    cdef bint host_waits  # Whether `end` blocks until the work is done.
    cdef bint has_unordered_producer  # Whose later work nothing but a wait can hold back.
    cdef list read_elsewhere  # The Pending of each destination that a borrower may be reading.
    cdef Scope scope

    cdef int use(self, Buffer buffer) except -1:
        cdef Pending pending = pending_of(buffer)
        cdef Stream known, stream = producer_stream(buffer)
        if stream is not None:
            self.add_peer(stream)
        elif has_producer(buffer):
            self.has_unordered_producer = True
        for known in pending.streams:
            self.add_peer(known.usable(self.stream, stream))
        self.pendings.append(pending)
        self.earlier.extend(pending.events)
        return 0

    # As `use`. The host keeps the write apart from the reads of a borrower that hides its streams.
    cdef int overwrite(self, Buffer buffer) except -1:
        self.use(buffer)
        for borrower in (<Pending>buffer._pending).borrowers:
            if borrower.hides_streams and not self.capturing:
                self.read_elsewhere = [*(self.read_elsewhere or ()), buffer._pending]
                self.has_unordered_producer = True
        return 0

    cdef int add_peer(self, Stream peer) except -1:
        cdef Stream known
        if peer.same_as(self.stream):
            return 0
        for known in self.peers:
            if known.same_as(peer):
                return 0
        if not self.capturing and peer.is_blocked():
            raise DeviceError("a tensor's stream is being captured in a CUDA graph, and this "
                              "call's stream is not; pass the capturing stream as stream=")
        # A graph cannot wait for work outside it.
        if not self.capturing or peer.is_capturing():
            self.peers.append(peer)
        return 0

    # The stream's device is current from here until `end`, which must follow.
    cdef int begin(self) except -1:
        for pending in self.read_elsewhere or ():
            for fence in (<Pending>pending).hidden_work():
                fence.wait()
        make_current(self.stream.ordinal, &self.scope)
        try:
            drain(self.stream)
            self.follow_operands()
        except BaseException:
            leave(&self.scope)
            raise
        return 0

    cdef int end(self) except -1:
        cdef Pending pending
        cdef Event done
        if self.has_unordered_producer and not self.capturing:
            self.host_waits = True
        try:
            done = self.lead_operands()
        except BaseException:
            if not self.capturing:
                self.stream.settle()
            raise
        finally:
            leave(&self.scope)
        if self.host_waits:
            done.wait()
            for pending in self.pendings:
                pending.events = tuple([event for event in pending.events if event is not done])
        return 0

    cdef int follow_operands(self) except -1:
        cdef Stream peer
        cdef Event event, last = None
        for peer in self.peers:
            self.stream.wait_for(peer.record())
        if self.capturing:
            return 0
        for event in self.earlier:
            if event is not last and not is_surely_on(event, self.stream):
                self.stream.wait_for(event)
            last = event
        return 0

    cdef Event lead_operands(self):
        cdef Pending pending
        cdef Stream peer
        cdef Event done = None
        if self.peers or self.host_waits:
            done = self.stream.record()
        for peer in self.peers:
            peer.wait_for(done)
        if self.capturing:
            return done
        superseded = set(self.earlier) if self.earlier else ()
        for pending in self.pendings:
            needed = pending.needs_event_on(self.stream)
            if done is None and needed:
                done = self.stream.record()
            # Another thread may have added an event since `use`.
            events = [event for event in pending.events if event not in superseded]
            pending.events = (*events, done) if needed else tuple(events)
        return done


# A bare handle may have been destroyed and given to a new stream.
cdef bint is_surely_on(Event event, Stream stream) noexcept:
    return event.stream.same_as(stream) and event.stream.lasting


cdef int ordinal_of(Buffer buffer) except -1:
    if buffer.device.dl.device_type == kDLCUDA:
        return buffer.device.dl.device_id
    return current_ordinal()


# Where the framework that the memory came from queues work now, or None if that is unknown.
cdef Stream framework_stream(Buffer buffer):
    if buffer.framework is None or buffer.device.dl.device_type != kDLCUDA:
        return None
    stream = (<Framework>buffer.framework).current_stream(buffer.device)
    return None if stream is None else as_stream(stream, buffer.device.dl.device_id)


# Whether a GPU can reach it, and it came through DLPack or the CUDA Array Interface.
cdef bint has_producer(Buffer buffer) noexcept:
    return buffer.device.has_streams and not buffer.owns_memory and (
        buffer.release != NULL or buffer.source is not None)


# As `framework_stream`, for any producer. Its handle may not last, so it is asked each time.
cdef Stream producer_stream(Buffer buffer):
    cdef Stream stream = framework_stream(buffer)
    cdef const DLPackExchangeAPI* table
    if stream is not None or not has_producer(buffer):
        return stream
    if buffer.release != NULL:
        table = find_exchange_table(type(buffer.source))
        handle = None if table == NULL else table_stream(table, buffer.device)
    elif buffer.framework is None:
        handle = buffer.source.__cuda_array_interface__.get("stream")
    else:
        return None
    return None if handle is None else as_stream(handle, ordinal_of(buffer))


cdef Work work_on(Stream stream):
    cdef Work work = Work.__new__(Work)
    work.stream = stream
    work.pendings, work.peers, work.earlier = [], [], []
    if stream.is_blocked():
        work.capturing = stream.is_capturing()
        if not work.capturing:
            raise DeviceError("the default stream cannot be used while a CUDA graph is being "
                              "captured; pass the capturing stream as stream=")
    return work


# Work on `leader`'s device, or on `other`'s if `stream` is there. Without a stream it goes where
# `leader`'s framework works. A stream of any third device is ordered with it.
cdef Work new_work(object stream, Buffer leader, Buffer other=None):
    cdef int ordinal = ordinal_of(leader)
    cdef Stream named = None if stream is None else as_stream(stream, ordinal)
    if named is not None and (named.ordinal == ordinal or (
            other is not None and named.ordinal == ordinal_of(other))):
        return work_on(named)
    cdef Stream chosen = framework_stream(leader)
    cdef Work work = work_on(current_stream(ordinal) if chosen is None else chosen)
    if named is not None:
        work.add_peer(named)
    return work


# Makes the memory ready on a consumer's stream, and keeps it for the work that is queued there.
cdef int publish(Buffer buffer, Stream stream, bint is_used_there=True) except -1:
    cdef Work work = work_on(stream)
    work.use(buffer)
    # A consumer may work on other streams than the one that it names. So naming that
    # handle again must not make it the only fence for the memory that the consumer has dropped.
    if not work.capturing:
        drain(stream if stream.lasting else current_stream(stream.ordinal))
    make_current(stream.ordinal, &work.scope)
    try:
        work.follow_operands()
    finally:
        leave(&work.scope)
    return pending_of(buffer).record_stream(stream) if is_used_there else 0
