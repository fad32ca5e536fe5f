# A range of bytes on a device, and whatever keeps it alive.

from interop.core.description import Description


# Round trips between frameworks chain their owners, to any length: hence the trashcan.
@cython.final
@cython.no_gc_clear
@cython.freelist(16)
@cython.trashcan(True)
cdef class Buffer:
    """Bytes on a device. They are released once, after the last tensor and export over them.

    Make one with `Buffer.wrap` or `Buffer.from_bytes`, or take a tensor's `buffer`. On the host it
    has the buffer protocol.

    Attributes
    ----------
    nbytes : int
    device : Device
    owns_memory : bool
        Whether nothing outside this library uses the memory, so that a tensor over it can be moved.
    readonly : bool

    Examples
    --------
    >>> buffer = interop.zeros(2, "int16").buffer
    >>> buffer.nbytes, buffer.owns_memory, list(memoryview(buffer))
    (4, True, [0, 0, 0, 0])
    """

    def __init__(self, *args, **kwargs):
        raise ArgumentTypeError("a Buffer is not made by calling the class; use Buffer.wrap or "
                                "Buffer.from_bytes")

    def __dealloc__(self):
        if self._pending is not None:
            retire(self)
            return
        if self.allocation_id:
            self.device.usage.live_bytes -= self.nbytes
            self.device.usage.live_count -= 1
        if self.release != NULL:
            self.release(self.data, self.nbytes, self.release_argument)

    @staticmethod
    def wrap(ptr, nbytes, *, device="cpu", owner=None, deallocator=None, deallocator_arg=None,
             bint owns_memory=False, bint readonly=False):
        """Describe memory from elsewhere, with no copy.

        Parameters
        ----------
        ptr : int
            The address of the first byte.
        nbytes : int
        device : device
            Where the memory is.
        owner : object, optional
            Anything to keep alive while the memory is in use.
        deallocator : callable or int, optional
            Once `wrap` returns, it runs exactly once. A Python callable gets `(ptr, nbytes)`. A
            ctypes function, or the address of a C function, gets `(ptr, nbytes, deallocator_arg)`
            and runs without the GIL.
        deallocator_arg : int, optional
            A pointer for a C deallocator.
        owns_memory : bool
            Whether nobody else uses the memory, so that it can be moved.
        readonly : bool
            Whether to refuse writes.

        Returns
        -------
        Buffer

        Raises
        ------
        ArgumentError
            For a negative size, or a null pointer to any bytes. After any error, the memory is
            still yours.

        Examples
        --------
        >>> array = np.arange(3, dtype="int32")
        >>> buffer = interop.Buffer.wrap(array.ctypes.data, array.nbytes, owner=array)
        >>> interop.Tensor.from_buffer(buffer, "int32", 3).tolist()
        [0, 1, 2]
        """
        address, size = as_int64(ptr, "ptr"), as_int64(nbytes, "nbytes")
        if address < 0 or size < 0 or (address == 0 and size != 0):
            raise ArgumentError(f"cannot wrap {nbytes} bytes at address {address:#x}")
        if deallocator is None and deallocator_arg is not None:
            raise ArgumentTypeError("deallocator_arg was given, but no deallocator")
        cdef Buffer buffer = new_buffer(
            <char*><uintptr_t>address, size, resolve_device(device), owner)
        buffer.readonly, buffer.owns_memory = readonly, owns_memory
        if deallocator is None:
            backend_for(buffer.device).adopt(buffer, None)
            return buffer
        buffer.owner = new_deallocator(deallocator, deallocator_arg, buffer.data, size, owner)
        if not is_opaque(buffer.device):
            # This queues the release, so that a deallocator's CUDA calls never run in a deleter.
            backend_for(buffer.device).record_stream(buffer, None)
        (<Deallocator>buffer.owner).armed = True
        return buffer

    @staticmethod
    def from_bytes(data):
        """Copy bytes into new host memory.

        Parameters
        ----------
        data : bytes-like

        Returns
        -------
        Buffer
            It is writable and 64-byte aligned.

        Raises
        ------
        ArgumentTypeError
            If `data` lacks the buffer protocol.

        Examples
        --------
        >>> bytes(interop.Buffer.from_bytes(b"abc"))
        b'abc'
        """
        try:
            view = memoryview(data)
        except (TypeError, ValueError) as error:
            raise ArgumentTypeError(
                f"this {type(data).__name__} is not bytes-like: {error}") from None
        cdef Buffer buffer = obtain(view.nbytes, CPU, None, None, "from_bytes")
        PyBuffer_ToContiguous(buffer.data, PyMemoryView_GET_BUFFER(view), buffer.nbytes, b"C")
        return buffer

    def describe(self):
        """Say where the memory came from.

        Returns
        -------
        named tuple
            It has `requested_bytes`, `allocated_bytes`, `allocator_name`, `allocation_id`, `label`,
            `ptr` and `has_single_reference`, which says whether at most one tensor or export uses
            the memory. Foreign memory has the allocator "external", the id 0 and no label.

        Examples
        --------
        >>> about = interop.empty(10, "int8", label="cache").buffer.describe()
        >>> about.requested_bytes, about.label
        (10, 'cache')
        """
        return Description(self.nbytes, max(self.capacity, self.nbytes),
                           self.allocator_name or "external", self.allocation_id, self.label,
                           self.ptr, self.users <= 1)

    def _on_release(self, callback, argument):
        """Call `callback(argument)` once the memory has gone, on whichever thread drops it."""
        self.notice = Notice(callback, argument, self.notice)

    @property
    def ptr(self):
        """The address of the first byte.

        Examples
        --------
        >>> interop.Buffer.from_bytes(b"abc").ptr % 64
        0
        """
        return <uintptr_t>self.data

    def __getbuffer__(self, Py_buffer* view, int flags):
        if self.holds_objects:
            raise ExchangeError("the buffer of a string, variant or resource tensor has no bytes")
        wait_for_host(self)
        try:
            PyBuffer_FillInfo(view, self, self.data, self.nbytes, self.readonly, flags)
        except BufferError:
            raise ExchangeError("the buffer is read-only") from None
        self.users += 1

    def __releasebuffer__(self, Py_buffer* view):
        self.users -= 1

    def __repr__(self):
        return f"Buffer(ptr={self.ptr:#x}, nbytes={self.nbytes}, device='{self.device}')"


seal(Buffer)


# The collector cannot see into this, so the callback is whole even if the buffer was in a cycle.
@cython.final
@cython.no_gc
@cython.internal
cdef class Notice:
    cdef object callback, argument, earlier

    def __cinit__(self, callback, argument, earlier):
        self.callback, self.argument, self.earlier = callback, argument, earlier

    def __dealloc__(self):
        self.callback(self.argument)


cdef Buffer new_buffer(char* data, Py_ssize_t nbytes, Device device, object owner):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.data = buffer.handle = data
    buffer.nbytes = nbytes
    buffer.device = device
    buffer.owner = owner
    return buffer


cdef int retire(Buffer dying) except -1:
    cdef Buffer successor = new_buffer(dying.data, dying.nbytes, dying.device, dying.owner)
    successor.allocation_id, successor.notice = dying.allocation_id, dying.notice
    successor.owns_memory = dying.owns_memory
    successor.release = dying.release
    successor.release_argument = dying.release_argument
    try:
        dying._pending.retire(successor)
    except BaseException:
        Py_INCREF(successor)  # A leak is better than freeing memory that a device still uses.
        raise
    return 0
