# The route of any copy or batch: which way it goes, on which stream, and what a graph refuses.

from interop.backends.cuda import driver

cdef enum Way:
    ON_HOST       # The CPU engine, between pinned, managed and pageable memory.
    ON_DEVICE     # Kernels, where one GPU reaches both sides.
    DIRECT        # Between a GPU and pinned memory, by a copy engine or by kernels.
    STAGED_UP     # From pageable memory, through the pinned ring.
    STAGED_DOWN
    PEER          # One run of bytes between two GPUs.
    RELAYED       # Anything else between two GPUs, which takes several copies.


cdef Way way_of(Pairs pairs) except *:
    cdef Buffer dst = pairs.written[0], src = pairs.read[0]
    cdef Device to = dst.device, origin = src.device
    cdef bint to_host = is_host_visible(to), from_host = is_host_visible(origin)
    cdef CopyPlan plan
    if to is origin and to.dl.device_type != kDLCUDAHost:
        return ON_DEVICE
    if to_host and from_host:
        return ON_HOST
    if kDLCUDAManaged in (to.dl.device_type, origin.dl.device_type):
        return ON_DEVICE
    if not to_host and not from_host:
        # No kernel crosses: enabling peer access does not reach stream-ordered or mapped memory.
        return PEER if is_run_of_bytes(pairs) else RELAYED
    # A host view can overlap a GPU's only in memory that the GPU reaches.
    if (pairs.find_only_plan(&plan) and may_overlap(plan)) or not has_host_operand(
            pairs, to_host, False):
        return DIRECT
    return STAGED_DOWN if to_host else STAGED_UP


# Whether it is one run of bytes, which a copy engine can move between any two memories.
cdef bint is_run_of_bytes(Pairs pairs) noexcept:
    cdef CopyPlan plan
    return (pairs.find_only_plan(&plan) and plan.kind == CopyKind.Linear
            and is_plain(plan.conversion) and not may_overlap(plan))


# Whether any operand on the host is pinned, or with `pinned` false, whether any is not.
cdef bint has_host_operand(Pairs pairs, bint to_host, bint pinned) except -1:
    cdef uintptr_t begin = 0, end = 0
    cdef Scope scope
    cdef Reach reach
    cdef Item item
    cdef size_t i
    enter(ordinal_of(pairs.read[0] if to_host else pairs.written[0]), &scope)
    try:
        for i in range(pairs.batch.items().size()):
            item = pairs.batch.items()[i]
            reach = reach_of(pairs.batch, item, to_host)
            begin = <uintptr_t>item.dst if to_host else <uintptr_t>item.src
            if is_pinned_range(begin + reach.begin, begin + reach.end) == pinned:
                return True
        for i in range(pairs.fused.plans.size()):
            find_bounds(pairs.fused.plans[i], kDst if to_host else kSrc, begin, end)
            if is_pinned_range(begin, end) == pinned:
                return True
    finally:
        leave(&scope)
    return False


cdef bint is_pinned(Tensor tensor) except -1:
    cdef Scope scope
    cdef Span span
    span_of(tensor, &span)
    enter(context.current_ordinal(), &scope)
    try:
        return is_pinned_range(<uintptr_t>tensor.data + span.begin,
                               <uintptr_t>tensor.data + span.end)
    finally:
        leave(&scope)


# torch and NumPy call their pinned memory plain CPU memory, so the driver is asked.
cdef bint is_pinned_range(uintptr_t begin, uintptr_t end) except -1:
    cdef Memory memory
    context.locate(begin, end - begin, &memory)
    return memory.kind == PINNED and memory.covers


# Raises all the refusals, and gives the Work, not yet begun. It is None for the CPU's own work.
cdef Work prepare(Way way, Pairs pairs, object stream, bint non_blocking):
    cdef Buffer buffer, dst = pairs.written[0], src = pairs.read[0]
    if way == ON_HOST:
        if as_stream(stream, context.current_ordinal()).is_capturing():
            raise uncapturable("a write by the CPU to host memory; do this outside the capture")
        return None
    cdef bint to_host = is_host_visible(dst.device)
    cdef Work work = new_work(stream, src if to_host else dst, src if way == PEER else None)
    if way == RELAYED and (work.capturing or new_work(stream, src).capturing):
        raise uncapturable("a cast or a strided copy between two GPUs; do this outside the capture")
    if work.capturing:
        if way in (STAGED_UP, STAGED_DOWN):
            raise uncapturable("a copy that is staged by the host; use pinned memory, "
                               "and pass non_blocking=True")
        if way == DIRECT and not non_blocking:
            raise uncapturable("a wait by the host; pass non_blocking=True")
    elif way in (DIRECT, ON_DEVICE):
        work.host_waits = (to_host or is_host_visible(src.device)) and not non_blocking
    else:
        work.host_waits = way == STAGED_DOWN
    if way != STAGED_DOWN:
        for buffer in pairs.written:
            work.overwrite(buffer)
    if way != STAGED_UP:
        for buffer in pairs.read:
            if buffer is not dst:
                work.use(buffer)
    for buffer in pairs.factors:
        if buffer.device.has_streams:
            work.use(buffer)
    return work


