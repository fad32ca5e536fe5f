"""Calls an op from JAX: by a callback on XLA's own buffers, or at once for plain host arrays."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from interop.api import asarray, convert, empty, from_dlpack
from interop.core.native import Buffer, Device, DType, Tensor
from interop.errors import DTypeError, UnsupportedSourceError
from interop.ops import lending, statics
from interop.ops.callers import eager
from interop.ops.calls import Call, Definition
from interop.ops.specs import Spec, is_inexact, spec_of

try:
    from jax.experimental.buffer_callback import buffer_callback
except ImportError:  # Before JAX 0.6.1.
    buffer_callback = None  # type: ignore[assignment]

_DLPACK_CPU = 1


def apply(call: Call, inputs: Sequence[Any]) -> Any:
    for array in inputs:
        if not isinstance(array.dtype, np.dtype):
            raise UnsupportedSourceError(
                f"{array.dtype} is not a tensor type; for a random key, call jax.random.key_data"
            )
    specs, is_single = call.results([spec_of(array) for array in inputs])
    if any(isinstance(array, jax.core.Tracer) for array in inputs):
        results = _traced(call, specs, is_single, inputs)
    else:
        results = _run(call, specs, inputs)
    return results[0] if is_single else tuple(results)


def jax_dtype(dtype: DType, name: str) -> np.dtype[Any]:
    """JAX's form of a type that the op called `name` takes or gives."""
    if not hasattr(jnp, dtype.name) or dtype.bits < 8:
        raise DTypeError(
            f"{name} uses {dtype}, which JAX cannot pass to or from an op; bitcast it to uint8"
        )
    found: np.dtype[Any] = np.dtype(getattr(jnp, dtype.name))
    if jax.dtypes.canonicalize_dtype(found) != found:
        raise DTypeError(
            f"{name} uses {dtype}, which JAX would narrow while its x64 mode is off; cast it to "
            f"{jax.dtypes.canonicalize_dtype(found)}, or turn on jax_enable_x64"
        )
    return found


def abstract(shape: Sequence[Any], dtype: DType, name: str) -> Any:
    return jax.ShapeDtypeStruct(shape, jax_dtype(dtype, name))  # type: ignore[no-untyped-call]


def _is_plain(array: Any) -> bool:
    if isinstance(array, jax.core.Tracer):
        return False
    device, *others = array.sharding.device_set
    return not others and device.platform == "cpu"


def _run(call: Call, specs: Sequence[Spec], inputs: Sequence[Any]) -> Sequence[Any]:
    for array in inputs:
        jax_dtype(DType(array.dtype), call.name)
    types = [abstract(spec.shape, spec.dtype, call.name) for spec in specs]
    # This spares a compilation for each shape and option.
    if all(map(_is_plain, inputs)) and len({x.device for x in inputs if x.committed}) < 2:
        return eager.on_host(call, specs, inputs, max(inputs, key=lambda x: x.committed))
    key = "jax", statics.key_of(call.options), *specs
    results: Sequence[Any] = call.definition.compiled.get(key, lambda: _callback(call, types))(
        *inputs
    )
    return results


_BLANK = Call(Definition("blank", lambda *tensors: None, ()), {})


def donors(specs: Sequence[Spec], like: Any) -> Sequence[Any]:
    """Unset arrays in huge pages, on the host device of `like`, for a computation's results."""
    if not specs or buffer_callback is None or not _is_plain(like):
        return []
    types = [abstract(spec.shape, spec.dtype, _BLANK.name) for spec in specs]
    allocate = _BLANK.definition.compiled.get(tuple(specs), lambda: _callback(_BLANK, types))
    with jax.debug_nans(False), jax.debug_infs(False):
        return list(allocate(like))


def _callback(call: Call, types: list[Any]) -> Callable[..., Any]:
    def callback(context: Any, outputs: list[Any], *inputs: Any) -> None:
        if outputs[0].__dlpack_device__()[0] == _DLPACK_CPU:
            lending.run_and_revoke(call, _views(outputs, inputs), len(outputs))
            return
        device = Device(f"cuda:{outputs[0].__dlpack_device__()[1]}")
        with ExitStack() as stack:
            stream = _enter_xla_stream(stack, device, context.stream)
            lending.run_and_revoke(call, _views(outputs, inputs), len(outputs), stream)

    callback.__name__ = callback.__qualname__ = call.name
    if buffer_callback is None:
        return jax.jit(partial(_by_pure_callback, call, types))
    return jax.jit(buffer_callback(callback, types, vmap_method="sequential"))


def _enter_xla_stream(stack: ExitStack, device: Device, handle: int) -> Any:
    from interop.backends.cuda.native import lasting_stream

    stream = lending.enter_stream(stack, device, handle)
    # XLA keeps its streams. For one that may be destroyed, we would wait for the whole device.
    lasting_stream(handle, device.index)
    return stream


def _views(outputs: Sequence[Any], inputs: Sequence[Any]) -> list[Tensor]:
    return [_view(each, False) for each in outputs] + [_view(each, True) for each in inputs]


