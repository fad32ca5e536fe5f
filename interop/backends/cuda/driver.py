"""Starts the driver, makes the calls that are rare, and turns results into exceptions."""

from functools import cache
from importlib import import_module
from typing import Any

from interop.errors import DeviceError, OutOfMemoryError

INSTALL = (
    "run pip install 'tensor-interop[cuda12]' or 'tensor-interop[cuda13]', to match your driver"
)
FORKED = (
    "CUDA cannot be used in a process that was forked after its parent had used it; "
    "start the process with multiprocessing's 'spawn' or 'forkserver' method"
)

_CUDA_12 = 12000


@cache
def bindings() -> Any:
    """The module ``cuda.bindings.driver``."""
    try:
        return import_module("cuda.bindings.driver")
    except ImportError as error:
        raise DeviceError(f"CUDA needs cuda-bindings ({error}); {INSTALL}") from None


def check(result: Any, what: str) -> Any:
    """Raises unless a driver call succeeded; `what` completes "CUDA could not ...".

    `result` is a ``CUresult``, or the tuple that ``cuda.bindings`` returns, whose one value (or
    tuple of several) is handed back.
    """
    code, *values = result if isinstance(result, tuple) else (result,)
    if code:
        names = {int(known): known.name for known in bindings().CUresult}
        name = names.get(int(code), f"error {code}")
        kind = OutOfMemoryError if name == "CUDA_ERROR_OUT_OF_MEMORY" else DeviceError
        raise kind(f"CUDA could not {what}: {name}")
    return values[0] if len(values) == 1 else tuple(values)


def start() -> None:
    """Initialises the driver and imports CuPy, or says which part is missing."""
    driver = bindings()
    try:
        (code,) = driver.cuInit(0)
    except (OSError, RuntimeError) as error:
        raise DeviceError(
            "no NVIDIA driver was found: libcuda.so.1 did not load. CUDA needs a GPU and its driver"
        ) from error
    if code == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        raise DeviceError("the NVIDIA driver sees no GPU; check CUDA_VISIBLE_DEVICES")
    if code == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED:
        raise DeviceError(f"the NVIDIA driver did not start. {FORKED}")
    check(code, "start")
    if (version := check(driver.cuDriverGetVersion(), "read its version")) < _CUDA_12:
        raise DeviceError(
            f"the NVIDIA driver runs CUDA {version // 1000}; 12 or later is needed, so update the "
            "driver"
        )
    _check_build("cuda-bindings", driver.CUDA_VERSION, version)
    try:
        cupy = import_module("cupy")
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceError(f"CUDA needs CuPy ({error}); {INSTALL}") from None
    _check_build("CuPy", cupy.cuda.driver.get_build_version(), version)


def _check_build(package: str, built_for: int, driver_version: int) -> None:
    """A driver runs what was built for its own major version of CUDA, or for an earlier one."""
    needed, found = built_for // 1000, driver_version // 1000
    if needed > found:
        raise DeviceError(
            f"{package} is built for CUDA {needed}, but the NVIDIA driver runs CUDA {found}; "
            f"uninstall cupy-cuda{needed}x and install tensor-interop[cuda{found}], "
            "or update the driver"
        )


def is_at_least(version: int) -> bool:
    """Whether the driver runs a version of CUDA, given as 12050 for 12.5."""
    return bool(check(bindings().cuDriverGetVersion(), "read its version") >= version)


def address_of(name: str, version: int = _CUDA_12) -> int:
    """A driver function as `version` declares it, for which stream 0 is the legacy stream."""
    flags = bindings().CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM
    found = bindings().cuGetProcAddress(name.encode(), version, flags)
    if not (address := int(check(found, f"find {name}")[0])):
        raise DeviceError(f"the NVIDIA driver lacks {name}")
    return address


def device_count() -> int:
    return int(check(bindings().cuDeviceGetCount(), "count the devices"))


def _device(ordinal: int) -> Any:
    return check(bindings().cuDeviceGet(ordinal), f"find cuda:{ordinal}")


def compute_capability(ordinal: int) -> tuple[int, int]:
    driver, device = bindings(), _device(ordinal)
    major, minor = (
        check(driver.cuDeviceGetAttribute(attribute, device), "read the compute capability")
        for attribute in (
            driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    return major, minor


@cache
def shares_managed_memory() -> bool:
    """Whether the host may touch managed memory while a GPU is busy: not on WSL2 or Jetson."""
    driver = bindings()
    attribute = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS
    return all(
        check(driver.cuDeviceGetAttribute(attribute, _device(ordinal)), "ask about managed memory")
        for ordinal in range(device_count())
    )


@cache
def primary_context(ordinal: int) -> int:
    """The context that every framework shares. It is kept until the process ends."""
    retained = bindings().cuDevicePrimaryCtxRetain(_device(ordinal))
    return int(check(retained, f"open cuda:{ordinal}"))


def active_ordinals() -> list[int]:
    """The devices that any library in this process has opened."""
    get_state = bindings().cuDevicePrimaryCtxGetState
    return [
        ordinal
        for ordinal in range(device_count())
        if check(get_state(_device(ordinal)), "ask about a device")[1]
    ]


@cache
def enable_peer_access(ordinal: int, peer: int) -> None:
    """Lets copies from the current device, `ordinal`, bypass the host where the hardware can."""
    driver = bindings()
    if check(driver.cuDeviceCanAccessPeer(_device(ordinal), _device(peer)), "ask about a peer"):
        (code,) = driver.cuCtxEnablePeerAccess(primary_context(peer), 0)
        harmless = (
            driver.CUresult.CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED,
            driver.CUresult.CUDA_ERROR_TOO_MANY_PEERS,
        )
        if code not in harmless:
            check(code, f"give cuda:{ordinal} access to cuda:{peer}")


def call_when_graph_ends(stream: int, function: int, argument: int) -> None:
    """Has a C function called once the graph that `stream` captures, and its launches, are gone."""
    driver = bindings()
    graph = check(driver.cuStreamGetCaptureInfo(stream), "find the graph being captured")[2]
    no_sync = int(driver.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
    move = int(driver.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE)
    what = "tie memory to a graph"
    token = check(driver.cuUserObjectCreate(argument, function, 1, no_sync), what)
    check(driver.cuGraphRetainUserObject(graph, token, 1, move), what)


def describe_devices() -> list[str]:
    """One line for each device. It opens none of them."""
    start()
    return [_describe(ordinal) for ordinal in range(device_count())]


def _describe(ordinal: int) -> str:
    driver, device, what = bindings(), _device(ordinal), "describe a device"
    name = check(driver.cuDeviceGetName(256, device), what).partition(b"\0")[0].decode()
    major, minor = compute_capability(ordinal)
    memory = check(driver.cuDeviceTotalMem(device), what)
    return f"{name}, compute capability {major}.{minor}, {memory / 2**30:.1f} GiB"
