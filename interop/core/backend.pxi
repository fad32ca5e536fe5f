# What the core asks of a kind of device, and the table of who answers.

cdef dict loaders = {}
cdef dict backends = {}
cdef Backend host = None
cdef str CPU_NAME = "cpu"  # Interned, as literals in callers are.


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Copy:
    """The description of one copy, which is all that a backend is told.

    The two sides have one shape, and may overlap. The source may carry the flags that `plan_copy`
    reads. With no source, the destination is contiguous. A packed destination is contiguous, and so
    is its source, which is padded, disjoint from it, of its type and on its device:
    `copying.writing` brings every other copy into packed memory to that form.

    A copy is fused if it has an index, or its source is scaled or packed. Then nothing that it
    reads meets what it writes. An index is a row of int32 or int64 on the host, whose values are in
    range, and in `dst_index`, distinct. The other side has as many positions along `axis`, or an
    index as long.
    """

    # One step of this copy, with its options.
    cdef Copy between(self, Tensor dst, Tensor src):
        return new_copy(dst, src, self.stream, self.non_blocking, self.saturate)


cdef Copy new_copy(Tensor dst, Tensor src, object stream, bint non_blocking, bint saturate):
    cdef Copy copy = Copy.__new__(Copy)
    copy.dst, copy.src, copy.stream = dst, src, stream
    copy.non_blocking, copy.saturate = non_blocking, saturate
    return copy


cdef class Backend:
    """Allocates, moves and orders memory.

    A `stream` is whatever the user or an adapter gave, or None for the backend's choice. These
    defaults serve devices that we cannot touch: their tensors pass through as views.
    """

    cpdef Device resolve(self, Device device):
        """The device with its number filled in. Raises if it is not there."""
        return device

    cpdef Buffer allocate(self, Py_ssize_t nbytes, Device device, object stream):
        """Uninitialised memory, at least 64-byte aligned, that may be used on `stream`."""
        raise untouchable(device)

    cpdef Buffer allocate_temporary(self, Py_ssize_t nbytes, Device device, object stream):
        """As `allocate`, for memory that only this backend's own work will use."""
        return self.allocate(nbytes, device, stream)

    cdef int run(self, Copy copy) except -1:
        """Carry out a copy. One side may be on the CPU."""
        return self.check(copy)

    cdef int check(self, Copy copy) except -1:
        """Raise, before a batch writes anything, if `run` would refuse this copy."""
        if self is opaque:
            raise untouchable((copy.dst if is_opaque(copy.dst.device) else copy.src).device)
        return 0

    cdef bint takes_batches(self, Device to, Device origin) except -1:
        """Whether copies between these devices can go to `run_batch`."""
        return False

    cdef int run_batch(self, object pairs, object stream, bint non_blocking) except -1:
        """Run Pairs between two devices. No destination meets any other operand, unless there is
        only one copy, which is not fused."""
        raise NotImplementedError

    cdef int check_batch(self, object pairs, object stream, bint non_blocking) except -1:
        """Raise, before another batch writes anything, if `run_batch` would refuse this one."""
        return 0

    cdef bint gains_from_batching(self, Tensor src, DType dtype, Device device) noexcept:
        """Whether a new copy of `src`, as `dtype` on `device`, is quicker made with others."""
        return False

    cpdef object stream_handle(self, object stream, Device device):
        """`stream` as a producer's `__dlpack__` takes it."""
        return None

    cpdef adopt(self, Buffer buffer, object stream):
        """Note that imported memory is ready on `stream`."""

    cpdef publish(self, Buffer buffer, object stream):
        """Make the memory ready on a consumer's `stream`, and keep it for the work queued there."""
        if buffer.source is not None and stream is not None:
            buffer.source.__dlpack__(stream=stream)  # Only its producer can order this device.

    def lend(self, Buffer buffer, borrower, stream=None):
        """Keep the memory for whatever work a framework queues, on any of its streams.

        `stream` is one that it named for the import, which is made to wait for the memory.
        """

    def give_away(self, Buffer buffer):
        """A framework has made its own tensor of memory from its allocator, and now keeps it."""

    def is_capturing(self, stream):
        """Whether work on a stream that the user named goes into a CUDA graph."""
        return False

    def is_pinned(self, Tensor tensor):
        """Whether memory that its framework calls CPU memory is page-locked."""
        return False

    cpdef record_stream(self, Buffer buffer, object stream):
        """Keep the memory for work that the user queues on `stream`."""
        raise untouchable(buffer.device)

    def note_work(self, Buffer buffer, stream):
        """Order later uses of the memory after the work that the user has queued on `stream`."""

    cpdef synchronize(self, Buffer buffer):
        """Wait for the work that is pending on the memory."""
        raise untouchable(buffer.device)

    cpdef wait_for_stream(self, object stream):
        """Wait for the work on a stream that the user named, before the host does its part."""

    cpdef trim(self):
        """Release what was dropped, once its work has ended, and what is kept for reuse."""


