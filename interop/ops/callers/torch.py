"""Calls an op from torch.

Plain tensors go straight to the kernel. Those of a tracer or a transform go through one
`torch.library.custom_op`, which stands for every op and takes the call's name.
"""

from collections.abc import Sequence
from functools import cache, partial
from operator import attrgetter
from typing import Any

import torch
from torch.autograd import forward_ad

from interop.api import asarray, convert, copy, empty
from interop.core.native import DType, Tensor
from interop.errors import DeviceError, DTypeError, GradientError, UnsupportedSourceError
from interop.ops import lending, registry
from interop.ops.batching import mapped
from interop.ops.calls import Call, refusing_backward
from interop.ops.specs import Spec, spec_of

Tensors = Sequence[torch.Tensor]
_requires_grad = attrgetter("requires_grad")
_POOLED_FROM = 32 << 20  # From this size on, malloc takes new pages from the system each time.


def apply(call: Call, inputs: Tensors) -> Any:
    specs, is_single = call.results(list(map(spec_of, inputs)))
    if (operands := _operands(call, specs, inputs)) is None:
        results = _Transformed.apply(call, *inputs)  # type: ignore[no-untyped-call]
    else:
        _refuse_tangents(call, inputs)
        if any(map(_requires_grad, inputs)) and torch.is_grad_enabled():
            results = _record(call, operands, inputs)
        else:
            results = _run(call, *operands)
    return results[0] if is_single else tuple(results)


def _record(call: Call, operands: Any, inputs: Tensors) -> Any:
    try:
        return _Recorded.apply((call, operands), *inputs)  # type: ignore[no-untyped-call]
    except RuntimeError as error:  # Nothing public says whether a transform is active.
        if "setup_context" not in str(error):
            raise
    return _Transformed.apply(call, *inputs)  # type: ignore[no-untyped-call]


@cache
def torch_dtype(dtype: DType) -> torch.dtype:
    found = getattr(torch, dtype.name, None)
    if not isinstance(found, torch.dtype) or dtype.kind == "quantized":
        raise DTypeError(
            f"an op cannot return {dtype} to torch, which has no plain tensors of that type"
        )
    return found


def _new_results(
    call: Call, specs: Sequence[Spec], inputs: Tensors, *, has_data: bool = True
) -> list[torch.Tensor]:
    device = inputs[0].device
    for tensor in inputs[1:]:
        if tensor.device != device:
            raise DeviceError(
                f"the inputs of {call.name} must be on one device, but are on {device} and "
                f"{tensor.device}"
            )
    may_pool = has_data and call.definition.uses_pool and inputs[0].is_cpu
    return [
        convert(empty(spec.shape, spec.dtype, label=call.name), "torch")
        if may_pool and spec.size * spec.dtype.itemsize >= _POOLED_FROM
        else torch.empty(size=spec.shape, dtype=torch_dtype(spec.dtype), device=device)
        for spec in specs
    ]


def _views(tensors: Tensors) -> list[Tensor]:
    return [asarray(tensor.detach() if tensor.requires_grad else tensor) for tensor in tensors]


def _operands(
    call: Call, specs: Sequence[Spec], inputs: Tensors
) -> tuple[list[torch.Tensor], list[Tensor], list[Tensor]] | None:
    """New results, and views of them and of the inputs. None if a tracer must see the call."""
    try:
        views = _views(inputs)
        results = _new_results(call, specs, inputs)
        return results, list(map(asarray, results)), views
    except UnsupportedSourceError:
        return None


def _run(
    call: Call, results: list[torch.Tensor], outputs: list[Tensor], inputs: list[Tensor]
) -> list[torch.Tensor]:
    if results[0].is_cpu:
        lending.run(call, outputs, inputs, lend_outputs=False)
        for result, output in zip(results, outputs, strict=True):
            if output.data_ptr != result.data_ptr():  # A view is a copy if nothing can hold it.
                copy(result, output)
    elif (device := outputs[0].device).type == "cuda":
        with torch.cuda.device(device.index):
            handle = torch.cuda.current_stream().cuda_stream
            lending.run_on_stream(call, outputs, inputs, device, handle)
    else:
        raise DeviceError(f"{call.name} can run on the CPU or on CUDA, not on {results[0].device}")
    return results


def _refuse_tangents(call: Call, tensors: Tensors) -> None:
    for tensor in tensors:
        if forward_ad.unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
            raise _no_forward_mode(call)


def _no_forward_mode(call: Call) -> GradientError:
    return GradientError(f"{call.name} has no forward-mode derivative; use reverse mode")


def _save(ctx: Any, call: Call, inputs: Tensors, results: Tensors) -> None:
    ctx.call, ctx.count = call, len(inputs)
    ctx.save_for_backward(*inputs, *(results if call.needs_result else ()))


