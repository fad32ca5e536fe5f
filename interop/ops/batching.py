"""An op over a leading batch axis. Its kernel loops over views, so a graph has one node for it."""

from collections.abc import Callable, Sequence
from typing import Any

from interop.core.native import Tensor
from interop.ops import statics
from interop.ops.calls import Call, Definition
from interop.ops.specs import Spec, spec_of


def mapped(call: Call, is_batched: Sequence[bool], vmap: Callable[..., Any]) -> Call:
    """A call that gives a tuple. `vmap` is the caller's, and maps the backward."""
    key = "vmap", tuple(is_batched), statics.key_of(call.options)
    return call.definition.compiled.get(key, lambda: _Mapped(call, is_batched, vmap).whole)


class _Mapped:
    def __init__(self, call: Call, is_batched: Sequence[bool], vmap: Callable[..., Any]) -> None:
        self.call, self.is_batched, self.vmap = call, is_batched, vmap
        definition = Definition(call.name, self.kernel, self.results)
        if call.definition.backward is not None:
            definition.set_backward(self.with_result if call.needs_result else self.backward)
        self.whole = Call(definition, {})

    def results(self, *inputs: Spec) -> list[Spec]:
        size = inputs[self.is_batched.index(True)].shape[0]
        items = [
            Spec(spec.shape[1:], spec.dtype) if is_batched else spec
            for spec, is_batched in zip(inputs, self.is_batched, strict=True)
        ]
        return [Spec((size, *spec.shape), spec.dtype) for spec in self.call.results(items)[0]]

    def kernel(self, *tensors: Tensor, stream: object) -> None:
        count = len(tensors) - len(self.is_batched)
        for i in range(len(tensors[0])):
            inputs = [
                tensor[i, ...] if is_batched else tensor
                for tensor, is_batched in zip(tensors[count:], self.is_batched, strict=True)
            ]
            self.call.run([output[i, ...] for output in tensors[:count]], inputs, stream)

    def backward(self, *arrays: Any, needed: Sequence[bool]) -> list[Any]:
        return self.with_result(*arrays, result=(), needed=needed)

    def with_result(self, *arrays: Any, result: Any, needed: Sequence[bool]) -> list[Any]:
        count = len(arrays) - len(self.is_batched)

        def of_item(cotangents: Any, inputs: Any, result: Any) -> dict[int, Any]:
            if result and self.call.results([spec_of(each) for each in inputs])[1]:
                (result,) = result
            gradients = self.call.gradients(cotangents, inputs, result, needed)
            return {i: each for i, each in enumerate(gradients) if each is not None}

        axes = tuple(0 if is_batched else None for is_batched in self.is_batched)
        found = self.vmap(of_item, (0, axes, 0))(arrays[:count], arrays[count:], result)
        return [
            None if i not in found else found[i] if is_batched else found[i].sum(0)
            for i, is_batched in enumerate(self.is_batched)
        ]
