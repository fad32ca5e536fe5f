"""An op's three functions, and one call of it. Nothing here knows a framework."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

from interop.api import asarray
from interop.core.native import Tensor
from interop.errors import ArgumentTypeError, DTypeError, GradientError, LayoutError, a_type
from interop.ops import statics
from interop.ops.parameters import Parameters
from interop.ops.specs import Spec, as_spec

Made = TypeVar("Made")
MAX_CACHED = 256
# Parameters that we fill in, and that no option may therefore be named after.
RESERVED = frozenset(("stream", "result", "needed"))


class Cache:
    """Keeps the latest of what is slow to make."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, Any] = {}

    def get(self, key: Hashable, make: Callable[[], Made]) -> Made:
        made: Made | None = self._entries.pop(key, None)
        if made is None:
            made = make()
            if len(self._entries) >= MAX_CACHED:
                self._entries.pop(next(iter(self._entries.copy())), None)
        self._entries[key] = made
        return made


class Definition:
    """A kernel, the function that describes its results, and any backward."""

    def __init__(self, name: str, kernel: Callable[..., Any], results: Any) -> None:
        self.name, self.kernel = name, kernel
        self.results: Any = results if callable(results) else lambda *inputs: results
        self.kernel_takes, self.results_takes = Parameters(kernel), Parameters(self.results)
        self.takes_stream = "stream" in self.kernel_takes.names
        self._required = self.kernel_takes.required - {"stream"}
        self._defaults = {k: v for k, v in self.kernel_takes.defaults.items() if k != "stream"}
        self.backward: Callable[..., Any] | None = None
        self.backward_takes = Parameters(lambda: None)
        self.address: str | None = None  # Its name in `registry`.
        self.compiled = Cache()
        # Whether torch's large host results come from our pool, as those of `convert` do.
        self.uses_pool = False

    def set_backward(self, backward: Callable[..., Any]) -> None:
        self.backward, self.backward_takes = backward, Parameters(backward)
        self.compiled = Cache()

    def bind(self, options: Mapping[str, Any]) -> "Call":
        """Checks a caller's keyword arguments."""
        bound = self._defaults.copy()
        for name, value in options.items():
            if name in RESERVED:
                raise ArgumentTypeError(f"{self.name} takes no {name}=, since interop supplies it")
            if name not in self.kernel_takes.names and not self.kernel_takes.takes_any:
                raise ArgumentTypeError(f"{self.name} has no keyword argument {name!r}")
            is_plain = type(value) in statics.PLAIN
            bound[name] = value if is_plain else statics.snapshot(value, f"{name}= of {self.name}")
        if not self._required <= bound.keys():
            missing = min(self._required - bound.keys())
            raise ArgumentTypeError(f"{self.name} needs the keyword argument {missing!r}")
        return Call(self, bound)


class Call:
    """An op with its options: a function of tensors alone."""

    __slots__ = ("definition", "options")

    def __init__(self, definition: Definition, options: Mapping[str, Any]) -> None:
        self.definition, self.options = definition, options

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def needs_result(self) -> bool:
        return "result" in self.definition.backward_takes.names

    def results(self, inputs: Sequence[Spec]) -> tuple[list[Spec], bool]:
        """Each result, and whether the caller gets one array and not a tuple."""
        op = self.definition
        found = op.results(*inputs, **op.results_takes.taken_from(self.options))
        if type(found) is Spec and not found.dtype.is_object:
            return [found], True
        is_single = not isinstance(found, (tuple, list))
        specs = [as_spec(each, op.name) for each in ((found,) if is_single else found)]
        if not specs:
            raise ArgumentTypeError(
                f"{op.name} has no results, so a compiler would drop it; describe at least one "
                "with results="
            )
        for spec in specs:
            if spec.dtype.is_object:
                raise DTypeError(
                    f"{op.name} cannot return {spec.dtype}, whose elements have no fixed size"
                )
        return specs, is_single

    def run(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], stream: object) -> None:
        op = self.definition
        if op.takes_stream:
            returned = op.kernel(*outputs, *inputs, stream=stream, **self.options)
        else:
            returned = op.kernel(*outputs, *inputs, **self.options)
        if returned is not None:
            _check_returned(returned, outputs, op.name)

    def gradients(
        self, cotangents: Sequence[Any], inputs: Sequence[Any], result: Any, needed: Sequence[bool]
    ) -> list[Any]:
        """The backward's gradient for each input that needs one. The others are None."""
        op = self.definition
        if op.backward is None:
            raise no_backward(op.name)
        supplied = {"result": result, "needed": tuple(needed)}
        keywords = {name: supplied[name] for name in supplied.keys() & op.backward_takes.names}
        keywords.update(op.backward_takes.taken_from(self.options))
        found = op.backward(*cotangents, *inputs, **keywords)
        gradients = list(found) if isinstance(found, (tuple, list)) else [found]
        if len(gradients) != len(inputs):
            raise GradientError(
                f"the backward of {op.name} must give a gradient or None for each of its "
                f"{len(inputs)} inputs, but gave {len(gradients)}"
            )
        pairs = zip(gradients, needed, strict=True)
        gradients = [each if is_needed else None for each, is_needed in pairs]
        for position, (gradient, source) in enumerate(zip(gradients, inputs, strict=True)):
            if gradient is not None:
                _check_gradient(gradient, source, f"input {position} of {op.name}")
        return gradients


def _check_returned(returned: Any, outputs: Sequence[Tensor], name: str) -> None:
    """A status code is harmless, as is `np.add(..., out=)`. A new array means unwritten results."""
    addresses = [output.data_ptr for output in outputs]
    for each in returned if isinstance(returned, (tuple, list)) else (returned,):
        if hasattr(each, "shape") and (new := asarray(each)).size and new.data_ptr not in addresses:
            raise ArgumentTypeError(
                f"the kernel of {name} returned an array, but must write its results into its "
                "first arguments; for a function that returns them, use interop.bridge"
            )


def _check_gradient(gradient: Any, source: Any, where: str) -> None:
    if not hasattr(gradient, "shape"):
        raise GradientError(f"the gradient for {where} is {a_type(gradient)}, not an array")
    if getattr(gradient.shape, "rank", 0) is None:  # TensorFlow may not know it yet.
        return
    given, wanted = tuple(gradient.shape), tuple(source.shape)
    if len(given) != len(wanted) or any(
        type(a) is int and type(b) is int and a != b for a, b in zip(given, wanted, strict=True)
    ):
        raise LayoutError(f"the gradient for {where} has shape {given}, and must have {wanted}")


def no_backward(name: str) -> GradientError:
    return GradientError(
        f"{name} has no backward, so it cannot be differentiated; give it one with @op.backward, "
        "or stop the gradient at its inputs. A second derivative needs a backward for each op "
        "that the first one calls"
    )


def _refuse(*tensors: Tensor, name: str, count: int) -> None:
    raise no_backward(name)


_REFUSAL = Definition("no_backward", _refuse, lambda *specs, count: specs[:count])


def refusing_backward(name: str, count: int) -> Call:
    """Takes `count` inputs and then the cotangents, and raises when it runs.

    torch.compile and tf.function trace a backward that may never run, and that must not fail.
    """
    return Call(_REFUSAL, {"name": name, "count": count})
