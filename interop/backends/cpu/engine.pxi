# The CPU backend, over the native copy engine.

import sys


cdef extern from "cpu/engine.h" namespace "interop::cpu" nogil:
    void execute(const CopyPlan& plan)
    void pack(uint8_t* packed, const uint8_t* padded, int64_t count, int bits)
    void unpack(uint8_t* padded, const uint8_t* packed, int64_t count, int bits)
    int get_threads "interop::cpu::num_threads"()
    void set_threads "interop::cpu::set_num_threads"(int count)
    void default_to_one_thread()
    const char* supported_instruction_set(int index)
    const char* current_set "interop::cpu::instruction_set"()
    cpp_bool select_set "interop::cpu::select_instruction_set"(const char* name)

cdef extern from "cpu/tuning.h" namespace "interop::cpu" nogil:
    cdef cppclass Tuning:
        const char* name
    const Tuning& current_tuning "interop::cpu::tuning"()
    const char* tuning_name(int index)
    cpp_bool select_named_tuning "interop::cpu::select_tuning"(const char* name)

cdef extern from "cpu/batch.h" nogil:
    void execute_batch "interop::cpu::execute"(const Batch& batch)
    cpp_bool is_lighter_than "interop::cpu::is_lighter_than"(const Batch& batch, int64_t nbytes)

cdef extern from "cpu/fused.h" nogil:
    void execute_fused "interop::cpu::execute"(const FusedBatch& batch) except +
    int64_t fused_traffic "interop::cpu::traffic_of"(const FusedBatch& batch)

cdef enum:
    # In bytes read plus written. Below this, getting the GIL back can cost far more than the work.
    RELEASE_GIL_FROM = 256 << 10
    THREADED_FROM = 256 << 10  # No single copy uses threads for less.
    MAX_THREADS = 1024

ctypedef void (*Repack)(uint8_t*, const uint8_t*, int64_t, int) noexcept nogil

cdef Device PINNED = as_device("pinned")
cdef object modules = sys.modules


@cython.final
cdef class CpuBackend(Backend):
    cpdef Buffer allocate(self, Py_ssize_t nbytes, Device device, object stream):
        return allocate_host(nbytes)

    cdef int run(self, Copy copy) except -1:
        cdef CopyPlan plan
        cdef Pairs pairs
        if copy.src is None:
            return zero(copy.dst)
        if is_fused(copy):
            pairs = Pairs.__new__(Pairs)
            add_fused(pairs, copy)
            return self.run_batch(pairs, copy.stream, False)
        self.wait_for_stream(copy.stream)
        settle(copy.dst.buffer)
        settle(copy.src.buffer)
        if (copy.dst.flags | copy.src.flags) & PACKED:
            return repack(copy.dst, copy.src)
        plan_copy(copy.dst, copy.src, copy.saturate, &plan)
        return run_plan(&plan)

    cdef bint takes_batches(self, Device to, Device origin) except -1:
        return True

    cdef int run_batch(self, object pairs, object stream, bint non_blocking) except -1:
        cdef CopyPlan plan
        cdef Batch* batch = &(<Pairs?>pairs).batch
        cdef FusedBatch* fused = &(<Pairs>pairs).fused
        self.wait_for_stream(stream)
        for buffer in (*(<Pairs>pairs).written, *(<Pairs>pairs).read, *(<Pairs>pairs).factors):
            settle(buffer)
        if (<Pairs>pairs).find_only_plan(&plan):
            return run_plan(&plan)
        cdef int64_t fused_bytes = fused_traffic(fused[0])
        heed_data_loader()
        if fused_bytes < RELEASE_GIL_FROM and is_lighter_than(batch[0], RELEASE_GIL_FROM):
            execute_fused(fused[0])
            execute_batch(batch[0])
        else:
            with nogil:
                execute_fused(fused[0])
                execute_batch(batch[0])
        return 0

    # Memory that its framework calls CPU memory may be pinned, and so in use on a stream.
    cpdef record_stream(self, Buffer buffer, object stream):
        if stream is not None:
            backend_for(PINNED).record_stream(buffer, stream)

    cpdef wait_for_stream(self, object stream):
        if stream is not None:
            backend_for(PINNED).wait_for_stream(stream)

    cpdef synchronize(self, Buffer buffer):
        settle(buffer)


