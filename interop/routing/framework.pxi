# What the router knows of a framework.

from interop.routing.autograd import Autograd

# In the order of the enums.
_STRIDES = ("any", "non-negative", "dense", "row-major")
_READONLY = ("honoured", "ignored", "forgotten")
_DEVICES = ("cpu", "cuda", "pinned", "managed", "other")


cdef class Framework(WriteObserver):
    """An adapter: data on what a framework takes, and how its tensors are read and made.

    types: the classes that `read` takes, or refuses by name. Two targets of one framework share
        this tuple.
    dtypes: the types that it can hold; None for all. With none, it is only a source.
    packed: the sub-byte types that it holds packed. It pads the others.
    copied: the types that `wrap` can only copy.
    item_aligned: the types that it needs aligned to their size on the host, as all are on a GPU.
    alignment: what the first element's address must be a multiple of.
    strides: "any", "non-negative", "dense" (row-major in some order of axes) or "row-major".
    readonly: "honoured", "ignored" (it writes anyway) or "forgotten" (it is immutable, and its
        exports drop the flag).
    immutable: whether it assumes that a tensor never changes. "forgotten" implies this.
    has_traits: whether it defines `traits`, and so `wrap_with` and `allocate` are called.
    devices: of "cpu", "cuda", "pinned", "managed" and "other".
    """

    autograd = Autograd()  # An adapter whose framework differentiates has its own.

    def __init__(self, str name, types=(), *, dtypes=(), packed=(), copied=(), item_aligned=(),
                 alignment=1, strides="row-major", readonly="ignored", devices=("cpu",),
                 bint immutable=False, bint has_traits=False):
        if not isinstance(alignment, int) or alignment not in (1, 2, 4, 8, 16, 32, 64):
            raise ArgumentError(f"alignment must be a power of two up to 64, not {alignment!r}")
        if immutable and readonly == "ignored":
            readonly = "forgotten"
        self.name = name
        self.types = tuple(types)
        self.accepts = Accepts(
            dtype_set(all_dtypes() if dtypes is None else dtypes), dtype_set(packed),
            dtype_set(copied), dtype_set(item_aligned), alignment, 0,
            <Strides>choice(strides, _STRIDES), <ReadOnly>choice(readonly, _READONLY),
            immutable or readonly == "forgotten", has_traits)
        for device in devices:
            self.accepts.devices |= 1 << choice(device, _DEVICES)

    @property
    def is_target(self):
        return self.accepts.dtypes != 0

    def describe(self):
        """What it takes, as plain data."""
        cdef DType dtype
        return {
            "dtypes": {
                dtype.name: "copied" if dtype.mask & self.accepts.copied
                else "packed" if dtype.mask & self.accepts.packed else "shared"
                for dtype in all_dtypes() if dtype.mask & self.accepts.dtypes},
            "strides": _STRIDES[self.accepts.strides],
            "alignment": self.accepts.alignment,
            "readonly": _READONLY[self.accepts.readonly],
            "immutable": self.accepts.immutable,
            "devices": [name for i, name in enumerate(_DEVICES) if self.accepts.devices >> i & 1],
        }

    cdef Tensor load(self, object obj, object stream):
        cdef Tensor tensor = self.read(obj, stream)
        if not self.accepts.immutable or tensor.flags & COPIED:
            return tensor
        if tensor.buffer.users == 1:  # Otherwise it is the buffer of a user's own Tensor.
            tensor.buffer.readonly = True
        if self.may_view_mutable():
            return with_flags(tensor, tensor.flags | READONLY)
        # From a framework that forgets the flag, it says only that the arrays are immutable.
        cdef int dropped = READONLY if self.accepts.readonly == FORGOTTEN else 0
        return with_flags(tensor, tensor.flags & ~dropped | IMMUTABLE)

    def may_view_mutable(self):
        """For an immutable framework: whether its tensors may lie over memory that others write.

        Then only those that `read` marks as immutable are.
        """
        return False

    cpdef bint recognises(self, object obj) except -1:
        """For a protocol: whether `obj` speaks it."""
        return hasattr(type(obj), "__dlpack__")

    cpdef object shards_of(self, object obj):
        """The `Sharded` for a tensor that is spread over devices, and None for any other.

        A caller that can work shard by shard asks this first, since `read` refuses such a tensor.
        """
        return None

    cpdef Tensor read(self, object obj, object stream):
        """A new view of `obj`. `stream` is where it will be used, or None if that is unknown."""
        return from_producer(obj, stream)

    # For batches: a view of `obj` under the buffer that `read` made for an earlier object, which
    # then keeps, orders and notes writes for both. None if `obj` needs `read`.
    cdef Tensor read_another(self, object obj, Buffer first, bint to_write):
        return None

    def gather(self, list objs, Tensor first, Tensor gathered):
        """For batches of tensors so small that a view of each would cost more than its values.

        Copies them end to end into `gathered`, if all have the dtype and shape of `first`, the
        view of the first, and are plain row-major host memory. Otherwise it returns False.
        """
        return False

    def check_alike(self, list objs):
        """Raise if joining `objs`, of which the first is its own, would mix their values up."""

    def chunks_of(self, obj):
        """Objects that follow each other along the first axis of `obj`, which `read` would copy
        together. None if no object of its class has any."""
        return None

    # An object with two sides, of which one may be stale, needs to know why it is read.
    cpdef Tensor read_near(self, object obj, object stream, Device near, bint needs_values):
        """A view whose values are bound for `near`, if that is not None, or are not needed."""
        return self.load(obj, stream)

    cpdef Tensor read_destination(self, object obj, object stream):
        """A view that is about to be overwritten whole. `note_write` follows if it is."""
        return self.load(obj, stream)

    def unwrap(self, obj):
        """For an adapter that is only a source: the other framework's tensor that `obj` holds."""
        return obj

    def target_like(self, obj):
        """The target whose results are of the same kind as `obj`."""
        if self.accepts.dtypes:
            return self
        return target_named("numpy") if self.device_of(obj) is CPU else tensors

    def device_of(self, obj):
        """The `device=` that puts a result where `obj` is."""
        if self.types and self.accepts.devices == ON_CPU:
            return CPU
        return self.read_near(obj, None, None, False).device

    def placement(self, device):
        """The Placement for a `device=` that spreads a tensor, if that is this framework's."""
        return None

    cpdef object wrap(self, Tensor tensor):
        """The framework's own tensor over memory that it accepts."""
        return tensor

    cpdef object traits(self, object obj, object device):
        """What a result must have that a Tensor cannot say, such as which of JAX's CPU devices.

        `obj` is the source if it is this framework's, and `device` is as the caller gave it. Either
        may be None. `obj` is returned as it is only if `device` leaves its traits equal.
        """
        return None

    cpdef object wrap_with(self, Tensor tensor, object traits):
        return self.wrap(tensor)

    cpdef tuple allocate(self, object like, DType dtype, Device device, object traits):
        """A new tensor of its own, in the shape of `like`, and a view through which to fill that.

        `like` is a Tensor or a TensorMeta. None leaves the memory to our allocators.
        """
        return None

    cpdef object keep(self, object obj, object device, bint copy):
        """The result for its own `obj`, which `read` refuses, and needs no cast. None to refuse."""
        return None

    cpdef bint is_leaf(self, object obj) except -1:
        """Whether `obj` is converted inside a tree. Otherwise it passes through, as a str does."""
        return True

    cpdef object as_is(self, object obj, Tensor tensor):
        """`obj`, read as `tensor`, if it is already what `wrap` makes. Otherwise None."""
        return obj

    def narrower_integer(self, DType dtype):
        """For int64 or uint64: the type that holds their values here, if they cannot be had now.

        Only an immutable target is asked.
        """

    cpdef check(self, object like, DType dtype, Device device):
        """Raise if, for a reason that data cannot state, such a result is impossible now.

        `like` is the source, or a TensorMeta if the values are not in one tensor yet.
        """

    cpdef object current_stream(self, Device device):
        """The stream that its next work will use, or None if `wrap` orders through DLPack."""
        return None

    def current_gpu(self):
        """The Device that a bare "cuda" means for it. None leaves that to the driver."""
        return None

    def allocator_for(self, Device device):
        """Its own Allocator, for a new result on a GPU or in pinned memory. None takes CuPy's."""
        return None

    # Where a result is made for it, if the caller names no stream. None leaves it to the backend.
    cdef object stream_for_copy(self, Device to, Device origin):
        if to.dl.device_type == kDLCUDA:
            return self.current_stream(to)
        if origin.dl.device_type == kDLCUDA and self.accepts.devices & ON_CUDA:
            return self.current_stream(origin)
        return None

    cpdef note_export(self, Buffer buffer):
        """This imported memory is about to be held by another library."""


cdef uint64_t dtype_set(object dtypes) except? 0:
    cdef uint64_t mask = 0
    for dtype in dtypes:
        mask |= as_dtype(dtype).mask
    return mask


cdef int choice(object value, tuple choices) except -1:
    if value not in choices:
        raise ArgumentError(f"expected one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices.index(value)
