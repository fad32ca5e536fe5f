"""Hand any tensor to any framework on any device: shared when safe, copied fast when not.

The names in this package's `__all__`, and in those of the packages that it lists, are public. Other
modules may change. Wherever a tensor is read or written, any framework's will do.

Only NumPy and ml_dtypes are required, and frameworks are never dependencies. A feature whose extra
is missing names it.

======================  ============================================
extra                   for
======================  ============================================
`cuda12` or `cuda13`    GPUs, by the driver's version
`protobuf`              TensorProto
`litert`                running TFLite models
`dask`                  Dask clusters
`opencl`                `delegates.OpenClDelegate`
`plot`                  `python -m interop bench --plot`
======================  ============================================

Each command of `python -m interop` has a `--help`.

======================  ======================================================================
command                 does
======================  ======================================================================
`info`                  lists devices, threads and frameworks, and why CUDA is unavailable
`bench`                 measures this machine's copies and loads, and compares two saved runs
`warm-up`               compiles the CUDA kernels ahead, as `warm_up` does
`inspect`, `convert`    list and rewrite a checkpoint
======================  ======================================================================
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from interop import backends, errors, frameworks, memory, transfer  # noqa: F401 (two register)
from interop.api import (
    asarray,
    borrow,
    concat,
    convert,
    copy,
    copy_many,
    empty,
    explain,
    framework_of,
    from_dlpack,
    register_container,
    register_framework,
    scaled,
    stack,
    take,
    warm_up,
    zeros,
)
from interop.backends.cpu.native import set_num_threads
from interop.core.native import Buffer, Device, DType, Tensor
from interop.core.route import Route
from interop.errors import CopyRequiredError, InteropError
from interop.ops import Spec, bridge, custom_op

if TYPE_CHECKING:
    from interop import checkpoint as checkpoint
    from interop import delegates as delegates
    from interop import formats as formats

# A free-threaded Python has turned the GIL back on by now, unless it was told not to.
if not getattr(sys, "_is_gil_enabled", lambda: True)():
    raise ImportError(
        "interop relies on the GIL, which PYTHON_GIL=0 or -X gil=0 has forced off; "
        "start Python without that setting"
    )

__version__ = "0.3.0"

__all__ = [
    "Buffer",
    "CopyRequiredError",
    "DType",
    "Device",
    "InteropError",
    "Route",
    "Spec",
    "Tensor",
    "asarray",
    "borrow",
    "bridge",
    "checkpoint",
    "concat",
    "convert",
    "copy",
    "copy_many",
    "custom_op",
    "delegates",
    "empty",
    "errors",
    "explain",
    "formats",
    "framework_of",
    "from_dlpack",
    "memory",
    "register_container",
    "register_framework",
    "scaled",
    "set_num_threads",
    "stack",
    "take",
    "transfer",
    "warm_up",
    "zeros",
]

# Imported at first use, so that `import interop` stays quick.
_LAZY_PACKAGES = ("checkpoint", "delegates", "formats")

if not TYPE_CHECKING:

    def __getattr__(name):
        if name in _LAZY_PACKAGES:
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