cdef int zero(Tensor dst) except -1:
    cdef size_t nbytes = dense_bytes(dst.layout.size, dst.dtype, dst.flags)
    if nbytes < RELEASE_GIL_FROM:
        memset(dst.data, 0, nbytes)
    else:
        with nogil:
            memset(dst.data, 0, nbytes)
    return 0


cdef int repack(Tensor dst, Tensor src) except -1:
    cdef Repack run = pack if dst.flags & PACKED else unpack
    if dst.layout.size < RELEASE_GIL_FROM:
        run(<uint8_t*>dst.data, <uint8_t*>src.data, dst.layout.size, dst.dtype.bits)
    else:
        with nogil:
            run(<uint8_t*>dst.data, <uint8_t*>src.data, dst.layout.size, dst.dtype.bits)
    return 0


# A DataLoader has a process for each core already. A worker may copy as it unpickles its dataset,
# before it knows that it is one, so we ask each time.
cdef int heed_data_loader() except -1:
    get_worker_info = getattr(modules.get("torch.utils.data"), "get_worker_info", None)
    if get_worker_info is not None and get_worker_info() is not None:
        default_to_one_thread()
    return 0


# Pinned memory that its framework calls CPU memory may have a transfer in flight.
cdef inline int settle(Buffer buffer) except -1:
    if buffer._pending is not None:
        buffer._pending.wait()
    return 0


cdef int run_plan(const CopyPlan* plan) except -1:
    cdef CopyPlan gather, scatter
    cdef Buffer scratch
    cdef int64_t nbytes = plan.count * (size_of(plan.conversion.source)
                                        + size_of(plan.conversion.destination))
    if nbytes >= THREADED_FROM:
        heed_data_loader()
    if may_overlap(plan[0]):
        scratch = allocate_host(plan.count * size_of(plan.conversion.source))
        split_through(plan[0], scratch.data, gather, scatter)
        run_plan(&gather)
        run_plan(&scatter)
    elif nbytes < RELEASE_GIL_FROM:
        execute(plan[0])
    else:
        with nogil:
            execute(plan[0])
    return 0


def load():
    return CpuBackend()


def set_num_threads(n):
    """Set how many threads each host copy may use.

    Parameters
    ----------
    n : int
        The count, with the calling thread. By default it is the least of the process's cores, its
        cgroup's quota and `OMP_NUM_THREADS`, or 1 in a DataLoader's worker.

    Raises
    ------
    ArgumentError
        If `n` is below 1, or more than the thread pool can have.

    Examples
    --------
    >>> interop.set_num_threads(1)
    """
    cdef int64_t count = as_int64(n, "set_num_threads")
    if not 1 <= count <= MAX_THREADS:
        raise ArgumentError(f"the number of threads must be 1 to {<int>MAX_THREADS}, not {n}")
    with nogil:
        set_threads(count)


def num_threads():
    heed_data_loader()
    return get_threads()


cdef tuple listed(const char* (*name_at)(int) noexcept nogil):
    names = []
    while name_at(len(names)) != NULL:
        names.append(name_at(len(names)).decode())
    return tuple(names)


def instruction_sets():
    """The instruction sets that this processor runs, best first."""
    return listed(supported_instruction_set)


def instruction_set():
    return current_set().decode()


def select_instruction_set(str name):
    if not select_set(name.encode()):
        raise ArgumentError(f"this processor runs {', '.join(instruction_sets())}, not {name!r}")


def tunings():
    """Any processor runs each of them."""
    return listed(tuning_name)


def tuning():
    return current_tuning().name.decode()


def select_tuning(str name):
    if not select_named_tuning(name.encode()):
        raise ArgumentError(f"the tunings are {', '.join(tunings())}, not {name!r}")


def describe_plan(dst, src):
    """The plan for `copy(dst, src)`, as text."""
    cdef Tensor destination = source_for(dst).load(dst, None)
    cdef CopyPlan plan
    plan_copy(destination, checked_source(destination, source_for(src).load(src, None)), False,
              &plan)
    return describe(plan).decode()
