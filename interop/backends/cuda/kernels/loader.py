"""Loads kernels into the current context, where they stay until the process ends."""

import threading

from cuda.bindings import driver

from interop.backends.cuda.driver import check, compute_capability
from interop.backends.cuda.kernels import compiler
from interop.core.locking import holding

_lock = threading.Lock()
_functions: dict[tuple[str, int], int] = {}


def load_function(expression: str, ordinal: int, cubin: compiler.Cubin | None = None) -> int:
    """The ``CUfunction`` of a kernel, on the device whose primary context is current."""
    with holding(_lock):
        if (expression, ordinal) not in _functions:
            if cubin is None:
                architecture = compiler.architecture_for(*compute_capability(ordinal))
                cubin = compiler.cubin_for(expression, architecture)
            _functions[expression, ordinal] = _load(cubin)
        return _functions[expression, ordinal]


def _exchange_capture_mode(mode: object) -> object:
    return check(driver.cuThreadExchangeStreamCaptureMode(mode), "set the capture mode")


def _load(cubin: compiler.Cubin) -> int:
    # Loading allocates, which a capture in progress would otherwise forbid.
    mode = _exchange_capture_mode(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        module = check(driver.cuModuleLoadData(cubin.image), "load a kernel")
        found = driver.cuModuleGetFunction(module, cubin.name)
        if found[0]:
            check(driver.cuModuleUnload(module), "unload a kernel")
        return int(check(found, "find a kernel"))
    finally:
        _exchange_capture_mode(mode)
