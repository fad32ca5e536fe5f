# The writer: makes any number of copies, and tells the frameworks whose memory they change.


cdef class WriteObserver:
    """What the `framework` of an imported Buffer is told of writes, so that autograd sees them."""

    cpdef check_write(self, Buffer buffer):
        """Raise if this imported memory may not be written now."""

    cpdef begin_write(self, Buffer buffer):
        """This imported memory is about to change, in a write that may be interrupted."""

    cpdef note_write(self, Buffer buffer):
        """This imported memory has been written whole."""


cdef int check_write(Buffer buffer) except -1:
    if buffer.framework is not None:
        (<WriteObserver>buffer.framework).check_write(buffer)
    return 0


cdef int begin_write(Buffer buffer) except -1:
    if buffer.framework is not None:
        (<WriteObserver>buffer.framework).begin_write(buffer)
    return 0


cdef int note_write(Buffer buffer) except -1:
    if buffer.framework is not None:
        (<WriteObserver>buffer.framework).note_write(buffer)
    return 0


@cython.final
cdef class writing_to:
    """Surrounds code that writes to these buffers, whose frameworks have allowed it."""

    cdef list buffers

    def __cinit__(self, buffers):
        self.buffers = list(buffers)

    def __enter__(self):
        for buffer in self.buffers:
            begin_write(buffer)

    def __exit__(self, error_type, error, traceback):
        if error_type is None:
            for buffer in self.buffers:
                note_write(buffer)


# A Writer of one copy, which has nothing to group or to put in order.
cdef int overwrite(Copy copy) except -1:
    begin_write(copy.dst.buffer)
    write(copy)
    return note_write(copy.dst.buffer)