cdef Backend opaque = Backend()


cdef object untouchable(Device device):
    return DeviceError(f"memory on {device} can be viewed and passed on, but not read or written; "
                       "move it with its own framework, or with from_dlpack(x, device='cpu')")


def register_backend(device_types, load):
    """`load()` gives the backend for these device types. It is called at first use."""
    for device_type in device_types:
        loaders[device_type] = load


def trim_backends():
    for backend in list(backends.values()):
        backend.trim()


cdef Backend backend_for(Device device):
    global host
    if device is CPU and host is not None:
        return host
    load = loaders.get(device.type)
    if load is None:
        return opaque
    backend = backends.get(load)
    if backend is None:
        backend = backends.setdefault(load, load())
    if device is CPU:
        host = backend
    return backend


cdef Backend backend_between(Device to, Device origin):
    return backend_for(to if origin is CPU or (to is not CPU and not is_opaque(origin)) else origin)


cdef Backend backend_of(Copy copy):
    return backend_between(copy.dst.buffer.device,
                           CPU if copy.src is None else copy.src.buffer.device)


cdef bint is_opaque(Device device) except -1:
    return device is not CPU and device.type not in loaders


cdef Device resolve_device(object spec):
    if spec is CPU_NAME:
        return CPU
    cdef Device device = as_device(spec)
    return device if device is CPU else backend_for(device).resolve(device)


def resolved(spec):
    """The device that `spec` names now: a bare "cuda" is the current one."""
    return resolve_device(spec)


cdef bint is_host_visible(Device device) noexcept:
    return device.dl.device_type in (kDLCPU, kDLCUDAHost, kDLCUDAManaged)


# Whether memory on `actual` can be given to a consumer as memory on `label`.
cdef bint can_go_as(Device actual, Device label) noexcept:
    return (actual is label or (label is CPU and is_host_visible(actual))
            or (label.dl.device_type == kDLCUDA and actual.dl.device_type == kDLCUDAManaged))


# For a call that may turn out to have no use for its stream, which must still be one.
cdef int check_stream(object stream) except -1:
    if stream is not None and (isinstance(stream, bool) or not (
            hasattr(stream, "__cuda_stream__") or hasattr(stream, "__index__")
            or hasattr(stream, "cuda_stream") or hasattr(stream, "stream_id"))):
        raise ArgumentTypeError("a stream is a torch or CuPy stream, an object with "
                                f"__cuda_stream__, or an integer handle, not {stream!r}")
    return 0


# Call before handing a raw pointer to host code.
cdef int wait_for_host(Buffer buffer) except -1:
    if not is_host_visible(buffer.device):
        raise ExchangeError(f"the memory is on {buffer.device}; move it with .to('cpu') first")
    if buffer._pending is not None or buffer.device is not CPU:
        backend_for(buffer.device).synchronize(buffer)
    return 0
