"""Two simulated CUDA devices, under the real ``cuda.bindings`` and the real CuPy.

``libcuda/`` stands in for the driver and ``device/`` runs kernels on the host. CuPy's memory,
streams, events, graphs and DLPack work; its own kernels do not.
"""

import contextlib
import ctypes
import functools
import os
import traceback
from pathlib import Path

from cuda.pathfinder import find_nvidia_header_directory

from tests.cudasim import device
from tests.cudasim.device import toolchain

_SOURCES = Path(__file__).parent / "libcuda"
_FLAGS = ["-O1", "-Wall", "-Wextra", "-Werror", "-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic"]
_Address = ctypes.POINTER(ctypes.c_size_t)


@ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p, _Address, _Address
)
def _resolve_kernel(image, size, name, run, argument_size):
    try:
        run[0], argument_size[0] = device.host_kernel(ctypes.string_at(image, size), name.decode())
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def _functions(library):
    symbols = map(str.split, toolchain._run("nm", "--defined-only", library).splitlines())
    return {name: int(offset, 16) for offset, kind, name in symbols if kind in "tT"}


def _redirect_cupy(double, path):
    """CuPy links the CUDA runtime statically, so its entry points are replaced in memory."""
    from cupy_backends.cuda.api import runtime

    offsets = _functions(runtime.__file__)
    anchor = ctypes.cast(ctypes.CDLL(runtime.__file__).PyInit_runtime, ctypes.c_void_p)
    base = anchor.value - offsets["PyInit_runtime"]
    for name in _functions(path):
        if name.startswith("cudasim_cuda") and "." not in name:
            original = ctypes.c_void_p(base + offsets[name.removeprefix("cudasim_")])
            if double.cudasim_redirect(original, double[name]):
                raise OSError(f"cannot redirect CuPy's runtime to {name}")


@functools.cache
def _double():
    source = "".join(f'#include "{path.name}"\n' for path in sorted(_SOURCES.glob("*.cpp")))
    headers = find_nvidia_header_directory("cudart")
    path = toolchain._build(source, [*_FLAGS, f"-isystem{headers}"], _SOURCES)
    double = ctypes.CDLL(path)
    if ctypes.CDLL("libcuda.so.1")._handle != double._handle:
        raise RuntimeError("the real driver is already loaded; install the simulator first")
    double.cudasim_count.restype = ctypes.c_long
    double.cudasim_set_resolver(_resolve_kernel)
    _redirect_cupy(double, path)
    device.install()
    if os.environ.get("CUDASIM_SANITIZE") == "1":
        import cupy

        cupy.cuda.set_allocator(None)  # A pool would hide overruns in its own slack.
    return double


def install():
    """Makes this process see the simulated devices. Its subprocesses do not inherit them."""
    _double()


def count(name):
    """How often a driver function was called, by its exported name, such as ``cuMemAlloc_v2``.

    Also counted: "all" calls, "device-wide wait", "pageable copy", "stale handle" and
    "copy of released memory".
    """
    return _double().cudasim_count(name.encode())


@contextlib.contextmanager
def failing(name, error, *, skip=0, times=1):
    """Lets `skip` calls of a driver function through, then fails the next `times` calls."""
    _double().cudasim_inject(name.encode(), int(error), skip, times)
    try:
        yield
    finally:
        _double().cudasim_inject(name.encode(), 0, 0, 0)


@contextlib.contextmanager
def without_concurrent_managed_access():
    """The devices report what those of WSL2 and Jetson do."""
    _double().cudasim_set_concurrent_managed_access(0)
    try:
        yield
    finally:
        _double().cudasim_set_concurrent_managed_access(1)


def clear_faults():
    """Revives the devices after a kernel's fault, which on hardware takes a new process."""
    _double().cudasim_clear_faults()
