"""A torch function or module."""

import copy
import itertools
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from interop.core.locking import holding
from interop.core.native import Tensor
from interop.ops import arguments
from interop.ops.arguments import Outline
from interop.ops.callees.callee import Callee, Described, Flat, Orders
from interop.ops.callers.torch import torch_dtype
from interop.ops.specs import Spec, spec_of

_WRITING_METHODS = frozenset(
    f"__{name}__" for name in ("setitem", "iadd", "isub", "imul", "idiv", "itruediv", "ior", "iand")
)
_RESHAPING_METHODS = frozenset(("squeeze_", "unsqueeze_", "t_", "transpose_", "resize_"))


class _OnMeta(TorchFunctionMode):
    """Lets meta tensors meet real ones, such as a module's weights, and leaves those unchanged."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        writes = name in _WRITING_METHODS or (name.endswith("_") and not name.endswith("__"))
        if writes and name not in _RESHAPING_METHODS and args and _is_real(args[0]):
            return args[0]
        if kwargs and _is_real(kwargs.get("out")):
            return kwargs["out"]
        operands = [*args, *(kwargs or {}).values()]
        inner = [each for operand in operands if type(operand) in (list, tuple) for each in operand]
        if any(isinstance(each, torch.Tensor) and each.is_meta for each in operands + inner):
            if name in ("cpu", "cuda"):
                return args[0]
            args, kwargs = _meta(args), {key: _meta(each) for key, each in (kwargs or {}).items()}
            if name == "to":
                args = [torch.device("meta") if _is_device(each) else each for each in args]
                kwargs |= {"device": "meta"} if kwargs.get("device") else {}
        return func(*args, **(kwargs or {}))


def _is_real(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not value.is_meta


def _is_device(value: object) -> bool:
    return isinstance(value, (str, torch.device))


def _meta(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_meta, value))
    return torch.empty_like(value, device="meta") if _is_real(value) else value


def _stand_in(module: torch.nn.Module) -> torch.nn.Module:
    """A module with the same weights, which may cache meta tensors or count its calls."""
    copies = {id(inner): object.__new__(type(inner)) for inner in module.modules()}
    for inner in module.modules():  # `copy.copy` refuses a parametrized module.
        state = vars(copies[id(inner)])
        for name, value in vars(inner).items():
            state[name] = copy.copy(value) if type(value) in (dict, OrderedDict, list) else value
            if type(value) in (dict, OrderedDict):  # One of these holds the children.
                state[name].update({key: copies.get(id(each), each) for key, each in value.items()})
    return copies[id(module)]


def _random_state(device: torch.device) -> torch.Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


class InTorch(Callee):
    def __init__(self, function: Callable[..., Any], framework: str, results: Any) -> None:
        super().__init__(function, framework, results)
        self._module = function if isinstance(function, torch.nn.Module) else None

    def mode(self) -> Hashable:
        if self._module is None:
            return torch.get_default_dtype()
        return self._module.training, *(
            p.dtype for p in itertools.islice(self._module.parameters(), 1)
        )

    def evaluate(self, given: Outline, inputs: Sequence[Spec]) -> Described:
        arrays = [
            torch.empty(spec.shape, dtype=torch_dtype(spec.dtype), device="meta") for spec in inputs
        ]
        results: list[Any] = []
        with holding(self.lock), torch.no_grad():
            function = self.function if self._module is None else _stand_in(self._module)
            with _OnMeta():
                tree = self.call(given, arrays, function)
        return arguments.split(tree, results), [spec_of(each) for each in results]

    def run(
        self, given: Outline, orders: Orders, inputs: Sequence[Tensor], outputs: Sequence[Spec]
    ) -> Sequence[Any]:
        function = self.function
        if orders and self._module is not None:  # A second run must not update running statistics.
            function = partial(_with_own_buffers, self._module)
        with torch.inference_mode(False), torch.no_grad():
            flat = self.differentiated(self.flat(given, inputs, function), orders)
            results = flat(*self.copies(inputs))
        return [each.detach() if isinstance(each, torch.Tensor) else each for each in results]

    def derivative(self, function: Flat, needed: Sequence[bool], *arrays: Any) -> Sequence[Any]:
        is_nested, device = torch.is_grad_enabled(), arrays[0].device
        inputs = list(arrays[: len(needed)])
        varied = [
            each.requires_grad_()
            for each, is_needed in zip(inputs, needed, strict=True)
            if is_needed
        ]
        before = _random_state(device)
        with torch.enable_grad():
            # autograd lets the function write to a clone, but not to a leaf.
            results = function(*(each.clone() if each.requires_grad else each for each in inputs))
            self.check_recorded(results, torch.is_tensor)
            results = [torch.as_tensor(each) for each in results]
        cotangents, saved = arrays[len(needed) :][: len(results)], arrays[-len(results) :]
        drew = not torch.equal(before, _random_state(device))
        if drew or device.type == "cpu":  # On a GPU, the host would have to wait.
            again = [each.detach() for each in results]
            self.check_repeated(again, [each.detach() for each in saved], exact=drew)
        pairs = [pair for pair in zip(results, cotangents, strict=True) if pair[0].requires_grad]
        if not pairs:
            return [torch.zeros_like(each) for each in varied]
        outputs, seeds = zip(*pairs, strict=True)
        return torch.autograd.grad(
            outputs, varied, seeds, create_graph=is_nested, materialize_grads=True
        )


def _with_own_buffers(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    buffers = (
        {name: each.clone() for name, each in module.named_buffers()} if module.training else {}
    )
    if not buffers:
        return module(*args, **kwargs)
    return torch.func.functional_call(module, buffers, args, kwargs)
