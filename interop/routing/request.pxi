# The arguments of a conversion.

from collections.abc import Mapping


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Request:
    """The arguments of one call, parsed once for every tensor that it covers."""

    cpdef Tensor load(self, Framework source, object obj):
        cdef Device near = self.device
        if source is producers and self.copy is False:
            return from_producer(obj, self.stream, None, False)
        if near is None and not self.target.accepts.devices & ON_CPU:
            near = as_device("cuda")
        cdef Tensor tensor = source.read_near(obj, self.stream, near, not self.explaining)
        if tensor.flags & NEEDS_GRAD and source is not self.target and not self.takes_values:
            refuse_tracked(source, obj, self.target.name)
        return tensor

    cdef DType dtype_for(self, DType source):
        if self.dtype_map is not None:
            return self.dtype_map.get(source, source)
        if self.dtype is None or (self.in_tree and self.dtype.kind != source.kind):
            return source
        return self.dtype

    cpdef bint keeps_tied(self, Tensor tensor) except -1:
        """Whether two leaves over this memory are one variable, and not two equal values."""
        return not (tensor.flags & (UNWRITABLE | COPIED) or self.target.accepts.immutable)

    @property
    def device_as_given(self):
        return self.device_given

    @property
    def has_placement(self):
        """Whether `device=` spreads tensors, or is a function that chooses for each."""
        return self.device is None and self.device_given is not None

    @property
    def is_explaining(self):
        return self.explaining

    @property
    def forbids_copies(self):
        return self.copy is False

    @property
    def always_copies(self):
        return self.copy is True

    def on(self, device, bint row_major=False):
        """The same request for another device or placement."""
        cdef Request request = copy_of(self)
        if device is not self.device_given:
            if callable(device):
                raise ArgumentTypeError("the function in device= gave a function, not a device")
            set_device(request, device)
        request.row_major |= row_major
        return request

    def for_explaining(self):
        cdef Request request = copy_of(self)
        request.explaining = True
        return request

    def for_own_copy(self):
        """For handing over a copy that has been cast already."""
        cdef Request request = copy_of(self)
        request.dtype = request.dtype_map = request.copy = None
        return request


cdef Request copy_of(Request old):
    cdef Request new = Request.__new__(Request)
    new.target, new.dtype, new.dtype_map, new.copy = old.target, old.dtype, old.dtype_map, old.copy
    new.device, new.device_given, new.stream = old.device, old.device_given, old.stream
    new.allocator, new.label = old.allocator, old.label
    new.in_tree, new.non_blocking, new.saturate = old.in_tree, old.non_blocking, old.saturate
    new.ignore_readonly, new.row_major = old.ignore_readonly, old.row_major
    new.explaining, new.runs_ahead = old.explaining, old.runs_ahead
    new.takes_values = old.takes_values
    return new


def is_placement(device):
    """Whether it is a JAX sharding, or a torch device mesh with its placements."""
    if isinstance(device, tuple):
        return len(device) == 2 and hasattr(device[0], "get_coordinate")
    return hasattr(device, "addressable_devices_indices_map")


cdef inline Device device_for(Framework target, object spec):
    cdef Device device = as_device(spec)
    if device.dl.device_id < 0:
        device = target.current_gpu() or device
    return resolve_device(device)


cdef int set_device(Request request, object device) except -1:
    request.device, request.device_given = None, device
    if device is None:
        return 0
    # JAX's Mesh can be called, as a decorator.
    if type(device) is str or not (is_placement(device) or (
            callable(device) and not hasattr(device, "axis_names"))):
        request.device = device_for(request.target, device)
    elif request.target is tensors:
        raise ArgumentError("an interop.Tensor is on one device; for shards, convert to 'jax' or "
                            "'torch'")
    return 0


cdef Request new_request(Framework target, object dtype, object device, object copy, object stream):
    cdef Request request = Request.__new__(Request)
    request.target = target
    request.copy = as_copy_mode(copy)
    if stream is not None:
        check_stream(stream)
    request.stream = stream
    request.label = "asarray" if target is tensors else "convert"
    if dtype is not None:
        if type(dtype) is not str and isinstance(dtype, Mapping):
            request.dtype_map = {as_dtype(old): as_dtype(to) for old, to in dtype.items()}
        else:
            request.dtype = as_dtype(dtype)
    if device is not None:
        set_device(request, device)
    return request


def request_ahead(to, dtype, device, allocator, bint saturate):
    """A request whose results share no memory with their sources, and wait to be delivered."""
    cdef Request request = new_request(target_named(to), dtype, device, True, None)
    request.saturate = saturate
    request.runs_ahead = True
    request.label = "prefetch"
    if allocator is not None:
        request.allocator = as_allocator(allocator)
    return request


def request_for_new(Framework target not None, dtype, device, allocator, *, str label):
    """A request whose results are always new tensors."""
    cdef Request request = new_request(target, dtype, device, True, None)
    request.label = label
    if allocator is not None:
        request.allocator = as_allocator(allocator)
    return request


def cast_for(Request request not None, DType source not None):
    """The type of the result for a tensor of this one."""
    return request.dtype_for(source)