def _view(buffer: Any, readonly: bool) -> Tensor:
    """XLA's capsule says neither that it is read-only, nor that it is on the current stream."""
    found = from_dlpack(buffer.__dlpack__())
    memory = Buffer.wrap(found.data_ptr, found.nbytes, device=found.device, readonly=readonly)
    return Tensor.from_buffer(memory, found.dtype, found.shape)


def _by_pure_callback(call: Call, types: list[Any], *inputs: Any) -> Any:
    """It always gets host arrays, so on a GPU they go back up for the kernel."""

    def on_host(*arrays: Any) -> list[Any]:
        outputs = [np.empty(each.shape, each.dtype) for each in types]
        tensors = [asarray(each) for each in (*outputs, *map(np.asarray, arrays))]
        lending.run_and_revoke(call, tensors, len(outputs))
        return outputs

    def on_gpu(*arrays: Any) -> list[Any]:
        tensors = [asarray(np.asarray(array), device="cuda") for array in arrays]
        outputs = [empty(each.shape, each.dtype, device="cuda") for each in types]
        lending.run_on_stream(call, outputs, tensors, outputs[0].device, 0)
        return [convert(output, "numpy") for output in outputs]

    def through(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arrays: jax.pure_callback(function, types, *arrays, vmap_method="sequential")

    return jax.lax.platform_dependent(*inputs, cuda=through(on_gpu), default=through(on_host))


def _varying_axes(array: Any) -> frozenset[Any]:
    """The axes of a `shard_map` along which the value differs. Older releases do not track them."""
    found: Any = jax.typeof(array) if hasattr(jax, "typeof") else None
    if hasattr(found, "manual_axis_type"):
        return frozenset(found.manual_axis_type.varying)
    return frozenset(getattr(found, "vma", ()))


def _varying(array: Any, axes: frozenset[Any]) -> Any:
    if not (missing := tuple(axes - _varying_axes(array))):
        return array
    lax: Any = jax.lax
    return (
        lax.pcast(array, missing, to="varying")
        if hasattr(lax, "pcast")
        else lax.pvary(array, missing)
    )


def _traced(
    call: Call, specs: Sequence[Spec], is_single: bool, inputs: Sequence[Any]
) -> Sequence[Any]:
    # JAX takes a callback's results to be the same on every device, and would not sum gradients.
    axes = frozenset().union(*map(_varying_axes, inputs))
    inputs = [_varying(array, axes) for array in inputs]

    def run(*arrays: Any) -> tuple[Any, ...]:
        arrays = tuple(map(jnp.asarray, arrays))  # `jax.grad` passes on what it was given.
        return tuple(_varying(result, axes) for result in _run(call, specs, arrays))

    if not any(is_inexact(spec.dtype) for spec in specs):
        return run(*map(jax.lax.stop_gradient, inputs))

    def forward(*primals: Any) -> tuple[Any, Any]:
        arrays = [jnp.asarray(getattr(primal, "value", primal)) for primal in primals]
        results = differentiable(*arrays)
        # Only a tree's structure stays static on its way to the backward.
        needed = [() if getattr(primal, "perturbed", True) else None for primal in primals]
        return results, (arrays, results if call.needs_result else (), needed)

    def backward(saved: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
        arrays, results, marks = saved
        needed = [
            mark is not None and is_inexact(array.dtype)
            for mark, array in zip(marks, arrays, strict=True)
        ]
        dense = [
            _varying(_dense(cotangent, spec, call.name), axes)
            for cotangent, spec in zip(cotangents, specs, strict=True)
        ]
        result = results[0] if results and is_single else results
        gradients = call.gradients([_conjugate(each) for each in dense], arrays, result, needed)
        return tuple(
            None if gradient is None else _varying(_like(_conjugate(gradient), array), axes)
            for gradient, array in zip(gradients, arrays, strict=True)
        )

    def differentiable(*arrays: Any, knows_needed: bool = True) -> Sequence[Any]:
        function = jax.custom_vjp(run)
        function.defvjp(forward, backward, symbolic_zeros=knows_needed)
        try:
            return function(*arrays)
        except NotImplementedError as error:  # A `shard_map` outside jit lacks symbolic zeros.
            if not knows_needed or "symbolic_zeros" not in str(error):
                raise
        return differentiable(*arrays, knows_needed=False)

    return differentiable(*inputs)


def _dense(cotangent: Any, spec: Spec, name: str) -> Any:
    if isinstance(cotangent, jax.custom_derivatives.SymbolicZero) or not is_inexact(spec.dtype):
        return jnp.zeros(spec.shape, jax_dtype(spec.dtype, name))
    return cotangent


def _conjugate(array: Any) -> Any:
    """A backward follows torch and TensorFlow, whose complex gradients are conjugate to JAX's."""
    return jnp.conj(array) if jnp.iscomplexobj(array) else array


def _like(gradient: Any, source: Any) -> Any:
    """With its input's type, which on a mesh with explicit axes includes the sharding."""
    gradient = jnp.asarray(gradient if jnp.iscomplexobj(source) else gradient.real, source.dtype)
    reshard = getattr(jax.sharding, "reshard", None)
    if reshard and jax.typeof(gradient).sharding.spec != jax.typeof(source).sharding.spec:
        return reshard(gradient, jax.typeof(source).sharding)
    return gradient
