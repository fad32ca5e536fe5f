"""What a bridged function needs of its framework."""

import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from interop.api import convert
from interop.core.native import DType, Tensor
from interop.errors import ArgumentTypeError, GradientError, a_type
from interop.ops import arguments, statics
from interop.ops.arguments import Outline
from interop.ops.calls import Cache
from interop.ops.specs import Spec, as_spec, is_inexact, spec_of

# For each time that a function has been differentiated, which of its inputs needed gradients.
Orders: TypeAlias = tuple[tuple[bool, ...], ...]
Described: TypeAlias = tuple[Outline, list[Spec]]
Flat: TypeAlias = Callable[..., Sequence[Any]]

_finfo: Any = ml_dtypes.finfo


class Callee:
    """A function of trees, which runs on flat lists of tensors."""

    has_autodiff = True
    wants_result = True  # Whether its backward gets the forward's result.

    def __init__(self, function: Callable[..., Any], framework: str, results: Any) -> None:
        self.function, self.framework, self.results = function, framework, results
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.backward: Callable[..., Any] | None = None
        self.cache = Cache()
        # XLA calls from a thread for each device, and a module or a closure has state.
        self.lock = threading.RLock()

    def evaluate(self, given: Outline, inputs: Sequence[Spec]) -> Described:
        """Finds the results by abstract evaluation."""
        raise NotImplementedError

    def derivative(self, function: Flat, needed: Sequence[bool], *arrays: Any) -> Sequence[Any]:
        """The gradients that are needed, or None for one that is zero.

        `arrays` has the function's inputs, a cotangent for each result, and any saved results.
        """
        raise NotImplementedError

    def set_backward(self, backward: Callable[..., Any]) -> None:
        raise NotImplementedError

    def mode(self) -> Hashable:
        """Any state besides the arguments that the results' shapes and types depend on."""
        return None

    def evaluate_symbolic(self, given: Outline, inputs: Sequence[Spec]) -> Described:
        """For sizes of torch.compile's. `int` makes it compile again for each other value."""
        return self.describe(given, [Spec(map(int, spec.shape), spec.dtype) for spec in inputs])

    def describe(self, given: Outline, inputs: Sequence[Spec]) -> Described:
        if self.results is not None:
            return self._as_described(given, inputs)
        if _are_symbolic(inputs):
            return self.evaluate_symbolic(given, inputs)
        key = "results", statics.key_of(given), self.mode(), *inputs
        return self.cache.get(key, lambda: self._evaluate_or_advise(given, inputs))

    def _as_described(self, given: Outline, inputs: Sequence[Spec]) -> Described:
        tree = self.results
        if callable(tree):
            args, kwargs = arguments.join(given, iter(inputs))
            tree = tree(*args, **kwargs)
        found: list[Any] = []
        try:
            outline = arguments.split(tree, found, lambda node: hasattr(node, "shape"))
        except ArgumentTypeError:  # A size can be a static result only once it is fixed.
            if not _are_symbolic(inputs):
                raise
            return Callee.evaluate_symbolic(self, given, inputs)
        return outline, [as_spec(each, self.name) for each in found]

    def _evaluate_or_advise(self, given: Outline, inputs: Sequence[Spec]) -> Described:
        try:
            return self.evaluate(given, inputs)
        except Exception as error:
            error.add_note(
                f"interop.bridge ran {self.name} with no data, to find the shapes of its results. "
                "If it needs values, describe the results with results="
            )
            raise

    def call(self, given: Outline, arrays: Sequence[Any], function: Any = None) -> Any:
        args, kwargs = arguments.join(given, iter(arrays))
        return (self.function if function is None else function)(*args, **kwargs)

    def flat(self, given: Outline, inputs: Sequence[Tensor], function: Any = None) -> Flat:
        """The function, from a list of tensors to another."""
        specs = [spec_of(tensor) for tensor in inputs[: arguments.count_tensors(given)]]
        outline, name = self.describe(given, specs)[0], f"the result of {self.name}"
        return lambda *arrays: arguments.tensors_in(
            self.call(given, arrays, function), outline, name
        )

    def differentiated(self, function: Flat, orders: Orders) -> Flat:
        for needed in orders:
            function = partial(self.derivative, function, needed)
        return function

    def copies(self, inputs: Sequence[Tensor]) -> list[Any]:
        """The function may write to its arguments or keep them, so it never gets the caller's."""
        return [convert(tensor, self.framework, copy=True) for tensor in inputs]

    def run(
        self, given: Outline, orders: Orders, inputs: Sequence[Tensor], outputs: Sequence[Spec]
    ) -> Sequence[Any]:
        """The results of the function, or of its derivative, which `outputs` describes."""
        return self.differentiated(self.flat(given, inputs), orders)(*self.copies(inputs))

    def check_recorded(self, results: Sequence[Any], is_own: Callable[[Any], bool]) -> None:
        """A value that has left the framework would pass for a constant."""
        for each in results:
            if not is_own(each) and is_inexact(np.asarray(each).dtype):
                raise GradientError(
                    f"{self.name} returns {a_type(each)}, which {self.framework} cannot "
                    f"differentiate; return a {self.framework} tensor"
                )

    def check_repeated(self, again: Sequence[Any], saved: Sequence[Any], *, exact: bool) -> None:
        """Gradients are those of a second run, so they are right only if that matched the first."""
        for new, old in zip(again, saved, strict=True):
            if is_inexact(old.dtype) and not _are_close(new, old, exact):
                raise GradientError(
                    f"{self.name} gave another result when it ran again for its gradient. It must "
                    "not draw random numbers, as dropout does in training mode, and its weights "
                    "must not change before the backward. Pass any noise or weights as arguments"
                )


def _are_symbolic(specs: Sequence[Spec]) -> bool:
    return any(type(size) is not int for spec in specs for size in spec.shape)


def _are_close(new: Any, old: Any, exact: bool) -> bool:
    dtype = DType(old.dtype)
    a, b = convert(new, "numpy", dtype=dtype), convert(old, "numpy")
    if np.array_equal(a, b):
        return True
    # A framework may choose other kernels when it records gradients.
    tolerance = 0.0 if exact else float(_finfo(b.dtype).eps) ** 0.5
    wide = np.complex128 if dtype.kind == "complex" else np.float64
    a, b = a.astype(wide), b.astype(wide)
    scale = np.abs(b[np.isfinite(b)]).max(initial=0)
    return bool(np.allclose(a, b, rtol=0, atol=tolerance * scale, equal_nan=True))
