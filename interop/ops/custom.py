"""`custom_op`: one kernel for every framework."""

import functools
import sys
from collections.abc import Callable
from typing import Any, Self, TypeVar

from interop.errors import ArgumentTypeError
from interop.ops import callers, registry
from interop.ops.calls import Definition

Backward = TypeVar("Backward", bound=Callable[..., Any])


class Op:
    """What `custom_op` and `bridge` both return: a function that may have a backward."""

    # With this mark, tf.function calls an op as it is. Without it, it rewrites our source first,
    # which works but takes seconds.
    autograph_info__ = None

    def __init__(self, function: Callable[..., Any], kernel: Callable[..., Any], results: Any):
        named = function if hasattr(function, "__qualname__") else type(function)
        functools.update_wrapper(self, named, updated=())
        del vars(self)["__wrapped__"]  # Its signature is not ours.
        self._definition = Definition(named.__name__, kernel, results)
        qualified_name = f"{named.__module__}.{named.__qualname__}"
        self._address = registry.declare(self._definition, qualified_name)
        if _has_torch():  # Loading a saved program needs the operator to exist.
            callers.named("torch")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<interop op {self._definition.name}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self  # As for any function.


def _has_torch() -> bool:
    """Whether torch is imported, and is new enough to call an op."""
    library = sys.modules.get("torch.library")
    return hasattr(library, "custom_op") and "torch.compiler" in sys.modules


def is_in_dynamo() -> bool:
    """Whether torch.compile is reading this code, and not running it."""
    return _has_torch() and sys.modules["torch"].compiler.is_dynamo_compiling()


class CustomOp(Op):
    """A kernel, as a function of any framework's arrays. See `custom_op`."""

    __qualname__: str

    def __init__(self, kernel: Callable[..., Any], results: Any) -> None:
        if not callable(kernel):
            raise ArgumentTypeError(f"a kernel must be a function, not {kernel!r}")
        super().__init__(kernel, kernel, results)

    def __call__(self, /, *inputs: Any, **options: Any) -> Any:
        if is_in_dynamo():
            from interop.ops import dynamo

            return dynamo.call_op(self, self._address, inputs, options)
        return callers.apply(self._definition.bind(options), inputs)

    def __reduce__(self) -> str:
        return self.__qualname__

    def backward(self, function: Backward) -> Backward:
        """A decorator for the function that gives this op's gradients."""
        self._definition.set_backward(function)
        return function

    def torch_operator(self, *inputs: Any, **options: Any) -> tuple[Any, tuple[Any, ...]]:
        """The operator and the arguments that this call has in a torch graph, as for `opcheck`."""
        call = self._definition.bind(options)
        return callers.named("torch").OPERATOR, (list(inputs), registry.name_of(call))


def custom_op(*, results: Any) -> Callable[[Callable[..., Any]], CustomOp]:
    """Turn a kernel into a function of any framework's arrays, for eager and compiled code.

    The kernel gets its outputs first, as writable row-major `Tensor` objects over the caller's new
    results, and must fill them. Its inputs follow, as read-only row-major ones. Keyword arguments
    are static, and are passed on. A parameter named `stream` gets the caller's CUDA stream, which
    is also CuPy's current one, or None on the CPU.

    Decorate a function with the op's `backward` to give it gradients. That function gets a gradient
    for each result and then the inputs, as the caller's own arrays, and returns a gradient or None
    for each input. A parameter named `result` gets the op's result, and one named `needed` gets a
    bool for each input, which says whether its gradient will be used.

    Parameters
    ----------
    results : callable, Spec or tuple of Spec
        What the op returns: one array, or a tuple of them. A function gets a `Spec` for each input,
        and the keyword arguments that it names.

    Returns
    -------
    callable
        A decorator for the kernel.

    Raises
    ------
    GradientError
        When an op that has no backward is differentiated.

    Examples
    --------
    >>> @interop.custom_op(results=lambda x: x)
    ... def scale(out, x, *, factor):
    ...     np.multiply(x.numpy(), factor, out=out.numpy())
    >>> @scale.backward
    ... def _(grad, x, *, factor):
    ...     return scale(grad, factor=factor)
    >>> x = torch.ones(2, requires_grad=True)
    >>> scale(x, factor=3).sum().backward()
    >>> x.grad, scale(np.ones(2), factor=2)
    (tensor([3., 3.]), array([2., 2.]))
    """
    return lambda kernel: CustomOp(kernel, results)
