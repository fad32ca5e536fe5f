# What a backend gets of many copies.


@cython.final
cdef class Pairs:
    """Planned copies, with no Python object for each."""

    def __cinit__(self):
        self.written, self.read, self.factors = [], [], []

    # The two are as `plan_copy` needs them.
    cdef int add(self, Tensor dst, Tensor src, bint saturate) except -1:
        cdef CopyPlan plan
        plan_copy(dst, src, saturate, &plan)
        return self.add_plan(plan, dst.buffer, src.buffer)

    cdef int add_plan(self, const CopyPlan& plan, Buffer written, Buffer read) except -1:
        self.batch.add(plan)
        return self.add_buffers(written, read)

    cdef int add_buffers(self, Buffer written, Buffer read) except -1:
        if not self.written or self.written[-1] is not written:
            self.written.append(written)
        if not self.read or self.read[-1] is not read:
            self.read.append(read)
        return 0

    cdef bint is_empty(self) noexcept:
        return self.batch.items().empty() and self.fused.plans.empty()

    # True, with its plan, if there is just one copy and it is not fused. If that plan
    # `may_overlap`, it needs scratch.
    cdef bint find_only_plan(self, CopyPlan* plan) noexcept:
        if self.batch.items().size() != 1 or not self.fused.plans.empty():
            return False
        self.batch.expand(self.batch.items()[0], plan[0])
        return not (self.is_apart and may_overlap(plan[0]))


cdef int add_fused(Pairs pairs, Copy copy) except -1:
    cdef list read = memory_of(copy.src)
    plan_fused(copy, &pairs.fused)
    pairs.add_buffers(copy.dst.buffer, (<Tensor>read[0]).buffer)
    for i in range(1, len(read)):
        pairs.factors.append((<Tensor>read[i]).buffer)
    return 0


# A batch of one. Zeroing, packing and unpacking have no plan, so theirs has only the buffers.
cdef Pairs pairs_of(Copy copy):
    cdef Pairs pairs = Pairs.__new__(Pairs)
    cdef Tensor dst = copy.dst, src = copy.dst if copy.src is None else copy.src
    if is_fused(copy):
        add_fused(pairs, copy)
    elif copy.src is None or (dst.flags | src.flags) & PACKED:
        pairs.add_buffers(dst.buffer, src.buffer)
    else:
        pairs.add(dst, src, copy.saturate)
    return pairs
