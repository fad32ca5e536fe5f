"""Builds the doubles of CUDA's libraries, and points other libraries' calls at them."""

import ctypes
import functools
import hashlib
import json
import os
from pathlib import Path

from cuda.pathfinder import find_nvidia_header_directory

from tests.cudasim.device import toolchain

_HERE = Path(__file__).parent
_FLAGS = ["-O1", "-Wall", "-Wextra", "-Werror", "-Wl,-Bsymbolic"]


def load(folder, *flags, mode=ctypes.RTLD_LOCAL):
    """The library that a folder's C++ files make."""
    source = "".join(f'#include "{path.name}"\n' for path in sorted(folder.glob("*.cpp")))
    headers = f"-isystem{find_nvidia_header_directory('cudart')}"
    return ctypes.CDLL(str(toolchain._build(source, [*_FLAGS, headers, *flags], folder)), mode)


@functools.cache
def driver():
    double = load(_HERE / "libcuda", "-Wl,-soname,libcuda.so.1")
    if ctypes.CDLL("libcuda.so.1")._handle != double._handle:
        raise RuntimeError("the real driver is already loaded; install the simulator first")
    double.cudasim_count.restype = ctypes.c_long
    return double


@functools.cache
def runtime():
    """Its symbols are global, so a library that is loaded later takes them for libcudart's."""
    return load(_HERE / "libcudart", driver()._name, mode=ctypes.RTLD_GLOBAL)


def _functions(library):
    """The offset of each C function, local ones too. Listing a large library takes seconds."""
    status = Path(library).stat()
    key = hashlib.sha256(repr((str(library), status.st_size, status.st_mtime_ns)).encode())
    listing = toolchain.CACHE / f"functions-{key.hexdigest()[:32]}.json"
    if not listing.exists():
        lines = toolchain._run("nm", "--defined-only", "--no-sort", library).splitlines()
        offsets = {
            name: int(offset, 16)
            for offset, kind, name in (line.split(maxsplit=2) for line in lines)
            if kind in "tT" and name.isidentifier() and not name.startswith("_Z")
        }
        partial = listing.with_suffix(f".{os.getpid()}")
        partial.write_text(json.dumps(offsets))
        partial.replace(listing)
    return json.loads(listing.read_text())


def redirect(library, exported, double, prefix, *, remove_prefix=False):
    """Overwrites a library's own functions with jumps to those of `double` that have a prefix.

    `exported` names any function that the library exports, which shows where it was loaded.
    """
    offsets = _functions(library)
    anchor = ctypes.cast(ctypes.CDLL(str(library))[exported], ctypes.c_void_p)
    base = anchor.value - offsets[exported]
    for name in _functions(double._name):
        original = name.removeprefix(prefix) if remove_prefix else name
        if name.startswith(prefix) and original in offsets:
            address = ctypes.c_void_p(base + offsets[original])
            if driver().cudasim_redirect(address, double[name]):
                raise OSError(f"cannot redirect {original} in {library}")
