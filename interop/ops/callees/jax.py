"""A JAX function. It is compiled, so it cannot keep or write its arguments, and they are shared."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from interop.core.native import Tensor
from interop.errors import ArgumentError
from interop.ops import arguments, statics
from interop.ops.arguments import Outline
from interop.ops.callees.callee import Callee, Described, Flat, Orders
from interop.ops.callers.eager import shared
from interop.ops.callers.jax import abstract, donors, jax_dtype
from interop.ops.specs import Spec, is_inexact

# XLA faults its own large results in by small pages, which takes longer than most functions do.
_DONATE_FROM = 16 << 20


@jax.tree_util.register_static
class _Static:
    """Carries the outline of the results out of `jax.jit`."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline


class InJax(Callee):
    def __init__(self, function: Callable[..., Any], framework: str, results: Any) -> None:
        super().__init__(function, framework, results)
        # Once compiled it is pure, so a second run needs no check.
        self.wants_result = results is not None

    def mode(self) -> Hashable:
        return jax.dtypes.canonicalize_dtype(np.float64)

    def _jitted(self, given: Outline) -> Any:
        """The shapes, the forward and the backward all come from this function's one trace."""

        def function(*arrays: Any) -> tuple[list[Any], _Static]:
            results: list[Any] = []
            outline = arguments.split(self.call(given, arrays), results)
            return results, _Static(outline)

        function.__name__ = function.__qualname__ = self.name
        return self.cache.get(("jit", statics.key_of(given)), lambda: jax.jit(function))

    def _abstract(self, given: Outline, shapes: Sequence[Any], inputs: Sequence[Spec]) -> Any:
        types = [
            abstract(shape, spec.dtype, self.name)
            for shape, spec in zip(shapes, inputs, strict=True)
        ]
        return jax.eval_shape(self._jitted(given), *types)

    def evaluate(self, given: Outline, inputs: Sequence[Spec]) -> Described:
        results, static = self._abstract(given, [spec.shape for spec in inputs], inputs)
        return static.outline, [Spec(each.shape, each.dtype) for each in results]

    def evaluate_symbolic(self, given: Outline, inputs: Sequence[Spec]) -> Described:
        """Traces with JAX's own symbols. While that fails, it fixes sizes, the last axis first."""
        while sizes := _symbolic_sizes(inputs):
            try:
                return self._with_symbols(given, inputs, sizes)
            except Exception:  # The function may refuse a symbol in any way.
                last, size = sizes.popitem()
                value = int(size)
                inputs = [
                    Spec([value if str(size) == last else size for size in spec.shape], spec.dtype)
                    for spec in inputs
                ]
        return self.describe(given, inputs)

    def _with_symbols(
        self, given: Outline, inputs: Sequence[Spec], sizes: dict[str, Any]
    ) -> Described:
        from jax import export

        values = {f"size{i}": size for i, size in enumerate(sizes.values())}
        # torch has a graph of its own for a size of 0 or 1.
        constraints = [f"{name} >= 2" for name in values]
        found = export.symbolic_shape(",".join(values), constraints=constraints)
        symbols = dict(zip(sizes, found, strict=True))
        shapes = [[symbols.get(str(size), size) for size in spec.shape] for spec in inputs]
        results, static = self._abstract(given, shapes, inputs)
        if any(map(export.is_symbolic_dim, statics.objects_in(static.outline))):
            raise ArgumentError(
                f"{self.name} returns a size that is not known while tracing; return it as a tensor"
            )
        return static.outline, [
            Spec([_evaluated(size, values) for size in each.shape], each.dtype) for each in results
        ]

    def run(
        self, given: Outline, orders: Orders, inputs: Sequence[Tensor], outputs: Sequence[Spec]
    ) -> Sequence[Any]:
        if self.results is not None:
            for tensor in inputs[: arguments.count_tensors(given)]:
                jax_dtype(tensor.dtype, self.name)  # `convert` would narrow integers that fit.
            return super().run(given, orders, inputs, outputs)
        jitted = self._jitted(given)
        function = self.differentiated(lambda *arrays: jitted(*arrays)[0], orders)

        def compile_donating() -> Any:
            return jax.jit(lambda _, *arrays: function(*arrays), donate_argnums=0, keep_unused=True)

        arrays = [shared(tensor, to="jax") for tensor in inputs]
        large = [spec for spec in outputs if spec.size * spec.dtype.itemsize >= _DONATE_FROM]
        compiled = self.cache.get((jitted, orders), compile_donating)
        return list(compiled(donors(large, arrays[0]), *arrays))

    def derivative(self, function: Flat, needed: Sequence[bool], *arrays: Any) -> Sequence[Any]:
        inputs, cotangents = arrays[: len(needed)], arrays[len(needed) :]
        count = len(cotangents) // 2 if self.wants_result else len(cotangents)
        cotangents, saved = cotangents[:count], cotangents[count:]

        def of_needed(*varied: Any) -> list[Any]:
            others = iter(varied)
            merged = [next(others) if n else each for each, n in zip(inputs, needed, strict=True)]
            pairs = zip(function(*merged), cotangents, strict=True)
            return [jnp.asarray(each, like.dtype) for each, like in pairs if is_inexact(like.dtype)]

        varied = [each for each, is_needed in zip(inputs, needed, strict=True) if is_needed]
        again, pull_back = jax.vjp(of_needed, *varied)
        saved = tuple(each for each in saved if is_inexact(each.dtype))
        # Inside a higher derivative there are no values, and that one checks its own results.
        if saved and not any(isinstance(each, jax.core.Tracer) for each in (*again, *saved)):
            self.check_repeated(again, saved, exact=False)
        # JAX's complex gradients are the conjugates of the other frameworks'.
        found = pull_back([jnp.conj(each) for each in cotangents if is_inexact(each.dtype)])
        return [jnp.conj(each) for each in found]


def _symbolic_sizes(inputs: Sequence[Spec]) -> dict[str, Any]:
    """By their text, those of earlier axes first. Comparing two would fix their values."""
    found = [(axis, size) for spec in inputs for axis, size in enumerate(spec.shape)]
    found.sort(key=lambda pair: pair[0])
    return {str(size): size for _, size in found if type(size) is not int}


def _evaluated(size: Any, values: dict[str, Any]) -> Any:
    """One of JAX's symbolic sizes, for torch's values of its symbols. Only its text is public."""
    import torch

    functions = {"floordiv": lambda a, b: a // b, "mod": lambda a, b: a % b}
    names = {"__builtins__": {}, "max": torch.sym_max, "min": torch.sym_min, **functions, **values}
    return eval(str(size).replace("^", "**"), names)
