"""Public ways to ask torch what `autograd.pxi` asks its private names, for when a probe fails."""

import contextlib
import sys

import torch


def is_traced() -> bool:
    """`make_fx` and `torch.export` both record through a proxy mode."""
    module = sys.modules.get("torch.fx.experimental.proxy_tensor")
    get_proxy_mode = getattr(module, "get_proxy_mode", lambda: None)
    return torch.jit.is_tracing() or get_proxy_mode() is not None  # type: ignore[attr-defined, no-untyped-call]


def detached(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor with the same version counter and, unless a transform is on, no graph."""
    with torch.DisableTorchFunctionSubclass(), contextlib.suppress(RuntimeError):
        alias = tensor.detach()
        if alias.data_ptr() == tensor.data_ptr():  # A transform's wrapper has no memory.
            return alias
    return tensor
