"""Compiles one kernel for one architecture with NVRTC, or finds it in the disk cache."""

import functools
import hashlib
import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cuda.bindings import nvrtc

from interop.backends.cuda.driver import INSTALL
from interop.backends.cuda.kernels import cache
from interop.errors import DeviceError

# Casts must keep subnormals and round as the CPU does.
OPTIONS = ("--std=c++17", "--ftz=false", "--fmad=false")

# Code for these integrated GPUs runs on no other, though their numbers lie among the others'.
_TEGRA = {53, 62, 72, 87, 101}


def _source_directory() -> Path:
    # An editable install keeps what the build made apart from the Python files.
    launcher = importlib.util.find_spec(f"{__package__}.launch")
    return Path((launcher and launcher.origin) or __file__).with_name("source")


SOURCE_DIRECTORY = _source_directory()


class Cubin(NamedTuple):
    """Machine code, and the mangled name of the kernel in it."""

    name: bytes
    image: bytes

    def __bytes__(self) -> bytes:
        return self.name + b"\0" + self.image


def _check(result: tuple[Any, ...]) -> Any:
    code, *values = result
    if code:
        raise DeviceError(f"NVRTC failed: {code.name}")
    return values[0] if len(values) == 1 else tuple(values)


@functools.cache
def _sources() -> dict[str, bytes]:
    files = sorted(SOURCE_DIRECTORY.glob("*/*"))
    return {f"{file.parent.name}/{file.name}": file.read_bytes() for file in files}


def _version() -> tuple[int, int]:
    try:
        major, minor = _check(nvrtc.nvrtcVersion())
    except (OSError, RuntimeError) as error:
        raise DeviceError(f"CUDA kernels need NVRTC, which did not load; {INSTALL}") from error
    if major < 12:
        raise DeviceError(f"CUDA kernels need NVRTC 12 or later, not {major}.{minor}; {INSTALL}")
    return major, minor


def architecture_for(major: int, minor: int) -> int:
    """The best target, such as 90, whose code runs on a card of this compute capability."""
    version = "{}.{}".format(*_version())
    known: Sequence[int] = _check(nvrtc.nvrtcGetSupportedArchs())
    card = 10 * major + minor
    if card in known:
        return card
    if compatible := {target for target in known if 10 * major <= target < card} - _TEGRA:
        return max(compatible)
    age, remedy = ("new", "a CUDA 12") if card < min(known) else ("old", "a newer")
    raise DeviceError(
        f"NVRTC {version} is too {age} for this GPU (compute capability {major}.{minor}); "
        f"install {remedy} NVRTC"
    )


def run_nvrtc(expression: str, architecture: int, *extra_options: str) -> tuple[Cubin, str]:
    """Compiles the kernel that a C++ expression names, and also returns the compiler's log."""
    options = [*OPTIONS, f"--gpu-architecture=sm_{architecture}", *extra_options]
    if _version() >= (12, 9):
        options.append("--no-cache")  # Its own cache would repeat ours, and initialise the driver.
    family = re.split(r"\W+", expression)[2]
    sources = _sources()
    program = _check(
        nvrtc.nvrtcCreateProgram(
            f'#include "cuda/{family}.cu"'.encode(),
            b"interop.cu",
            len(sources),
            list(sources.values()),
            [name.encode() for name in sources],
        )
    )
    try:
        _check(nvrtc.nvrtcAddNameExpression(program, expression.encode()))
        (code,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        log = bytearray(_check(nvrtc.nvrtcGetProgramLogSize(program)))
        _check(nvrtc.nvrtcGetProgramLog(program, log))
        text = log.rstrip(b"\0").decode(errors="replace")
        if code:
            raise DeviceError(f"NVRTC could not compile {expression}: {code.name}\n{text}")
        image = bytearray(_check(nvrtc.nvrtcGetCUBINSize(program)))
        _check(nvrtc.nvrtcGetCUBIN(program, image))
        name = _check(nvrtc.nvrtcGetLoweredName(program, expression.encode()))
        return Cubin(name, bytes(image)), text
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def key_of(expression: str, architecture: int) -> str:
    """The cache's name for a kernel, made of all that decides its code."""
    inputs = (expression, architecture, OPTIONS, _version(), _sources())
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


def find_cubin(expression: str, architecture: int) -> Cubin | None:
    entry = cache.read(key_of(expression, architecture))
    return Cubin(*entry.split(b"\0", 1)) if entry else None


def cubin_for(expression: str, architecture: int) -> Cubin:
    """The kernel's code, compiled only if the disk cache lacks it."""
    if (cubin := find_cubin(expression, architecture)) is None:
        cubin, _ = run_nvrtc(expression, architecture)
        cache.write(key_of(expression, architecture), bytes(cubin))
    return cubin
