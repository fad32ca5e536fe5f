"""Builds kernels for the host with g++, and keeps the results under ``build/``."""

import ctypes
import fcntl
import functools
import hashlib
import os
import re
import subprocess
from pathlib import Path

from cuda.pathfinder import load_nvidia_dynamic_lib

HERE = Path(__file__).parent
CACHE = HERE.parents[2] / "build" / "cudasim"

_LIBRARY = ["-std=c++17", "-shared", "-fPIC", "-pipe", "-fcf-protection=none", f"-I{HERE}"]
# With no start files, all zero-initialised data in a kernel's library is its shared memory.
_KERNEL = ["-O1", "-fwhole-program", "-nostartfiles", "-fno-strict-aliasing", "-ffp-contract=off"]
_CHECKED = ["-fsanitize=alignment,bounds-strict"]
_SANITIZED = [
    "-g1",
    "-fsanitize=address,undefined,bounds-strict,float-cast-overflow",
    "-fno-sanitize-recover=all",
    "--param=asan-stack=0",  # It cannot follow fibers, and the bounds checks cover local arrays.
]
# Only ThreadSanitizer's instrumentation is wanted, with accesses kept as wide as they were written.
_TRACED = ["-fsanitize=thread", "-nodefaultlibs", "-fno-tree-sra", "-fno-ipa-sra"]


def _run(*command, stdin=None):
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout.strip()


def sanitizer_environment():
    """The variables that start a Python process whose kernels run under the sanitizers."""
    # AddressSanitizer must find the C++ runtime at start-up to intercept exceptions.
    libraries = [_run("g++", f"-print-file-name={name}.so") for name in ("libasan", "libstdc++")]
    # Its dlopen also forgets the caller's run path, by which NVRTC finds its built-ins.
    search = [
        os.environ.get("LD_LIBRARY_PATH"),
        Path(load_nvidia_dynamic_lib("nvrtc").abs_path).parent,
    ]
    return {
        "LD_LIBRARY_PATH": ":".join(map(str, filter(None, search))),
        "CUDASIM_SANITIZE": "1",
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
    }


@functools.cache
def _fingerprint(directory):
    files = sorted(path for path in directory.rglob("*") if path.suffix in (".h", ".cu", ".cpp"))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()


def _build(source, flags, includes=HERE):
    key = repr((source, flags, _fingerprint(HERE), _fingerprint(includes)))
    library = CACHE / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
    CACHE.mkdir(parents=True, exist_ok=True)
    # Test workers often want the same library at once, and only one should build it.
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            partial = library.with_suffix(".partial")
            inputs = [f"-I{includes}", "-xc++", "-", "-xnone"]
            _run("g++", *_LIBRARY, *inputs, *flags, "-o", partial, stdin=source)
            partial.replace(library)
        fcntl.flock(lock, fcntl.LOCK_UN)  # Closing is not enough if the process has forked.
    return library


def _runtime():
    return str(_build('#include "blocks.cpp"\n#include "ptx.cpp"', ["-O2", "-DCUDASIM_RUNTIME"]))


def _model_ptx(source):
    """Turns each ``asm`` statement into a call of ptx.cpp, with its operands in PTX's order."""

    def call(statement):
        instruction, numbers, bindings = statement.groups()
        values = re.findall(r'"=?\w"\(([^()]+)\)', bindings)
        result, *inputs = (values[int(number)] for number in re.findall(r"\d+", numbers))
        return f"{result} = cudasim::{instruction.replace('.', '_')}({', '.join(inputs)});"

    return re.sub(r'\basm\("([\w.]+) ([%\d, ]+);"([^;]+)\);', call, source)


@functools.cache
def _modelled_headers(includes):
    """A folder that hides the headers that hold inline PTX behind copies that call the model."""
    folder = CACHE / f"include-{_fingerprint(includes)[:32]}"
    for header in includes.rglob("*.h"):
        source = header.read_text()
        if (modelled := _model_ptx(source)) != source:
            path = folder / header.relative_to(includes)
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_text(modelled)
            partial.replace(path)
    return folder


def tracer():
    """The library that counts the memory traffic of kernels built with ``CUDASIM_TRACE=1``."""
    return str(_build('#include "traffic.cpp"', ["-O1", _runtime()]))


@functools.cache
def load_kernel(source, expression, includes=HERE):
    """The host build of the kernel that a C++ expression names."""
    checks = _SANITIZED if os.environ.get("CUDASIM_SANITIZE") == "1" else _CHECKED
    if os.environ.get("CUDASIM_TRACE") == "1":
        checks = [*_TRACED, tracer()]
    program = f'#include "shim.h"\n{_model_ptx(source)}\nCUDASIM_EXPORT({expression})\n'
    flags = [*_KERNEL, *checks, f"-iquote{_modelled_headers(includes)}", _runtime()]
    return ctypes.CDLL(_build(program, flags, includes))


@functools.cache
def load_shipped_kernel(name):
    """A shipped kernel is a template, so its mangled name says all that NVRTC was asked for."""
    from interop.backends.cuda.kernels.compiler import SOURCE_DIRECTORY

    expression = _run("c++filt", "--no-params", name)
    family = re.match(r"interop::cuda::(\w+)", expression)[1]
    return load_kernel(f'#include "cuda/{family}.cu"', expression, SOURCE_DIRECTORY)