cdef object uncapturable(str what):
    return DeviceError(f"a CUDA graph cannot capture {what}")


# For every way but the first and the last.
cdef int carry_out(Way way, Pairs pairs, Work work) except -1:
    cdef Buffer buffer
    for buffer in pairs.factors:
        if not buffer.device.has_streams:
            wait_for_our_work(buffer)
    if way in (STAGED_UP, STAGED_DOWN):
        for buffer in pairs.read if way == STAGED_UP else pairs.written:
            wait_for_our_work(buffer)
    work.begin()
    try:
        if way in (STAGED_UP, STAGED_DOWN):
            # Alone, a pinned source is read in stream order, after any download into it. Beside a
            # pageable one it is read by the CPU, which must therefore wait for the stream.
            if way == STAGED_UP and has_host_operand(pairs, False, True):
                work.stream.record().wait()
            cross(pairs, way == STAGED_UP, work.stream)
        else:
            queue(way, pairs, work)
    finally:
        work.end()
    return 0


cdef inline int wait_for_our_work(Buffer buffer) except -1:
    if buffer._pending is not None:
        buffer._pending.wait()
    return 0


cdef int queue(Way way, Pairs pairs, Work work) except -1:
    cdef Stream stream = work.stream
    cdef CopyPlan plan
    if not pairs.find_only_plan(&plan):
        return launch_batch(pairs, work)
    if way == PEER:
        reach_peer(stream.ordinal, ordinal_of(pairs.written[0]), ordinal_of(pairs.read[0]))
    if way != ON_DEVICE and is_run_of_bytes(pairs) and not spans_allocations(pairs, plan):
        return stream.copy_bytes(plan.dst, plan.src, plan.count * size_of(plan.conversion.source))
    if not may_overlap(plan):
        return launch_plan(plan, NULL, stream.ordinal, stream.handle)
    cdef Scratch scratch = Scratch(scratch_for(plan), stream)
    with scratch:
        launch_plan(plan, scratch.data, stream.ordinal, stream.handle)
    return 0


# A batch's neighbours are merged whoever allocated them, and a copy engine refuses such a run.
cdef bint spans_allocations(Pairs pairs, const CopyPlan& run) except -1:
    cdef Memory dst, src
    if not pairs.is_apart:
        return False
    context.locate(<uintptr_t>run.dst, run.count * size_of(run.conversion.source), &dst)
    context.locate(<uintptr_t>run.src, run.count * size_of(run.conversion.source), &src)
    return not (dst.covers and src.covers)


cdef int reach_peer(int ordinal, int to, int origin) except -1:
    cdef Scope scope
    enter(ordinal, &scope)
    try:
        driver.enable_peer_access(ordinal, origin if ordinal == to else to)
    finally:
        leave(&scope)
    return 0


# Every kernel is loaded, and every refusal made, before the first is queued.
cdef int launch_batch(Pairs pairs, Work work) except -1:
    cdef BatchLaunches plain, fused
    if not pairs.batch.items().empty():
        plan_batch(pairs.batch, work.capturing, plain)
    if not pairs.fused.plans.empty():
        plan_fused(pairs.fused, fused)
    if work.capturing and not fused.table.empty():
        raise uncapturable("the upload of more than 4 KiB of indices, scales and layouts; copy in "
                           "smaller parts")
    load_batch(plain, work.stream.ordinal)
    load_batch(fused, work.stream.ordinal)
    queue_with_table(plain, work.stream)
    return queue_with_table(fused, work.stream)


cdef int queue_with_table(BatchLaunches& launches, Stream stream) except -1:
    if launches.table.empty():
        return queue_batch(launches, NULL, stream.handle)
    cdef Scratch table = Scratch(launches.table.size(), stream)
    with table:
        upload_bytes(table.data, launches.table.data(), launches.table.size(), stream)
        queue_batch(launches, table.data, stream.handle)
    return 0