def _gradients(ctx: Any, cotangents: Tensors, needed: Sequence[bool]) -> list[Any]:
    call: Call = ctx.call
    saved = ctx.saved_tensors
    inputs, result = saved[: ctx.count], saved[ctx.count :]
    if call.definition.backward is None:
        refused = apply(refusing_backward(call.name, len(inputs)), (*inputs, *cotangents))
        return [each if wanted else None for each, wanted in zip(refused, needed, strict=True)]
    if len(result) == 1 and call.results([spec_of(tensor) for tensor in inputs])[1]:
        result = result[0]
    return call.gradients(cotangents, inputs, result, needed)


class _Recorded(torch.autograd.Function):
    """For plain tensors. It has no `setup_context`, which would double the cost of a call."""

    @staticmethod
    def forward(ctx: Any, work: tuple[Call, Any], *inputs: torch.Tensor) -> Tensors:
        call, operands = work
        results = _run(call, *operands)
        _save(ctx, call, inputs, results)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> tuple[Any, ...]:
        return None, *_gradients(ctx, cotangents, ctx.needs_input_grad[1:])


class _Transformed(torch.autograd.Function):
    """The operator's own autograd fails under `torch.func.grad`, and drops tangents in silence."""

    @staticmethod
    def forward(call: Call, *inputs: torch.Tensor) -> Tensors:
        specs, _ = call.results([spec_of(tensor) for tensor in inputs])
        if operands := _operands(call, specs, inputs):  # The transforms have unwrapped them.
            return tuple(_run(call, *operands))
        return tuple(OPERATOR(list(inputs), registry.name_of(call)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        _save(ctx, inputs[0], inputs[1:], output)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> tuple[Any, ...]:
        return None, *_gradients(ctx, cotangents, ctx.needs_input_grad[1:])

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> Any:
        raise _no_forward_mode(ctx.call)

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], call: Call, *inputs: Any) -> tuple[Any, Any]:
        results = apply(*_over_axes(call, inputs, axes[1:]))
        return results, (0,) * len(results)


def _over_axes(call: Call, inputs: Tensors, axes: Sequence[int | None]) -> tuple[Call, Tensors]:
    pairs = zip(inputs, axes, strict=True)
    moved = [tensor if axis is None else tensor.movedim(axis, 0) for tensor, axis in pairs]
    return mapped(call, [axis is not None for axis in axes], torch.vmap), moved


def _describe(inputs: list[torch.Tensor], name: str, has_data: bool = False) -> list[torch.Tensor]:
    call = registry.call_named(name)
    specs, _ = call.results([spec_of(tensor) for tensor in inputs])
    return _new_results(call, specs, inputs, has_data=has_data)


def _compute(inputs: list[torch.Tensor], name: str) -> list[torch.Tensor]:
    views, results = _views(inputs), _describe(inputs, name, has_data=True)
    return _run(registry.call_named(name), results, _views(results), views)


def _operator_context(ctx: Any, inputs: tuple[Tensors, str], output: Tensors) -> None:
    _save(ctx, registry.call_named(inputs[1]), inputs[0], output)


def _operator_backward(ctx: Any, cotangents: Tensors) -> tuple[list[Any], None]:
    return _gradients(ctx, cotangents, ctx.needs_input_grad[0]), None


def _operator_vmap(info: Any, axes: Any, inputs: Tensors, name: str) -> tuple[Any, Any]:
    call, moved = _over_axes(registry.call_named(name), inputs, axes[0])
    results = OPERATOR(moved, registry.name_of(call))
    return results, [0] * len(results)


def _refusing_tangents(autograd: Any, keys: Any, inputs: Tensors, name: str) -> Any:
    """An exported program calls the operator itself, whose autograd would drop a tangent."""
    _refuse_tangents(registry.call_named(name), inputs)
    return autograd.call_boxed(keys, inputs, name)


OPERATOR = torch.library.custom_op(
    "interop::call", _compute, mutates_args=(), schema="(Tensor[] inputs, str name) -> Tensor[]"
)
OPERATOR.register_fake(_describe)
OPERATOR.register_autograd(_operator_backward, setup_context=_operator_context)
if hasattr(OPERATOR, "register_vmap"):  # From torch 2.5.
    OPERATOR.register_vmap(_operator_vmap)
if hasattr(torch.library, "get_kernel"):  # From torch 2.9.
    _LIBRARY = torch.library.Library("interop", "FRAGMENT")  # type: ignore[no-untyped-call]
    for _key in "AutogradCPU", "AutogradCUDA":
        _checked = partial(_refusing_tangents, torch.library.get_kernel("interop::call", _key))
        _LIBRARY.impl("call", _checked, _key, with_keyset=True)  # type: ignore[no-untyped-call]
