"""Compiles kernels before their first use, side by side, and loads them."""

import warnings
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from interop.backends.cpu.native import num_threads
from interop.backends.cuda import driver
from interop.backends.cuda.kernels import cache, compiler, launch, loader
from interop.core.native import DType
from interop.errors import DeviceError


def expressions_for(casts: Iterable[tuple[DType, DType]], saturate: bool) -> list[str]:
    lists = [launch.kernels_of_cast(*cast, saturate) for cast in casts]
    return list(
        dict.fromkeys(kernel for some in [*lists, launch.common_kernels()] for kernel in some)
    )


def _compile(expressions: list[str], architecture: int) -> list[compiler.Cubin]:
    def find_or_compile(expression: str) -> compiler.Cubin:
        found = compiler.find_cubin(expression, architecture)
        return found or compiler.run_nvrtc(expression, architecture)[0]

    with ThreadPoolExecutor(num_threads()) as threads:
        return list(threads.map(find_or_compile, expressions))


def _publish(expressions: list[str], architecture: int, cubins: list[compiler.Cubin]) -> Path:
    keys = (compiler.key_of(expression, architecture) for expression in expressions)
    return cache.publish(dict(zip(keys, map(bytes, cubins), strict=True)))


def fill_cache(expressions: list[str], capability: tuple[int, int]) -> Path:
    """Needs NVRTC, but no driver."""
    architecture = compiler.architecture_for(*capability)
    return _publish(expressions, architecture, _compile(expressions, architecture))


def load(expressions: list[str], ordinal: int) -> Path | None:
    """Also fills the cache. If that fails, this process is warm all the same."""
    architecture = compiler.architecture_for(*driver.compute_capability(ordinal))
    cubins = _compile(expressions, architecture)
    calls = driver.bindings()
    driver.check(calls.cuCtxPushCurrent(driver.primary_context(ordinal)), f"use cuda:{ordinal}")
    try:
        for expression, cubin in zip(expressions, cubins, strict=True):
            loader.load_function(expression, ordinal, cubin)
    finally:
        driver.check(calls.cuCtxPopCurrent(), "restore the current device")
    try:
        return _publish(expressions, architecture, cubins)
    except DeviceError as error:
        warnings.warn(str(error), RuntimeWarning, stacklevel=3)
        return None
