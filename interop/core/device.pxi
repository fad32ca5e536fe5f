# Where memory lives, and how other libraries name that.

_NAMES = {
    1: "cpu", 2: "cuda", 3: "pinned", 4: "opencl", 7: "vulkan", 8: "metal", 9: "vpi", 10: "rocm",
    11: "rocm_pinned", 12: "extension", 13: "managed", 14: "oneapi", 15: "webgpu", 16: "hexagon",
    17: "maia", 18: "trainium", 19: "tpu", 20: "tpu_host", 21: "ascend",
}
_CODES = {name: code for code, name in _NAMES.items()}

cdef dict devices_by_dlpack = {}
cdef dict devices_by_name = {}


@cython.final
@cython.no_gc
cdef class Device:
    """Device(spec, /)\n--\n
    A place for memory. It equals its name.

    Parameters
    ----------
    spec : str or device
        "cpu", "cuda" (the current GPU), "cuda:1", "pinned", "managed", or a device of torch, JAX or
        CuPy. Every `device=` takes these too.

    Attributes
    ----------
    type : str
        The name without its number.

    Raises
    ------
    ArgumentError
        If the name is unknown. The device itself need not be present.

    Examples
    --------
    >>> device = interop.Device(torch.device("cuda", 1))
    >>> device.type, device == "cuda:1"
    ('cuda', True)
    """

    def __init__(self, spec, /):
        pass  # `construct_device` has given the one instance for this device.

    @property
    def index(self):
        """The device's number. GPUs count as in the CUDA driver, and a plain "cuda" has -1.

        Examples
        --------
        >>> interop.Device("cuda:1").index
        1
        """
        return self.dl.device_id

    def __str__(self):
        if is_unnumbered(self.dl.device_type) or self.dl.device_id < 0:
            return self.type
        return f"{self.type}:{self.dl.device_id}"

    def __repr__(self):
        return f"Device({str(self)!r})"

    def __hash__(self):
        return hash(str(self))

    def __eq__(self, other):
        return str(self) == other if isinstance(other, str) else self is other

    def __reduce__(self):
        return as_device, (str(self),)


cdef object construct_device(object cls, tuple args, PyObject* keywords):
    if len(args) != 1 or (keywords != NULL and <object>keywords):
        raise ArgumentTypeError("Device takes one name, or any framework's device")
    return as_device(args[0])


construct_with(Device, construct_device)


cdef bint is_unnumbered(int device_type) noexcept:
    return device_type == kDLCPU or device_type == kDLCUDAHost or device_type == kDLCUDAManaged


cdef Device interned(int device_type, int device_id):
    cdef Device device
    if is_unnumbered(device_type):
        device_id = 0
    device = devices_by_dlpack.get((device_type, device_id))
    if device is None:
        device = Device.__new__(Device)
        device.type = _NAMES[device_type]
        device.dl = DLDevice(<DLDeviceType>device_type, device_id)
        device.has_streams = device_type in (kDLCUDA, kDLCUDAManaged)
        device = devices_by_dlpack.setdefault((device_type, device_id), device)
    return device


cpdef Device device_from_dlpack(int device_type, int device_id):
    if device_type == kDLCPU:
        return CPU
    if device_type not in _NAMES or (device_id < 0 and not is_unnumbered(device_type)):
        raise ExchangeError(f"unknown DLPack device ({device_type}, {device_id})")
    return interned(device_type, device_id)


cpdef Device as_device(object spec):
    """The device that a name, or any framework's device, stands for."""
    if type(spec) is Device:
        return <Device>spec
    name = spec if isinstance(spec, str) else foreign_name(spec)
    found = devices_by_name.get(name)
    if found is None:
        found = devices_by_name[name] = parse_name(name)
    return <Device>found


def usage_by_device():
    cdef Device device
    return {str(device): device.usage for device in list(devices_by_dlpack.values())
            if device.usage.total_count or device is CPU}


cdef str foreign_name(object spec):
    package = type(spec).__module__.partition(".")[0]
    if package == "torch" and hasattr(spec, "index"):
        return str(spec)
    if package == "cupy" and hasattr(spec, "id"):
        return f"cuda:{spec.id}"
    if package in ("jax", "jaxlib") and hasattr(spec, "platform"):
        return f"cuda:{spec.local_hardware_id}" if spec.platform == "gpu" else spec.platform
    raise ArgumentTypeError(f"a device is a string or a framework's device, not {spec!r}")


cdef Device parse_name(object name):
    kind, colon, number = name.partition(":")
    if kind not in _CODES or (colon and not (number.isdecimal() and len(number) < 10)):
        raise ArgumentError(f"unknown device {name!r}; use 'cpu', 'cuda', 'cuda:N' or 'pinned'")
    if colon and int(number) and is_unnumbered(_CODES[kind]):
        raise ArgumentError(f"there is no {name}: all {kind} memory is one device, {kind!r}")
    return interned(_CODES[kind], int(number) if colon else -1 if _CODES[kind] == kDLCUDA else 0)


CPU = interned(kDLCPU, 0)
