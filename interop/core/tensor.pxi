# The Tensor type, which Cython needs in one file. Its methods only document and pass on: the work
# is in `views.pxi`, `moving.pxi` and the table of `methods`.


@cython.final
@cython.no_gc_clear
@cython.freelist(16)
cdef class Tensor:
    """A typed, strided view of a `Buffer` on any device.

    Make one with `asarray`, `empty`, `zeros` or `Tensor.from_buffer`. It has at most 64 axes. It
    does no arithmetic: give it to a framework with `convert`, or to the framework's own
    constructor.

    Indexing takes integers, slices, `None` and `...`, and gives a view. `len`, iteration and pickle
    work. A tensor of one element converts to `int`, `float`, `complex` and `bool`, and a 0-d
    integer tensor is an index. `==`, `<`, the other comparisons and `in` give what NumPy gives, and
    a tensor hashes by identity.

    Attributes
    ----------
    dtype : DType
        The type of the elements.
    device : Device
        Where the memory is.

    Examples
    --------
    >>> t = interop.asarray(torch.arange(6).reshape(2, 3))
    >>> t.shape, t.dtype, t.device
    ((2, 3), DType('int64'), Device('cpu'))
    >>> t[1, ::-1].tolist()
    [5, 4, 3]
    """

    def __init__(self, *args, **kwargs):
        raise ArgumentTypeError("an interop.Tensor is not made by calling the class; use "
                                "interop.asarray, interop.empty or Tensor.from_buffer")

    def __dealloc__(self):
        if self.layout.shape != self.inline_axes:
            PyMem_Free(self.layout.shape)
        if self.buffer is not None:
            self.buffer.users -= 1

    @staticmethod
    def from_buffer(buffer, dtype, shape, *, strides=None, offset=0):
        """View the bytes of a `Buffer` as a tensor.

        Parameters
        ----------
        buffer : Buffer
        dtype : dtype
            Any but string, variant and resource.
        shape : int or tuple of int
        strides : tuple of int, optional
            The step along each axis, in elements. The default is row-major.
        offset : int
            Where the first element is, in bytes.

        Returns
        -------
        Tensor
            It keeps the buffer alive, and is read-only if the buffer is.

        Raises
        ------
        LayoutError
            If an element would lie outside the buffer.

        Examples
        --------
        >>> buffer = interop.Buffer.from_bytes(bytes(range(8)))
        >>> interop.Tensor.from_buffer(buffer, "uint8", 3, strides=2, offset=1).tolist()
        [1, 3, 5]
        """
        if not isinstance(buffer, Buffer):
            raise ArgumentTypeError(f"expected a Buffer, not {a_type(buffer)}; interop.asarray "
                                    "views other objects")
        return view_buffer(buffer, as_dtype(dtype), shape, strides, as_int64(offset, "offset"))

    @property
    def buffer(self):
        """The `Buffer` that holds the memory, which all views of this tensor share.

        Examples
        --------
        >>> interop.zeros(4, "float32")[:1].buffer.nbytes
        16
        """
        return live(self).buffer

    @property
    def shape(self):
        """The size of each axis, as a tuple.

        Examples
        --------
        >>> interop.zeros((2, 3), "int8").shape
        (2, 3)
        """
        return as_tuple(live(self).layout.shape, self.layout.ndim)

    @property
    def strides(self):
        """The step along each axis, in elements.

        Examples
        --------
        >>> interop.zeros((2, 3), "float32").strides
        (3, 1)
        """
        return as_tuple(live(self).layout.strides, self.layout.ndim)

    @property
    def ndim(self):
        """The number of axes.

        Examples
        --------
        >>> interop.zeros((2, 3), "int8").ndim
        2
        """
        return live(self).layout.ndim

    @property
    def size(self):
        """The number of elements.

        Examples
        --------
        >>> interop.zeros((2, 3), "int8").size
        6
        """
        return live(self).layout.size

    @property
    def nbytes(self):
        """The bytes that the elements would fill with no gaps.

        Examples
        --------
        >>> interop.zeros(6, "float32")[::2].nbytes
        12
        """
        return dense_bytes(live(self).layout.size, self.dtype, self.flags)

    @property
    def data_ptr(self):
        """The address of the first element.

        Raises
        ------
        DTypeError
            For strings, variants and resources, which have no raw bytes.

        Examples
        --------
        >>> x = torch.ones(2)
        >>> interop.asarray(x).data_ptr == x.data_ptr()
        True
        """
        if self.dtype.is_object:
            raise no_bytes(self.dtype, "data_ptr")
        return <uintptr_t>live(self).data

    @property
    def readonly(self):
        """Whether writes are refused. Every view and export of a read-only tensor is read-only.

        Examples
        --------
        >>> interop.asarray(b"abc").readonly
        True
        """
        return live(self).flags & UNWRITABLE != 0

    @property
    def is_contiguous(self):
        """Whether the elements lie in row-major order with no gaps.

        Examples
        --------
        >>> interop.zeros((2, 3), "int8").T.is_contiguous
        False
        """
        return is_row_major(&live(self).layout)

    @property
    def is_packed(self):
        """Whether sub-byte values share bytes, low bits first, and do not have one each.

        Examples
        --------
        >>> interop.zeros(2, "uint8").bitcast("int4", 4).is_packed
        True
        """
        return live(self).flags & PACKED != 0

    def is_aligned(self, alignment=64):
        """Whether the first element's address is a multiple of `alignment`.

        Parameters
        ----------
        alignment : int
            In bytes.

        Returns
        -------
        bool
            True also for a tensor that has no elements or no raw bytes.

        Raises
        ------
        ArgumentError
            If `alignment` is not positive.

        Examples
        --------
        >>> t = interop.zeros(4, "float32")
        >>> t.is_aligned(), t[1:].is_aligned(), t[1:].is_aligned(4)
        (True, False, True)
        """
        cdef int64_t multiple = as_int64(alignment, "alignment")
        if multiple <= 0:
            raise ArgumentError(f"alignment must be positive, not {alignment}")
        return (live(self).layout.size == 0 or self.dtype.is_object
                or <uintptr_t>self.data % <uintptr_t>multiple == 0)

    @property
    def can_move(self):
        """Whether the memory is owned, and no other tensor, export or Buffer reference has it.

        Examples
        --------
        >>> interop.zeros(4, "int8").can_move, interop.asarray(np.zeros(4)).can_move
        (True, False)
        """
        return is_sole_user(self)

    def move(self):
        """Hand the memory to a new Tensor, with no copy. Any later use of this one raises.

        Returns
        -------
        Tensor
            The memory's only user.

        Raises
        ------
        MoveError
            If `can_move` is false.

        Examples
        --------
        >>> old = interop.zeros(2, "int8")
        >>> old.move().tolist(), old
        ([0, 0], interop.Tensor(moved))
        """
        return move_memory(live(self))

    def __getitem__(self, index):
        return select(self, index)

    def __len__(self):
        if live(self).layout.ndim == 0:
            raise ArgumentTypeError("a 0-d tensor has no length")
        return self.layout.shape[0]

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def __bool__(self):
        if self.layout.size != 1:
            raise ArgumentError(f"a tensor of {self.layout.size} elements is not true or false; "
                                "use .numpy().any() or .numpy().all()")
        return bool(self.item())

    def item(self):
        """The value of a one-element tensor.

        Returns
        -------
        object
            A Python number, or `bytes` for a string.

        Raises
        ------
        ArgumentTypeError
            If the tensor does not have exactly one element.

        Examples
        --------
        >>> interop.asarray([[2.5]]).item()
        2.5
        """
        return methods.item(held(self))

    # Without these, Python would parse the tensor's buffer as text.
    def __int__(self):
        return int(number_in(self))

    def __float__(self):
        return float(number_in(self))

    def __complex__(self):
        return complex(number_in(self))

    def __index__(self):
        # As in NumPy. Else bytearray() would take a tensor of one byte for a length.
        if self.dtype.kind != "integer" or self.layout.ndim:
            raise ArgumentTypeError(f"only a 0-d tensor of integers is an index, not {self.dtype} "
                                    f"of shape {self.shape}; see .item()")
        return self.item()

    def __bytes__(self):
        return self.tobytes()

    def __format__(self, spec):
        return format(number_in(self), spec) if spec else str(self)

    def __richcmp__(self, other, int operator):
        return methods.compare(self, other, operator)

    def __contains__(self, value):
        equal = methods.compare(self, value, Py_EQ)
        return equal is not NotImplemented and bool(equal.any())

    def __hash__(self):
        return <uintptr_t><PyObject*>self >> 4

    @property
    def T(self):
        """A view with the axes reversed.

        Examples
        --------
        >>> interop.zeros((2, 3, 4), "int8").T.shape
        (4, 3, 2)
        """
        return permute(self, range(self.layout.ndim - 1, -1, -1))

    def permute(self, *axes):
        """Reorder the axes, with no copy.

        Parameters
        ----------
        *axes : int
            Each axis once, in its new order. One tuple will also do.

        Returns
        -------
        Tensor
            A view.

        Raises
        ------
        ValueError
            If an axis is missing or repeated.

        Examples
        --------
        >>> interop.zeros((8, 32, 32, 3), "uint8").permute(0, 3, 1, 2).shape
        (8, 3, 32, 32)
        """
        return permute(self, axes[0] if len(axes) == 1 else axes)

    def reshape(self, shape):
        """Give the elements another shape, with no copy.

        Parameters
        ----------
        shape : int or tuple of int
            One size may be -1.

        Returns
        -------
        Tensor
            A view.

        Raises
        ------
        LayoutError
            If the number of elements differs, or the strides allow no view. For the latter, call
            `contiguous` first.

        Examples
        --------
        >>> interop.zeros(6, "int8").reshape((2, -1)).shape
        (2, 3)
        """
        return reshape(self, shape)

    def broadcast_to(self, shape):
        """Repeat the elements to fill a shape, with no copy.

        Parameters
        ----------
        shape : tuple of int

        Returns
        -------
        Tensor
            A view.

        Raises
        ------
        LayoutError
            If NumPy's rules do not broadcast this tensor to `shape`.

        Examples
        --------
        >>> interop.asarray([1, 2]).broadcast_to((2, 2)).tolist()
        [[1, 2], [1, 2]]
        """
        cdef Draft draft
        parse_dense(shape, self.dtype.itemsize, start_draft(&draft))
        return broadcast(self, &draft.layout)

    def view(self, dtype):
        """Read the same bytes as another type, with no copy.

        Parameters
        ----------
        dtype : dtype

        Returns
        -------
        Tensor
            A view. As in NumPy, the last axis rescales if the item sizes differ.

        Raises
        ------
        LayoutError
            If it must rescale, and the last axis has gaps or does not divide evenly.

        Examples
        --------
        >>> interop.zeros((2, 3), "float32").view("uint8").shape
        (2, 12)
        """
        return view(self, as_dtype(dtype))

    def bitcast(self, dtype, shape=None, *, stream=None):
        """Read the same bits as another type, by a copy where the strides forbid a view.

        Parameters
        ----------
        dtype : dtype
        shape : int or tuple of int, optional
            Any shape of as many bytes; one size may be -1. A sub-byte result is packed if the shape
            calls for that. By default a trailing axis appears or goes, as in `tf.bitcast`.
        stream : stream, optional
            The CUDA stream for a copy.

        Returns
        -------
        Tensor

        Raises
        ------
        LayoutError
            If the bytes do not fill the result exactly.

        Examples
        --------
        >>> interop.zeros((2, 3), "float32").bitcast("uint8").shape
        (2, 3, 4)
        >>> interop.asarray([0x21], dtype="uint8").bitcast("uint4", 2).tolist()
        [1, 2]
        """
        return methods.bitcast(held(self), as_dtype(dtype), shape, stream)

    def contiguous(self, *, stream=None):
        """Make the elements row-major, with no gaps.

        Parameters
        ----------
        stream : stream, optional
            The CUDA stream for a copy.

        Returns
        -------
        Tensor
            This tensor if it is contiguous, else a copy.

        Examples
        --------
        >>> interop.zeros((2, 3), "int8").T.contiguous().strides
        (2, 1)
        """
        return methods.as_tensor(self, None, None, None if self.is_contiguous else True, stream,
                                 False, False, "contiguous")

    def astype(self, dtype, *, stream=None, bint saturate=False):
        """Cast to another type.

        Parameters
        ----------
        dtype : dtype
        stream : stream, optional
            The CUDA stream for a copy.
        saturate : bool
            Clamp values that are out of range, as in `convert`.

        Returns
        -------
        Tensor
            This tensor if it has that type, else a copy.

        Raises
        ------
        DTypeError
            If there is no such cast, as from complex to real.

        Examples
        --------
        >>> interop.asarray([300, -1]).astype("uint8", saturate=True).tolist()
        [255, 0]
        """
        return methods.as_tensor(self, as_dtype(dtype), None, None, stream, False, saturate,
                                 "astype")

    def to(self, device, *, stream=None, bint non_blocking=False):
        """Move to another device.

        Parameters
        ----------
        device : device
        stream : stream, optional
            The CUDA stream for a copy.
        non_blocking : bool
            Return once a transfer with pinned memory is queued, as in `convert`.

        Returns
        -------
        Tensor
            This tensor if it is on that device, else a copy there.

        Raises
        ------
        DeviceError
            If the device is missing.

        Examples
        --------
        >>> interop.asarray([1, 2]).to("cuda:0").device  # Needs a GPU.
        Device('cuda:0')
        """
        return methods.as_tensor(self, None, device, None, stream, non_blocking, False, "to")

    def numpy(self):
        """This tensor as a NumPy array.

        Returns
        -------
        numpy.ndarray
            It shares host memory, and is a copy of any other.

        Examples
        --------
        >>> interop.asarray([1, 2]).numpy()
        array([1, 2])
        """
        return methods.hand_to(self, "numpy", None)

    def cupy(self):
        """This tensor as a CuPy array.

        Returns
        -------
        cupy.ndarray
            It shares writable GPU memory, and is a copy of any other.

        Raises
        ------
        DeviceError
            If there is no GPU.

        Examples
        --------
        >>> interop.asarray([1, 2]).cupy()  # Needs a GPU.
        array([1, 2])
        """
        return methods.hand_to(self, "cupy", None)

    def tobytes(self):
        """Copy out the elements' bytes, in row-major order.

        Returns
        -------
        bytes

        Raises
        ------
        DTypeError
            For strings, variants and resources, which have no raw bytes.

        Examples
        --------
        >>> interop.asarray(b"abc")[::-1].tobytes()
        b'cba'
        """
        return methods.to_bytes(held(self))

    def tolist(self):
        """Copy out the values.

        Returns
        -------
        list
            Nested lists of Python numbers, or of `bytes` for strings. A 0-d tensor gives its value.

        Examples
        --------
        >>> interop.asarray(torch.eye(2, dtype=torch.bfloat16)).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        return methods.to_list(held(self))

    def record_stream(self, stream):
        """Keep the memory, even once dropped, until the work queued on `stream` has ended.

        Parameters
        ----------
        stream : stream
            A CUDA stream on which your own kernels use this tensor.

        Examples
        --------
        >>> import cupy  # Needs a GPU.
        >>> stream = cupy.cuda.Stream()
        >>> t = interop.zeros(4, "float32", device="cuda")
        >>> t.record_stream(stream)  # Now launch a kernel on t.data_ptr.
        """
        cdef Buffer buffer = live(self).buffer
        backend_for(buffer.device).record_stream(buffer, stream)

    def synchronize(self):
        """Wait for the work that is pending on this tensor.

        Raises
        ------
        DeviceError
            If that work has failed.

        Examples
        --------
        >>> t = interop.zeros(4, "float32", device="cuda")  # Needs a GPU.
        >>> t.synchronize()
        """
        cdef Buffer buffer = live(self).buffer
        backend_for(buffer.device).synchronize(buffer)

    def __repr__(self):
        return "interop.Tensor(moved)" if self.buffer is None else methods.show(held(self))

    def __reduce_ex__(self, protocol):
        return serializer().reduce(held(self), protocol)

    def __reduce__(self):
        return serializer().reduce(held(self), 2)

    def __copy__(self):
        return serializer().duplicate(live(self), None)

    def __deepcopy__(self, memo):
        return serializer().duplicate(live(self), memo)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return methods.to_dlpack(held(self), stream, max_version, dl_device, copy)

    def __dlpack_device__(self):
        return <int>live(self).device.dl.device_type, self.device.dl.device_id

    def __getbuffer__(self, Py_buffer* export, int flags):
        methods.fill_buffer(held(self), export, flags)

    def __releasebuffer__(self, Py_buffer* export):
        PyMem_Free(export.internal)

    def __array__(self, dtype=None, copy=None):
        return methods.to_array(held(self), dtype, copy)

    @property
    def __array_interface__(self):
        return methods.array_interface(held(self))

    @property
    def __cuda_array_interface__(self):
        return methods.cuda_array_interface(held(self))

    # JAX asks for this first. From the CUDA array interface, it would keep the address alone.
    @property
    def __jax_array__(self):
        if not live(self).device.has_streams:
            raise AttributeError("only a tensor on a GPU has __jax_array__")
        return lambda: methods.hand_to(self, "jax", None)


seal(Tensor)
# Python's own messages print this name, so it is the public one.
(<PyTypeObject*>Tensor).tp_name = "interop.Tensor"


cdef object number_in(Tensor tensor):
    if tensor.dtype.is_object:
        raise DTypeError(f"a {tensor.dtype} is not a number; use .item()")
    return tensor.item()