@cython.final
cdef class Writer:
    """Checked copies, whose result is that of making each in turn.

    Those that share no memory with another go first, in one batch for each pair of devices. The
    rest follow in order. Whatever a backend refuses is refused before the first byte is written.

    `may_overlap=False` promises that no destination meets another operand, as with new tensors.
    `stream_for(to, origin)`, if it is set, replaces `stream`. After an error in `run`, `position`
    is that of the copy at fault, or of the first in its batch.
    """

    def __cinit__(self, stream=None, bint non_blocking=False, bint saturate=False,
                  bint may_overlap=True):
        self.stream, self.non_blocking, self.saturate = stream, non_blocking, saturate
        self.may_overlap = may_overlap
        self.plain, self.others = Pairs.__new__(Pairs), []

    cpdef add(self, Tensor dst, Tensor src):
        """The two have one shape. The caller may go on to change both views."""
        if dst.flags & PACKED and dst.dtype is src.dtype and is_whole_packed_bytes(src) and (
                not (dst.flags | src.flags) & LAZY):
            dst, src = as_bytes(dst), as_bytes(src)
        if not self.is_batched(dst, src) or needs_decoding(src):
            self.add_copy(new_copy(held(dst), held(src),
                                   self.stream_between(dst.buffer.device, src.buffer.device),
                                   self.non_blocking, self.saturate))
            return
        self.plain.add(dst, src, self.saturate)
        self.operands.push_back(Operands(len(self.plain.written) - 1, len(self.plain.read) - 1))

    # For a copy that is not one plain plan, as with an index.
    cdef int add_copy(self, Copy copy) except -1:
        self.others.append((self.operands.size(), copy))
        return 0

    cpdef run(self):
        cdef list steps = self.steps()
        if len(steps) > 1:
            for step in steps:
                self.take(step, True)
        with writing_to(self.plain.written + [(<Copy>copy).dst.buffer for _, copy in self.others]):
            for step in steps:
                self.take(step, False)

    # Whether a backend can write this destination in a batch.
    cdef bint is_batched(self, Tensor dst, Tensor src) except -1:
        if dst.buffer.device is not self.to or src.buffer.device is not self.origin:
            self.has_other_devices = self.to is not None
            self.to, self.origin = dst.buffer.device, src.buffer.device
            self.takes_batches = backend_between(self.to, self.origin).takes_batches(self.to,
                                                                                     self.origin)
        return self.takes_batches and not (dst.flags & (LAZY | PACKED) or dst.dtype.is_object)

    cdef object stream_between(self, Device to, Device origin):
        return self.stream if self.stream_for is None else self.stream_for(to, origin)

    # Each step is a position, and a batch, a Copy, or the number of a plain copy that goes alone.
    cdef list steps(self):
        cdef size_t count = self.operands.size()
        cdef vector[cpp_bool] conflicts
        cdef list ends = []  # Where the footprints of each of the others end.
        if count == 0 and len(self.others) <= 1:
            return self.others
        if self.may_overlap:
            for _, copy in self.others:
                add_footprints(self.plain.batch, copy)
                ends.append(self.plain.batch.items().size())
            conflicts = find_conflicts(self.plain.batch)
            self.plain.batch.truncate(count)
        if self.others or self.has_other_devices or has_any(conflicts, 0, count):
            return self.grouped(conflicts, [count, *ends])
        return [(0, merged(self.plain))]

    # `conflicts` is empty if there can be none.
    cdef list grouped(self, const vector[cpp_bool]& conflicts, list ends):
        cdef dict batches = {}
        cdef list in_turn = []
        cdef Copy copy
        cdef Operands operands
        cdef size_t i = 0, plain_before
        cdef Py_ssize_t k
        for k, (plain_before, copy) in enumerate([*self.others, (self.operands.size(), None)]):
            while i < plain_before:
                operands = self.operands[i]
                if has_any(conflicts, i, i + 1):
                    in_turn.append((i + k, i))
                else:
                    self.add_plain_to(batch_for(batches, self.plain.written[operands.written],
                                                self.plain.read[operands.read], i + k), i)
                i += 1
            if copy is None:
                break
            if is_fused(copy) and self.is_batched(copy.dst, copy.src) and (
                    conflicts.empty() or not has_any(conflicts, ends[k], ends[k + 1])):
                add_fused(batch_for(batches, copy.dst.buffer, copy.src.buffer, i + k), copy)
            else:
                in_turn.append((i + k, copy))
        return [(position, merged(pairs)) for position, pairs in batches.values()] + in_turn

    cdef int add_plain_to(self, Pairs pairs, size_t i) except -1:
        cdef CopyPlan plan
        self.plain.batch.expand(self.plain.batch.items()[i], plan)
        return pairs.add_plan(plan, self.plain.written[self.operands[i].written],
                              self.plain.read[self.operands[i].read])

    cdef int take(self, tuple step, bint only_checks) except -1:
        cdef Pairs pairs
        self.position, work = step
        if type(work) is Copy:
            return backend_of(work).check(work) if only_checks else write(work)
        if type(work) is Pairs:
            pairs = work
        else:  # A million of these would be large, so each is made when it is needed.
            pairs = Pairs.__new__(Pairs)
            self.add_plain_to(pairs, work)
        cdef Device to = (<Buffer>pairs.written[0]).device, origin = (<Buffer>pairs.read[0]).device
        cdef Backend backend = backend_between(to, origin)
        if only_checks:
            return backend.check_batch(pairs, self.stream_between(to, origin), self.non_blocking)
        return backend.run_batch(pairs, self.stream_between(to, origin), self.non_blocking)


cdef inline bint has_any(const vector[cpp_bool]& marks, size_t start, size_t end) noexcept:
    cdef size_t i
    for i in range(start, min(end, marks.size())):
        if marks[i]:
            return True
    return False


# The batch between two buffers' devices. If it is new, it starts at this position.
cdef Pairs batch_for(dict batches, Buffer written, Buffer read, Py_ssize_t position):
    devices = written.device, read.device
    step = batches.get(devices)
    if step is None:
        step = batches[devices] = position, Pairs.__new__(Pairs)
    return step[1]


# For copies that are known to share no byte.
cdef Pairs merged(Pairs pairs):
    pairs.batch.merge_neighbours()
    pairs.is_apart = True
    return pairs
