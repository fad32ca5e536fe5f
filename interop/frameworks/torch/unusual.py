"""The torch tensors that are not plain memory, and what to tell a caller who passes one."""

from collections.abc import Collection
from typing import Any

import torch

from interop.errors import UnsupportedSourceError
from interop.probes import torch_zero_tensors


def is_dtensor(obj: object) -> bool:
    """It does not import the class, which takes a second."""
    return hasattr(type(obj), "placements") and hasattr(type(obj), "to_local")


def is_zero_tensor(tensor: torch.Tensor) -> bool:
    """Autograd makes tensors of zeros that have no memory."""
    is_zero = torch_zero_tensors()
    return type(tensor) is torch.Tensor and is_zero is not None and bool(is_zero(tensor))


def refusal(obj: Any, known_dtypes: Collection[torch.dtype]) -> UnsupportedSourceError:
    name = type(obj).__name__
    if isinstance(obj, torch.nn.UninitializedParameter | torch.nn.UninitializedBuffer):
        why = f"an {name} has no data until its module has run once"
    elif obj.is_nested:
        why = "a nested tensor has no single shape; call .to_padded_tensor(padding) first"
    elif hasattr(obj, "get_mask"):
        why = f"a {name} would lose its mask; pass its .to_tensor(fill) or .get_data()"
    elif type(obj).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        why = (
            f"a {name} is a tensor subclass whose values are not plain memory; make a plain "
            "torch.Tensor of it first"
        )
    elif obj.is_meta:
        why = (
            "a meta tensor has no data; to fill a model on the meta device, use "
            "interop.checkpoint.restore"
        )
    elif obj.is_quantized:
        why = "a quantized tensor would lose its scale; call .dequantize() or .int_repr() first"
    elif obj.layout != torch.strided:
        why = f"a tensor with layout {obj.layout} is sparse or opaque; call .to_dense() first"
    elif obj.dtype not in known_dtypes:
        why = f"{obj.dtype} is not a tensor type here; call .view(torch.uint8) first"
    else:
        why = (
            "this torch tensor has no memory to read, as within a transform such as vmap or "
            "grad; convert outside it, or use interop.bridge or interop.custom_op"
        )
    return UnsupportedSourceError(why)
