"""The settings that a source shares with its loop, and would lose on another thread."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

from interop.frameworks.versions import check_version

Mode = Callable[[], AbstractContextManager[object]]

_AUTOCAST_DEVICES = ("cpu", "cuda", "mps", "xpu")
_JAX_OPTIONS = (
    "default_device",
    "default_matmul_precision",
    "default_prng_impl",
    "enable_x64",
    "numpy_dtype_promotion",
    "numpy_rank_promotion",
    "threefry_partitionable",
)


def current_modes() -> list[Mode]:
    """Contexts that give another thread this one's framework settings. It imports no framework."""
    modes: list[Mode] = []
    if torch := sys.modules.get("torch"):
        check_version("torch")
        modes += _torch_modes(torch)
    if jax := sys.modules.get("jax"):
        check_version("jax")
        modes += [
            functools.partial(_jax_option, jax, name, getattr(jax.config, f"jax_{name}"))
            for name in _JAX_OPTIONS
            if hasattr(jax.config, f"jax_{name}")
        ]
        if hasattr(jax.sharding, "get_mesh") and not jax.sharding.get_abstract_mesh().empty:
            modes.append(functools.partial(jax.set_mesh, jax.sharding.get_mesh()))
    return modes


def _torch_modes(torch: Any) -> Iterator[Mode]:
    if torch.is_inference_mode_enabled():
        yield torch.inference_mode
    yield torch.enable_grad if torch.is_grad_enabled() else torch.no_grad
    devices = filter(torch.amp.is_autocast_available, _AUTOCAST_DEVICES)
    for device in filter(torch.is_autocast_enabled, devices):
        dtype, cached = torch.get_autocast_dtype(device), torch.is_autocast_cache_enabled()
        yield functools.partial(torch.autocast, device, dtype, cache_enabled=cached)
    if (default := torch.get_default_device()).type != "cpu":
        yield lambda: default
    if torch.cuda.is_initialized():
        yield functools.partial(torch.cuda.device, torch.cuda.current_device())


def _jax_option(jax: Any, name: str, value: object) -> AbstractContextManager[object]:
    # A setting that is global must stay so, since the source may change it.
    if getattr(jax.config, f"jax_{name}") == value:
        return contextlib.nullcontext()
    # Before JAX 0.8, `enable_x64` is in `jax.experimental`.
    module = jax if hasattr(jax, name) else import_module("jax.experimental")
    context: AbstractContextManager[object] = getattr(module, name)(value)
    return context
