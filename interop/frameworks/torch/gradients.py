"""Puts a copy that we made of a torch tensor into autograd's graph."""

from collections.abc import Callable
from typing import Any

import torch

from interop.core.native import Tensor
from interop.errors import UnsupportedSourceError
from interop.routing.autograd import Autograd


class TorchAutograd(Autograd):
    advice = "pass its .detach(), or call this under torch.no_grad()"

    def __init__(self, has_tangent: Callable[[torch.Tensor], bool]) -> None:
        self._has_tangent = has_tangent  # It is Cython, since every read asks it too.

    def is_tracked(self, obj: torch.Tensor) -> bool:
        return (obj.requires_grad and torch.is_grad_enabled()) or self._has_tangent(obj)

    def link_parts(self, result: Any, parts: list[tuple[Any, Any]]) -> Any:
        return with_part_gradients(result, parts)

    def link_taken(self, result: Any, obj: Any, index: Tensor, axis: int) -> Any:
        return with_taken_gradient(result, obj, torch.tensor(index.numpy()), axis)

    def refuse_to_cut_gradient(self) -> None:
        if torch.is_grad_enabled():
            raise UnsupportedSourceError(
                "this tensor requires grad, and its gradient would have to cross ranks; .detach() "
                "it, or use torch's distribute_tensor or redistribute"
            )


def _record(
    result: torch.Tensor,
    function: type[torch.autograd.Function],
    *arguments: Any,
    noun: str,
    instead: str,
) -> torch.Tensor:
    """Makes `result` the output of `function`, unless its type can have no gradient."""
    if not (result.is_floating_point() or result.is_complex()):
        return result
    apply: Callable[..., torch.Tensor] = function.apply
    try:
        # As an argument, the result would come back as a view that cannot be changed in place.
        return apply(lambda: result, *arguments)
    except RuntimeError as error:
        raise UnsupportedSourceError(
            f"torch cannot record this {noun}'s gradient here ({error}); use {instead}"
        ) from error


def with_gradient(source: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    """`result`, with the derivatives that `source.to(result)` would have."""
    return _record(result, Converted, source, noun="copy", instead="the tensor's .to()")


class Converted(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(get_result: Callable[[], torch.Tensor], source: torch.Tensor) -> torch.Tensor:
        return get_result()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.source = inputs[1].device, inputs[1].dtype
        ctx.result = output.device, output.dtype

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[None, torch.Tensor]:
        device, dtype = ctx.source
        gradient = gradients[0] if dtype.is_complex else gradients[0].real
        return None, gradient.to(device, dtype)

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> torch.Tensor:
        device, dtype = ctx.result
        return tangents[1].to(device, dtype, copy=True)


def with_part_gradients(
    result: torch.Tensor, parts: list[tuple[torch.Tensor, Any]]
) -> torch.Tensor:
    """`result`, with the derivatives that `result[index] = source` for each part would give it."""
    sources, indices = zip(*parts, strict=True)
    return _record(result, Joined, indices, *sources, noun="result", instead="torch.stack or cat")


class Joined(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(get_result: Callable[[], torch.Tensor], *_: Any) -> torch.Tensor:
        return get_result()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.indices = inputs[1]
        ctx.sources = [(source.device, source.dtype) for source in inputs[2:]]
        ctx.result = output.shape, output.device, output.dtype

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        parts = (
            (gradients[0] if dtype.is_complex else gradients[0].real)[index].to(device, dtype)
            for index, (device, dtype) in zip(ctx.indices, ctx.sources, strict=True)
        )
        return None, None, *parts

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> torch.Tensor:
        shape, device, dtype = ctx.result
        whole = torch.zeros(shape, device=device, dtype=dtype)
        for index, tangent in zip(ctx.indices, tangents[2:], strict=True):
            whole[index] = tangent
        return whole


def with_taken_gradient(
    result: torch.Tensor, source: torch.Tensor, index: torch.Tensor, axis: int
) -> torch.Tensor:
    """`result`, with the derivatives of `source.index_select(axis, index)`, reshaped and cast."""
    return _record(result, Taken, source, index, axis, noun="result", instead="torch.index_select")


class Taken(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(get_result: Callable[[], torch.Tensor], *_: Any) -> torch.Tensor:
        return get_result()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        _, source, index, ctx.axis = inputs
        ctx.rows = (index.long() % max(source.shape[ctx.axis], 1)).to(source.device)
        ctx.source = source.shape, source.device, source.dtype
        ctx.result = output.shape, output.device, output.dtype

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        shape, device, dtype = ctx.source
        taken_shape = list(shape)
        taken_shape[ctx.axis] = len(ctx.rows)
        gradient = (gradients[0] if dtype.is_complex else gradients[0].real).to(device, dtype)
        whole = torch.zeros(shape, device=device, dtype=dtype)
        return None, whole.index_add_(ctx.axis, ctx.rows, gradient.reshape(taken_shape)), None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> torch.Tensor:
        shape, device, dtype = ctx.result
        return tangents[1].index_select(ctx.axis, ctx.rows).reshape(shape).to(device, dtype)
