"""Tensors whose memory another runtime holds behind an opaque handle."""

from interop.delegates.cuda import CudaDelegate
from interop.delegates.delegate import Delegate, Flags
from interop.delegates.opencl import OpenClDelegate
from interop.delegates.plugin import include_dir, load_plugin
from interop.delegates.tensor import DelegatedTensor
from interop.errors import DelegateError

__all__ = [
    "CudaDelegate",
    "Delegate",
    "DelegateError",
    "DelegatedTensor",
    "Flags",
    "OpenClDelegate",
    "include_dir",
    "load_plugin",
]
