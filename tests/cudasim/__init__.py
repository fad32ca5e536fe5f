"""Two simulated CUDA devices, under the real ``cuda.bindings``, CuPy, torch and JAX.

``libcuda/`` stands in for the driver, ``libcudart/`` for the runtime, and ``device/`` runs our
kernels on the host. The frameworks' allocators, copies, streams, events, graphs and DLPack work.
Their own kernels do not: see ``libcudart/torch_kernels.cpp`` and ``xla/``.
"""

import contextlib
import ctypes
import functools
import os
import sys
import traceback

from tests.cudasim import device, libraries, xla
from tests.cudasim.libraries import driver as _double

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


@functools.cache
def install():
    """Makes this process see the simulated devices. Its subprocesses do not inherit them.

    Call it before a CUDA build of torch is imported, and before JAX looks for its devices.
    """
    if "torch" in sys.modules and sys.modules["torch"].version.cuda:
        raise RuntimeError("torch has loaded the real runtime; install the simulator first")
    _double().cudasim_set_resolver(_resolve_kernel)
    doubled_runtime = libraries.runtime()
    from cupy_backends.cuda.api import runtime

    # CuPy links the runtime statically.
    libraries.redirect(runtime.__file__, "PyInit_runtime", doubled_runtime, "cuda")
    # torch would ask NVML whether its expandable segments can go to other processes.
    os.environ["TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC"] = "0"
    xla.install()
    device.install()
    if os.environ.get("CUDASIM_SANITIZE") == "1":
        import cupy

        cupy.cuda.set_allocator(None)  # A pool would hide overruns in its own slack.


def count(name):
    """How often a driver function was called, by its exported name, such as ``cuMemAlloc_v2``.

    Also counted: "all" calls, "device-wide wait", "pageable copy", "stale handle",
    "copy of released memory", and "launch of N" for the kernel whose handle is N.
    """
    return _double().cudasim_count(name.encode())


@contextlib.contextmanager
def failing(name, error, *, skip=0, times=1):
    """Lets `skip` calls of a driver function through, then fails the next `times` calls.

    XLA's own waits and queries are never among them.
    """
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


@contextlib.contextmanager
def splitting(address):
    """A block counts as two allocations that meet at this address, as real neighbours can."""
    _double().cudasim_split_at(ctypes.c_void_p(address))
    try:
        yield
    finally:
        _double().cudasim_split_at(None)


def clear_faults():
    """Revives the devices after a kernel's fault, which on hardware takes a new process."""
    _double().cudasim_clear_faults()
