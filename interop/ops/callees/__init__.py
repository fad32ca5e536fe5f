"""Runs a bridged function in its own framework. Each module has a `Callee`."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from interop.errors import ArgumentError, ArgumentTypeError, a_type
from interop.ops.callees.callee import Callee

_CLASSES = {
    "jax": ("jax", "InJax"),
    "torch": ("torch", "InTorch"),
    "tensorflow": ("tensorflow", "InTensorFlow"),
    "numpy": ("arrays", "InArrays"),
    "cupy": ("arrays", "InArrays"),
}


def callee_for(function: Callable[..., Any], framework: str, results: Any) -> Callee:
    if not callable(function):
        raise ArgumentTypeError(f"bridge takes a function, not {a_type(function)}")
    if not isinstance(framework, str) or framework not in _CLASSES:
        raise ArgumentError(
            f"bridge's framework must be one of {', '.join(_CLASSES)}, not {framework!r}"
        )
    module, name = _CLASSES[framework]
    callee: Callee = getattr(import_module(f"{__name__}.{module}"), name)(
        function, framework, results
    )
    return callee
