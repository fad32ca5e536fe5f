"""`bridge`: a function of one framework, as a function of any.

It is an op whose kernel calls the function on a flat list of tensors. The option `given` is the
outline of the arguments. The option `orders` has an entry for each time that the function has been
differentiated, which says which inputs needed gradients. So the backward is the same op again.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from interop.api import asarray, borrow, copy
from interop.core.locking import holding
from interop.core.native import Tensor
from interop.errors import ArgumentError, ArgumentTypeError, DTypeError, LayoutError
from interop.ops import arguments, callees, callers
from interop.ops.arguments import Outline
from interop.ops.callees.callee import Callee, Orders
from interop.ops.calls import Call, refusing_backward
from interop.ops.custom import Backward, Op, is_in_dynamo
from interop.ops.specs import Spec, spec_of


class _Latest(threading.local):
    outline: Outline
    trials: list[Outline] | None = None  # If set, it gets every outline.


class _Results:
    """The op's `results`, which also tells the calling thread what tree they belong in."""

    def __init__(self, callee: Callee) -> None:
        self._callee = callee
        self.latest = _Latest()

    def __call__(self, *inputs: Spec, given: Outline, orders: Orders) -> list[Spec]:
        if orders:
            return [spec for spec, is_needed in zip(inputs, orders[-1], strict=False) if is_needed]
        self.latest.outline, specs = self._callee.describe(given, inputs)
        if self.latest.trials is not None:
            self.latest.trials.append(self.latest.outline)
        return specs

    @contextmanager
    def trying_sizes(self) -> Iterator[None]:
        """For tf.function, whose stand-ins for unknown sizes must not become static results."""
        trials: list[Outline] = []
        self.latest.trials = trials
        try:
            yield
        finally:
            self.latest.trials = None
        if len({repr(arguments.plain_values(outline)) for outline in trials}) > 1:
            raise ArgumentError(
                f"a result of {self._callee.name} is not a tensor, so it must be a constant, but "
                "it depends on a size that tf.function does not know; return it as a tensor"
            )


class Bridge(Op):
    """A function of one framework, as a function of any. See `bridge`."""

    def __init__(self, function: Callable[..., Any], framework: str, results: Any) -> None:
        self._function, self._framework = function, framework
        self._callee = callees.callee_for(function, framework, results)
        self._results = _Results(self._callee)
        super().__init__(function, self._kernel, self._results)
        self._definition.uses_pool = True
        if self._callee.has_autodiff:
            self._enable_gradients()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_in_dynamo():
            if self._framework == "torch":
                return self._function(*args, **kwargs)
            from interop.ops import dynamo

            return dynamo.call_bridge(self, self._address, args, kwargs)
        arrays: list[Any] = []
        given = arguments.split((args, kwargs), arrays)
        framework, inputs = callers.calling_framework(arrays, self._definition.name)
        if framework == self._framework:
            args, kwargs = arguments.join(given, iter(inputs))
            return self._function(*args, **kwargs)
        with self._results.trying_sizes() if framework == "tensorflow" else nullcontext():
            results = callers.named(framework).apply(self._call(given, ()), inputs)
        return arguments.join(self._results.latest.outline, iter(results))

    def __reduce__(self) -> tuple[Any, ...]:
        callee = self._callee
        return _restored, (self._function, self._framework, callee.results, callee.backward)

    def backward(self, function: Backward) -> Backward:
        """A decorator for the function that gives a NumPy or CuPy function's gradients."""
        if self._callee.has_autodiff:
            raise ArgumentError(
                f"{self._definition.name} gets its gradients from {self._framework}; define a "
                "custom derivative there"
            )
        self._callee.set_backward(function)
        self._enable_gradients()
        return function

    def _call(self, given: Outline, orders: Orders) -> Call:
        return Call(self._definition, {"given": given, "orders": orders})

    def _enable_gradients(self) -> None:
        wants_result = self._callee.wants_result
        self._definition.set_backward(
            self._backward_with_result if wants_result else self._backward
        )

    def _backward_with_result(
        self, *arrays: Any, result: Any, needed: tuple[bool, ...], given: Outline, orders: Orders
    ) -> list[Any]:
        cotangents, inputs = arrays[: -len(needed)], arrays[-len(needed) :]
        if orders and not self._callee.has_autodiff:
            refusal = refusing_backward(f"the backward of {self._definition.name}", len(inputs))
            return list(callers.apply(refusal, (*inputs, *cotangents)))
        if not any(needed):
            return [None] * len(needed)
        call = self._call(given, (*orders, needed))
        gradients = iter(callers.apply(call, (*inputs, *cotangents, *result)))
        return [next(gradients) if is_needed else None for is_needed in needed]

    def _backward(
        self, *arrays: Any, needed: tuple[bool, ...], given: Outline, orders: Orders
    ) -> list[Any]:
        return self._backward_with_result(
            *arrays, result=(), needed=needed, given=given, orders=orders
        )

    def _kernel(self, *tensors: Tensor, given: Outline, orders: Orders) -> None:
        count = sum(not tensor.readonly for tensor in tensors)
        outputs, inputs = tensors[:count], tensors[count:]
        with holding(self._callee.lock):
            results = self._callee.run(given, orders, inputs, [spec_of(each) for each in outputs])
            name = f"{'the gradient' if orders else 'the result'} of {self._definition.name}"
            _deliver(outputs, results, name, may_be_missing=bool(orders))


