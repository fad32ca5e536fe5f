# What the core asks of an allocator, and how one is chosen for each result.

import contextvars
import weakref

cdef object scope = contextvars.ContextVar("interop.memory.use", default=())
SCOPE = scope  # The default allocators, innermost first.

cdef object alive = weakref.WeakValueDictionary()  # By id, as a subclass need not be hashable.
cdef dict factories = {}
cdef dict shared = {}
cdef int64_t last_id = 0


cdef class Allocator:
    """Allocator(name, device_type="cpu")\n--\n
    Gives memory on one type of device. A subclass defines `acquire`, and perhaps `trim`.

    Parameters
    ----------
    name : str
        What `Buffer.describe` and errors call it.
    device_type : {"cpu", "pinned", "managed", "cuda"}
        The memory that it gives.

    Raises
    ------
    ArgumentError
        For another `device_type`.

    Examples
    --------
    >>> class Logged(interop.memory.Allocator):
    ...     def acquire(self, nbytes, device, stream, label):
    ...         print(nbytes, "bytes for", label)
    ...         return interop.memory.allocator("aligned").allocate(nbytes)
    >>> t = interop.zeros(4, "float32", allocator=Logged("logged"))
    16 bytes for zeros
    """

    def __cinit__(self):
        self.name, self.device_type = type(self).__name__, "cpu"
        alive[id(self)] = self

    def __init__(self, str name not None, str device_type="cpu"):
        if device_type not in ("cpu", "pinned", "managed", "cuda"):
            raise ArgumentError(
                f"device_type must be 'cpu', 'pinned', 'managed' or 'cuda', not {device_type!r}")
        self.name, self.device_type = name, device_type

    def allocate(self, nbytes, *, device=None, stream=None, label=None):
        """Get memory whose values are not set.

        Parameters
        ----------
        nbytes : int
        device : device, optional
            By default, the current one of this allocator's type.
        stream : stream, optional
            The CUDA stream on which the memory will be used.
        label : str, optional
            A name for reports and errors.

        Returns
        -------
        Buffer
            It is 64-byte aligned.

        Raises
        ------
        OutOfMemoryError
            If there is no room.

        Examples
        --------
        >>> interop.memory.allocator("pool").allocate(100).nbytes
        100
        """
        cdef int64_t size = as_int64(nbytes, "nbytes")
        if size < 0:
            raise ArgumentError(f"cannot allocate {nbytes} bytes")
        cdef Device home = resolve_device(self.device_type if device is None else device)
        return obtain(size, home, stream, self, as_label(label, "allocate"))

    cpdef Buffer acquire(self, Py_ssize_t nbytes, Device device, object stream, str label):
        """Provide memory. A subclass defines this; `allocate` calls it and checks the result.

        Parameters
        ----------
        nbytes : int
        device : Device
        stream : stream or None
            The CUDA stream on which the memory will be used.
        label : str
            The operation that asks.

        Returns
        -------
        Buffer
            A new, writable, 64-byte aligned one of at least `nbytes`, which frees itself.

        Examples
        --------
        >>> class FromTorch(interop.memory.Allocator):
        ...     def acquire(self, nbytes, device, stream, label):
        ...         block = torch.empty(nbytes, dtype=torch.uint8)
        ...         return interop.Buffer.wrap(block.data_ptr(), nbytes, owner=block)
        >>> FromTorch("from torch").allocate(8).describe().allocator_name
        'from torch'
        """
        raise ArgumentTypeError(f"the allocator {self.name} does not define acquire")

    cpdef trim(self):
        """Give back the memory that is cached.

        Examples
        --------
        >>> interop.memory.allocator("pool").trim()
        """

    def __repr__(self):
        return f"<allocator {self.name} for {self.device_type}>"


def every_allocator():
    """Those that are alive. Other threads may make more meanwhile."""
    return [each for each in [ref() for ref in alive.valuerefs()] if each is not None]


cpdef str as_label(object label, str operation):
    if label is None:
        return operation
    if isinstance(label, str):
        return str(label)
    raise ArgumentTypeError(f"label must be a string, not {label!r}")


def declare_allocator(str name, factory):
    """`factory(**options)` makes the allocator, and imports what it needs only then."""
    factories[name] = factory


def make_allocator(name, options):
    if not isinstance(name, str) or name not in factories:
        raise ArgumentError(f"unknown allocator {name!r}; the names are {', '.join(factories)}")
    if options:
        try:
            return factories[name](**options)
        except TypeError as error:
            raise ArgumentTypeError(f"bad options for the allocator {name!r}: {error}") from None
    if name not in shared:
        shared.setdefault(name, factories[name]())
    return shared[name]


cpdef Allocator as_allocator(object spec):
    if isinstance(spec, Allocator):
        return <Allocator>spec
    if isinstance(spec, str):
        return make_allocator(spec, None)
    raise ArgumentTypeError(f"expected an Allocator or its name, not {spec!r}")


cdef inline bint serves(Allocator allocator, Device device) except -1:
    return allocator.device_type == device.type or (
        device is CPU and allocator.device_type == "pinned")


# None leaves the choice to the device's backend.
cdef Allocator choose_allocator(Allocator given, Device device):
    if given is not None:
        if not serves(given, device):
            raise ArgumentError(f"the allocator {given.name} gives {given.device_type} memory, but "
                                f"the result is on {device}; pass device={given.device_type!r}")
        return given
    for default in <tuple>get_value(scope):
        if serves(<Allocator>default, device):
            return <Allocator>default
    return None


# With a label it is a result, which the user's allocator provides. Without, it is a temporary.
cdef Buffer obtain(Py_ssize_t nbytes, Device device, object stream, Allocator allocator, str label):
    global last_id
    cdef Buffer buffer
    if label is None:
        buffer = backend_for(device).allocate_temporary(nbytes, device, stream)
    elif (allocator is not None or <tuple>get_value(scope)) and (
            chosen := choose_allocator(allocator, device)) is not None:
        buffer = acquire_checked(chosen, nbytes, device, stream, label)
    else:
        buffer = backend_for(device).allocate(nbytes, device, stream)
    cdef Usage* usage = &buffer.device.usage
    # Under an adaptor, the memory has been counted already.
    if buffer.allocation_id == 0:
        last_id += 1
        buffer.allocation_id, buffer.label = last_id, label
        usage.live_count += 1
        usage.total_count += 1
        usage.live_bytes += nbytes
        usage.peak_bytes = max(usage.peak_bytes, usage.live_bytes)
    return buffer


# Consumers abort on misaligned memory, so an allocator is not taken at its word.
cdef Buffer acquire_checked(Allocator allocator, Py_ssize_t nbytes, Device device, object stream,
                            str label):
    if device.type != allocator.device_type:
        device = resolve_device(allocator.device_type)
    cdef Buffer buffer = allocator.acquire(nbytes, device, stream, label)
    if (buffer is None or buffer.nbytes < nbytes or buffer.device is not device or buffer.readonly
            or buffer.users or (nbytes and <uintptr_t>buffer.data % 64)):
        raise ArgumentError(f"the allocator {allocator.name} gave {buffer!r}, not an unused, "
                            f"writable, 64-byte aligned Buffer of {nbytes} bytes on {device}")
    if buffer.allocation_id:
        device.usage.live_bytes -= buffer.nbytes - nbytes
    buffer.capacity = max(buffer.capacity, buffer.nbytes)
    buffer.nbytes = nbytes
    buffer.owns_memory = True
    if buffer.allocator_name is None:
        buffer.allocator_name = allocator.name
    return buffer
