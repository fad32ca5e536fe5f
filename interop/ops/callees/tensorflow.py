"""A TensorFlow function or Keras layer, on the CPU."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from interop.api import convert
from interop.core.native import Tensor
from interop.ops import arguments
from interop.ops.arguments import Outline
from interop.ops.callees.callee import Callee, Described, Flat
from interop.ops.specs import Spec, is_inexact, spec_of


class InTensorFlow(Callee):
    def evaluate(self, given: Outline, inputs: Sequence[Spec]) -> Described:
        found: list[Described] = []

        def function(*tensors: Any) -> None:
            results: list[Any] = []
            outline = arguments.split(self.call(given, tensors), results)
            for each in results:
                each.shape.assert_is_fully_defined()
            found.append((outline, [spec_of(each) for each in results]))

        types = [tf.TensorSpec(spec.shape, spec.dtype.name) for spec in inputs]
        tf.function(function, autograph=False).get_concrete_function(*types)
        return found[-1]

    def copies(self, inputs: Sequence[Tensor]) -> list[Any]:
        return [convert(tensor, "tensorflow", device="cpu", copy=True) for tensor in inputs]

    def derivative(self, function: Flat, needed: Sequence[bool], *arrays: Any) -> Sequence[Any]:
        inputs = arrays[: len(needed)]
        varied = [each for each, is_needed in zip(inputs, needed, strict=True) if is_needed]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(varied)
            results = function(*inputs)
            self.check_recorded(results, tf.is_tensor)
            results = [tf.convert_to_tensor(each) for each in results]
        cotangents, saved = arrays[len(needed) :][: len(results)], arrays[-len(results) :]
        again = [tf.stop_gradient(each) for each in results]
        self.check_repeated(again, [tf.stop_gradient(each) for each in saved], exact=False)
        pairs = [
            pair for pair in zip(results, cotangents, strict=True) if is_inexact(pair[0].dtype)
        ]
        gradients = tape.gradient(
            [result for result, _ in pairs],
            varied,
            [tf.cast(cotangent, result.dtype) for result, cotangent in pairs],
            unconnected_gradients="zero",
        )
        return [tf.convert_to_tensor(each) for each in gradients]
