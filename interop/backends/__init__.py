"""The backends. Each is imported when its device is first used."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from interop.core.native import declare_allocator, register_backend


def _lazily(module: str, name: str) -> Callable[..., Any]:
    return lambda **options: getattr(import_module(f"{__name__}.{module}"), name)(**options)


register_backend(["cpu"], _lazily("cpu.native", "load"))
register_backend(["cuda", "pinned", "managed"], _lazily("cuda.backend", "load"))

declare_allocator("pool", _lazily("cpu.native", "pool"))
declare_allocator("aligned", _lazily("cpu.native", "Aligned"))
declare_allocator("pinned", _lazily("cuda.allocators", "pinned"))
declare_allocator("cupy", _lazily("cuda.allocators", "cupy"))
declare_allocator("stream-ordered", _lazily("cuda.allocators", "StreamOrdered"))
declare_allocator("torch", _lazily("cuda.allocators", "Torch"))
