"""A NumPy or CuPy function. The user describes its results, and writes any backward."""

from collections.abc import Callable, Sequence
from typing import Any

from interop.core.native import Tensor
from interop.errors import ArgumentError, GradientError
from interop.ops import arguments
from interop.ops.arguments import Outline
from interop.ops.callees.callee import Callee, Orders
from interop.ops.parameters import Parameters
from interop.ops.specs import Spec, spec_of


class InArrays(Callee):
    has_autodiff = False

    def __init__(self, function: Callable[..., Any], framework: str, results: Any) -> None:
        super().__init__(function, framework, results)
        if results is None:
            raise ArgumentError(
                f"{framework} cannot tell what {self.name} returns without running it; pass "
                "results=, such as results=lambda x: x"
            )

    def set_backward(self, backward: Callable[..., Any]) -> None:
        self.backward, self.wants_result = backward, "result" in Parameters(backward).names

    def run(
        self, given: Outline, orders: Orders, inputs: Sequence[Tensor], outputs: Sequence[Spec]
    ) -> Sequence[Any]:
        if not orders or self.backward is None:
            return super().run(given, orders, inputs, outputs)
        (needed,) = orders
        outline, _ = self.describe(given, [spec_of(tensor) for tensor in inputs[: len(needed)]])
        arrays = iter(self.copies(inputs))
        args, kwargs = arguments.join(given, arrays)
        cotangent = arguments.join(outline, arrays)
        if self.wants_result:
            kwargs["result"] = arguments.join(outline, arrays)
        cotangents = cotangent if outline[0] == "tuple" else (cotangent,)
        gradients = self._by_tensor(self.backward(*cotangents, *args, **kwargs), given)
        if any(needed[len(gradients) :]):
            raise GradientError(
                f"the backward of {self.name} gives no gradient for a keyword argument; pass that "
                "tensor by position"
            )
        return [each for each, is_needed in zip(gradients, needed, strict=False) if is_needed]

    def _by_tensor(self, found: Any, given: Outline) -> list[Any]:
        """From a gradient for each positional argument to one for each of their tensors."""
        positional = given[2][0]
        outlines = positional[2]
        is_bare = not isinstance(found, tuple)
        if not is_bare and len(outlines) == 1 and outlines[0][0] in ("tuple", "named"):
            is_bare = len(found) != 1 or not isinstance(found[0], (tuple, type(None)))
        gradients = (found,) if is_bare else found
        if len(gradients) != len(outlines):
            raise GradientError(
                f"the backward of {self.name} must give a tuple with a gradient or None for each "
                f"of its {len(outlines)} positional arguments, but gave {len(gradients)}"
            )
        name = f"the gradient of {self.name}"
        return arguments.tensors_in(gradients, positional, name, is_gradient=True)
