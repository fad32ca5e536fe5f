"""Runs CUDA kernels on the host, from their own source. Inline PTX is modelled by ``ptx.cpp``.

Every kernel takes one struct by value. Misaligned accesses and indices past an array (shared memory
included) always fault. With ``CUDASIM_SANITIZE=1``, in a process started with
``sanitizer_environment()``, kernels run under AddressSanitizer and UBSan, which end the process.
With ``CUDASIM_TRACE=1`` their memory traffic is counted instead.
"""

import contextlib
import ctypes
import functools
import os
import re
from typing import NamedTuple

from tests.cudasim.device import toolchain
from tests.cudasim.device.toolchain import sanitizer_environment

__all__ = [
    "compile_kernel",
    "host_kernel",
    "install",
    "sanitizer_environment",
    "take_traffic",
    "without_barrier",
]

_EMBEDDED_SOURCE = re.compile(rb"cudasim source ([0-9a-f]+)")


def install():
    """Keeps the cubins of this process and its children out of the user's own cache."""
    os.environ.setdefault("INTEROP_CACHE_DIR", str(toolchain.CACHE / "cubins"))


@functools.cache
def compile_kernel(source, architecture="sm_90"):
    """A cubin of a test's own ``extern "C"`` kernels, for a real device or the simulated one."""
    from cuda.bindings import nvrtc

    def checked(result, *values):
        if result != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(f"{result!r}: {log.decode()}")
        return values

    embedded = f'__device__ char cudasim_source[] = "cudasim source {source.encode().hex()}";'
    _, program = nvrtc.nvrtcCreateProgram(f"{source}\n{embedded}".encode(), b"test.cu", 0, [], [])
    try:
        options = [b"--std=c++17", f"--gpu-architecture={architecture}".encode()]
        checked(*nvrtc.nvrtcCompileProgram(program, len(options), options))
        image = bytes(*checked(*nvrtc.nvrtcGetCUBINSize(program)))
        checked(*nvrtc.nvrtcGetCUBIN(program, image))
        return image
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def host_kernel(image, name):
    """The address of a kernel's host build, and the size of the kernel's argument.

    The function is ``int run(const unsigned grid[3], const unsigned block[3], unsigned
    dynamic_shared_bytes, const void* argument)`` and returns a CUresult. Raises ``LookupError`` if
    the cubin has no such kernel.
    """
    if b".text." + name.encode() + b"\0" not in image:
        raise LookupError(f"the cubin has no kernel named {name}")
    if embedded := _EMBEDDED_SOURCE.search(image):
        library = toolchain.load_kernel(bytes.fromhex(embedded[1].decode()).decode(), name)
    else:
        library = toolchain.load_shipped_kernel(name)
    return ctypes.cast(library.cudasim_run, ctypes.c_void_p).value, library.cudasim_argument_size()


@contextlib.contextmanager
def without_barrier(path, line):
    """Kernels that run inside the block pass straight through the barrier on that line."""
    remove = ctypes.CDLL(toolchain._runtime()).cudasim_remove_barrier
    remove(os.fsencode(path.name), line)
    try:
        yield
    finally:
        remove(b"", 0)


class Traffic(NamedTuple):
    """What ``traffic.cpp`` counts."""

    sectors_read: int
    sectors_written: int
    global_requests: int
    shared_requests: int
    bank_conflicts: int


def take_traffic():
    """The traffic of the kernels that have run since the last call."""
    counts = (ctypes.c_long * len(Traffic._fields))()
    ctypes.CDLL(toolchain.tracer()).cudasim_take_traffic(counts)
    return Traffic(*counts)
