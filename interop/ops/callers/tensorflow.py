"""Calls an op from TensorFlow, on the CPU."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from interop.errors import DTypeError, LayoutError
from interop.ops.callers import eager
from interop.ops.calls import Call, refusing_backward
from interop.ops.specs import Spec, is_inexact, spec_of

# Stand-ins for sizes that a graph does not know. The last two have many divisors.
_TRIAL_SIZES = (1, 6720, 13440)


def apply(call: Call, inputs: Sequence[Any]) -> Any:
    tensors = [tf.convert_to_tensor(each) for each in inputs]  # A variable may change later.
    types, is_single = _result_types(call, tensors)

    def with_gradient(*tensors: Any) -> tuple[Any, Any]:
        def backward(*cotangents: Any) -> list[Any]:
            # These are the results that the caller got, so a second derivative follows them.
            dense = [
                tf.convert_to_tensor(cotangent)
                if cotangent is not None and is_inexact(result.dtype)
                else tf.zeros_like(result)
                for cotangent, result in zip(cotangents, results, strict=True)
            ]
            return _gradients(call, dense, tensors, results[0] if is_single else tuple(results))

        return _run(call, types, tensors), backward

    results = tf.custom_gradient(with_gradient)(*tensors)
    return results[0] if is_single else tuple(results)


def _gradients(call: Call, cotangents: list[Any], inputs: Sequence[Any], result: Any) -> list[Any]:
    needed = [is_inexact(tensor.dtype) for tensor in inputs]
    if call.definition.backward is None:
        gradients = apply(refusing_backward(call.name, len(inputs)), [*inputs, *cotangents])
    else:
        gradients = call.gradients(cotangents, inputs, result, needed)
    return [
        tf.cast(gradient, tensor.dtype) if is_needed and gradient is not None else None
        for gradient, tensor, is_needed in zip(gradients, inputs, needed, strict=True)
    ]


def _run(call: Call, types: list[Any], inputs: Sequence[Any]) -> list[Any]:
    def compute(*tensors: Any) -> list[Any]:
        values = [tf.stop_gradient(tensor) for tensor in tensors]
        specs, _ = call.results([spec_of(each) for each in values])
        return eager.on_host(call, specs, values, values[0])

    with tf.device("/CPU:0"):
        if tf.executing_eagerly():
            return compute(*inputs)
        # `numpy_function` would copy both ways.
        results = tf.py_function(compute, inputs, [each.dtype for each in types])
    return [
        tf.ensure_shape(result, each.shape) for result, each in zip(results, types, strict=True)
    ]


def _result_types(call: Call, inputs: Sequence[Any]) -> tuple[list[Any], bool]:
    """As TensorSpecs. A size that depends on an unknown size is unknown too."""
    if any(tensor.shape.rank is None for tensor in inputs):
        raise LayoutError(
            f"{call.name} must know how many axes each input has; use tf.ensure_shape"
        )
    if all(tensor.shape.is_fully_defined() for tensor in inputs):
        specs, is_single = call.results([spec_of(tensor) for tensor in inputs])
        return [tf.TensorSpec(spec.shape, _dtype(call, spec)) for spec in specs], is_single
    trials = []
    for trial in _TRIAL_SIZES:
        given = [
            Spec([trial if size is None else size for size in tensor.shape], tensor.dtype)
            for tensor in inputs
        ]
        try:
            specs, is_single = call.results(given)
            trials.append(specs)
        except Exception as error:  # The op may refuse this size in any way.
            if not trials and trial == _TRIAL_SIZES[-1]:
                error.add_note(f"{trial} stands for a size that tf.function does not know")
                raise
    types = []
    for specs in map(list, zip(*trials, strict=True)):
        sizes = zip(*(spec.shape for spec in specs), strict=True)
        shape = [each[0] if len(each) > 1 and len(set(each)) == 1 else None for each in sizes]
        types.append(tf.TensorSpec(shape, _dtype(call, specs[0])))
    return types, is_single


def _dtype(call: Call, spec: Spec) -> Any:
    try:
        return tf.as_dtype(spec.dtype.name)
    except TypeError:
        raise DTypeError(f"{call.name} gives {spec.dtype}, which TensorFlow lacks") from None
