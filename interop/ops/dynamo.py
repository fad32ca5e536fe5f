"""What torch.compile traces in place of a call. It is imported while the first one is traced.

The graph gets `_apply` as one node, which the compiler's later stages trace through. The operator
itself would let torch's on-disk cache reuse a backward that has since been edited.
"""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx.experimental import symbolic_shapes

from interop.ops import arguments, registry
from interop.ops.callers import torch as in_torch
from interop.ops.calls import Call

_guard_scalar: Callable[[Any], Any] = getattr(symbolic_shapes, "guard_scalar", lambda value: value)


def _is_tensor(node: object) -> bool:
    return isinstance(node, (torch.Tensor, np.ndarray))


def _constant(value: Any) -> Any:
    """With dynamic shapes, numbers are symbolic too. This has the graph depend on their values."""
    if isinstance(value, (bool, int, float)):
        return _guard_scalar(value)
    if type(value) in (list, tuple):
        return type(value)([_constant(item) for item in value])
    if type(value) is dict:
        return {key: _constant(item) for key, item in value.items()}
    return value


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _name_of_op(
    address: str, options: Mapping[str, Any], outlines: Mapping[str, arguments.Outline]
) -> str:
    rebuilt = {name: arguments.join(outline, iter(())) for name, outline in outlines.items()}
    return registry.name_of(registry.definition_at(address).bind({**options, **rebuilt}))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _name_of_bridge(address: str, outline: arguments.Outline) -> str:
    return registry.name_of(Call(registry.definition_at(address), {"given": outline, "orders": ()}))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _apply(name: str, *inputs: torch.Tensor) -> Any:
    return in_torch.apply(registry.call_named(name), inputs)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_graph(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return op(*args, **kwargs)


def _as_torch(inputs: Sequence[Any]) -> list[Any] | None:
    """None unless torch is the caller. NumPy's arrays mix with its tensors."""
    own = [each for each in inputs if isinstance(each, torch.Tensor)]
    if not own or len([each for each in inputs if _is_tensor(each)]) < len(inputs):
        return None
    return [x if isinstance(x, torch.Tensor) else torch.as_tensor(x).clone() for x in inputs]


def call_op(op: Any, address: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    # torch.compile fails to make a constant of a frozen dataclass, so those go as outlines.
    tensors: list[Any] = []
    outlines = {
        name: arguments.split(value, tensors, _is_tensor)
        for name, value in options.items()
        if dataclasses.is_dataclass(type(value))
    }
    if (inputs := _as_torch(args)) is None or tensors:
        return _outside_graph(op, args, options)
    others = {name: value for name, value in options.items() if name not in outlines}
    return _apply(_name_of_op(address, _constant(others), _constant(outlines)), *inputs)


class _Outlines:
    """torch.compile can call a class that it reads from an attribute, but not one from a result."""


_outlines, _numbers = _Outlines(), itertools.count()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keep_latest_outline(address: str) -> str:
    """For the results that torch.compile has just had described. Returns the attribute's name."""
    name = f"outline{next(_numbers)}"
    setattr(_outlines, name, registry.definition_at(address).results.latest.outline)
    return name


def call_bridge(op: Any, address: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    arrays: list[Any] = []
    given = _constant(arguments.split((args, kwargs), arrays, _is_tensor))
    if (inputs := _as_torch(arrays)) is None:
        return _outside_graph(op, args, kwargs)
    results = _apply(_name_of_bridge(address, given), *inputs)
    return arguments.join(getattr(_outlines, _keep_latest_outline(address)), iter(results))