def _deliver(
    outputs: Sequence[Tensor], results: Sequence[Any], name: str, *, may_be_missing: bool
) -> None:
    """Always a copy: a result may be an argument, a constant, or kept by the function."""
    if len(results) != len(outputs):
        raise ArgumentError(f"{name} has {len(results)} tensors, and must have {len(outputs)}")
    for output, result in zip(outputs, results, strict=True):
        if result is None:
            if not may_be_missing:
                raise ArgumentTypeError(f"{name} has None where a tensor is expected")
            copy(output, 0)
            continue
        found = asarray(result)
        if found.shape != output.shape:
            raise LayoutError(f"{name} has shape {found.shape}, and must have {output.shape}")
        if found.dtype.kind != output.dtype.kind:
            raise DTypeError(f"{name} is {found.dtype}, and must be {output.dtype}")
        if found.dtype.kind == "integer" and found.dtype is not output.dtype:
            with borrow(found, dtype=output.dtype) as fitted:  # `copy` would wrap a large value.
                copy(output, fitted)
        else:
            copy(output, found)


def _restored(function: Callable[..., Any], framework: str, results: Any, backward: Any) -> Bridge:
    return bridge(function, framework, results=results, backward=backward)


def bridge(
    function: Callable[..., Any],
    framework: str,
    *,
    results: Any = None,
    backward: Callable[..., Any] | None = None,
) -> Bridge:
    """Make a function that is written in one framework callable from any, with gradients.

    The result takes and gives trees of its caller's arrays, in eager and compiled code. Arguments
    that are not tensors are static. Gradients come from the function's own autodiff, which runs the
    function again, and they flow only to the arguments.

    Parameters
    ----------
    function : callable
        It may be a torch module. A JAX function is compiled with `jax.jit`, unless you give
        `results`.
    framework : {"jax", "torch", "tensorflow", "numpy", "cupy"}
        What the function is written in.
    results : callable or tree of Spec, optional
        What the function returns. A callable gets the function's arguments, with a `Spec` in the
        place of each tensor. NumPy and CuPy functions need it, and so does any function that must
        see values to run.
    backward : callable, optional
        For a NumPy or CuPy function, and written in the same framework. It gets the result's
        gradient, or one for each item of a tuple, and then the function's arguments. It returns a
        gradient or None for each positional argument. A parameter named `result` gets the
        function's result. The bridge's `backward` decorator sets it too.

    Returns
    -------
    callable

    Raises
    ------
    GradientError
        When a function that has no backward is differentiated, or one that gives another result
        when it runs again.

    Examples
    --------
    >>> square = interop.bridge(lambda x: {"total": (x * x).sum()}, "jax")
    >>> x = torch.tensor([1.0, 2.0], requires_grad=True)
    >>> square(x)["total"].backward()
    >>> x.grad
    tensor([2., 4.])
    """
    bridged = Bridge(function, framework, results)
    if backward is not None:
        bridged.backward(backward)
    return bridged
