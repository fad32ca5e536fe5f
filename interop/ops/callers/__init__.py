"""Calls an op from each framework. Each module has `apply(call, inputs)`."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

from interop.api import convert, framework_of
from interop.errors import ArgumentTypeError, a_type
from interop.ops.calls import Call
from interop.ops.statics import is_tensor

_WITH_TRACERS = ("torch", "jax", "tensorflow")
_by_type: dict[type, str] = {}


@cache
def named(framework: str) -> Any:
    return import_module(f"{__name__}.{framework if framework in _WITH_TRACERS else 'eager'}")


def _framework(array: Any, name: str) -> str:
    if not is_tensor(array):
        raise ArgumentTypeError(
            f"the positional arguments of {name} must be tensors, and one is {a_type(array)}; pass "
            "other values by keyword"
        )
    framework = framework_of(array)
    if framework in _WITH_TRACERS:
        _by_type[type(array)] = framework
    return framework


def calling_framework(inputs: Sequence[Any], name: str) -> tuple[str, Sequence[Any]]:
    """The framework of a call, and its inputs in that framework. NumPy arrays mix with any."""
    if inputs and (known := _by_type.get(type(inputs[0]))):
        for array in inputs:
            if _by_type.get(type(array)) != known:
                break
        else:
            return known, inputs
    each = [_by_type.get(type(array)) or _framework(array, name) for array in inputs]
    found = set(each)
    if len(found) == 1:
        return each[0], inputs
    if not found:
        raise ArgumentTypeError(
            f"{name} needs a tensor argument, to know which framework's tensors to return"
        )
    found.discard("numpy")
    if len(found) > 1:
        raise ArgumentTypeError(
            f"{name} got tensors of {' and '.join(sorted(found))}; convert them to one framework"
        )
    framework = found.pop()
    # A copy, since autograd would not notice a write to the NumPy array before the backward.
    return framework, [
        array if own == framework else convert(array, framework, copy=True)
        for array, own in zip(inputs, each, strict=True)
    ]


def apply(call: Call, inputs: Sequence[Any]) -> Any:
    """The op's result, as one array or a tuple, in the framework of its inputs."""
    framework, inputs = calling_framework(inputs, call.name)
    return named(framework).apply(call, inputs)
