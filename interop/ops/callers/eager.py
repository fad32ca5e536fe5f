"""Calls an op on arrays that hold data, with no autodiff: NumPy's, CuPy's and all the others."""

from collections.abc import Sequence
from typing import Any

from interop.api import asarray, convert, empty, framework_of
from interop.errors import CopyRequiredError
from interop.ops import lending
from interop.ops.calls import Call
from interop.ops.specs import Spec, spec_of


def apply(call: Call, inputs: Sequence[Any]) -> Any:
    tensors = [asarray(array) for array in inputs]
    specs, is_single = call.results([spec_of(tensor) for tensor in tensors])
    if (device := lending.common_device(call, tensors)).type == "cuda":
        results = _on_gpu(call, specs, inputs, device.index)
    else:
        results = on_host(call, specs, tensors, inputs[0])
    return results[0] if is_single else tuple(results)


def on_host(call: Call, specs: Sequence[Spec], inputs: Sequence[Any], like: Any) -> list[Any]:
    """The results, in the framework of the array `like`."""
    outputs = [empty(spec.shape, spec.dtype, label=call.name) for spec in specs]
    lending.run(call, outputs, inputs)
    return [shared(output, like=like) for output in outputs]


def shared(tensor: Any, **target: Any) -> Any:
    """For memory that will not be written while the result is in use."""
    try:
        return convert(tensor, copy=False, **target)
    except CopyRequiredError:
        return convert(tensor, **target)


def _on_gpu(call: Call, specs: Sequence[Spec], inputs: Sequence[Any], index: int) -> list[Any]:
    import cupy

    with cupy.cuda.Device(index):
        stream = cupy.cuda.get_current_stream()
        if framework_of(inputs[0]) == "cupy":
            outputs = [cupy.empty(spec.shape, spec.dtype.name) for spec in specs]
        else:
            outputs = [empty(spec.shape, spec.dtype, device="cuda") for spec in specs]
        lending.run(call, outputs, inputs, stream)
    return outputs
