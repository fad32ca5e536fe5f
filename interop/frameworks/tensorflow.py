"""TensorFlow's eager tensors and variables, on the host."""

import weakref
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from interop.core.native import Tensor
from interop.errors import UnsupportedSourceError
from interop.frameworks import dtype_groups as groups
from interop.frameworks.numpy.native import ADAPTER as NUMPY
from interop.frameworks.numpy.native import read_array
from interop.probes import tensorflow_tapes
from interop.routing.autograd import Autograd
from interop.routing.native import Exports, Framework, mark_tracked

_WITHOUT_DLPACK = [
    name
    for name in (*groups.FLOAT8, *groups.SUB_BYTE)
    if hasattr(tf.dtypes.experimental, name) or hasattr(tf.dtypes, name)
]
_DLPACK_CPU = 1
_EXPORTS = Exports()
_NOT_DENSE = {
    tf.SparseTensor: "a SparseTensor is sparse; call tf.sparse.to_dense first",
    tf.IndexedSlices: "IndexedSlices are sparse; call tf.convert_to_tensor first",
    tf.RaggedTensor: "a RaggedTensor has no single shape; call .to_tensor() first",
}


class _Exported(NamedTuple):
    """Before 2.20, a tensor has no `__dlpack__` of its own."""

    tensor: Any

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU, 0

    def __dlpack__(self, **keywords: Any) -> Any:
        return tf.experimental.dlpack.to_dlpack(self.tensor)


def _is_inexact(obj: Any) -> bool:
    return bool(obj.dtype.is_floating or obj.dtype.is_complex)


def _is_recorded(tensor: Any) -> bool:
    """Runs a trial operation. A tape keeps its gradient function, and an accumulator calls it."""
    if not tf.executing_eagerly():
        return False
    calls = []

    def backward(gradient: Any) -> Any:
        calls.append(gradient)
        return gradient

    unused, kept = [backward], weakref.ref(backward)
    del backward
    _result = tf.custom_gradient(lambda x: (x, unused.pop()))(tensor)  # The record goes with it.
    return kept() is not None or bool(calls)


class _Tapes(Autograd):
    advice = "pass tf.stop_gradient(x), or call this outside the GradientTape"

    def is_tracked(self, obj: Any) -> bool:
        """Whether a tape, or a forward accumulator, is watching it."""
        if not (isinstance(obj, tf.Tensor | tf.Variable) and _is_inexact(obj)):
            return False
        tensor, are_watched = tf.convert_to_tensor(obj), tensorflow_tapes()
        return bool(are_watched([tensor])) if are_watched else _is_recorded(tensor)

    def link_parts(self, result: Any, parts: list[tuple[Any, Any]]) -> Any:
        if not _is_inexact(result):
            return result
        sources = [tf.convert_to_tensor(source) for source, _ in parts]

        def backward(gradient: Any) -> list[Any]:
            dense = tf.convert_to_tensor(gradient)
            return [tf.cast(dense[index], source.dtype) for source, index in parts]

        return tf.custom_gradient(lambda *_: (result, backward))(*sources)

    def link_taken(self, result: Any, obj: Any, index: Tensor, axis: int) -> Any:
        positions = index.numpy().astype(np.int64) % max(obj.shape[axis], 1)
        taken = tf.reshape(tf.gather(obj, positions, axis=axis), result.shape)
        return self.link_parts(result, [(taken, ...)])


class TensorFlow(Framework):
    autograd = _Tapes()

    def read(self, obj: Any, stream: object) -> Tensor:
        for kind, refusal in _NOT_DENSE.items():
            if isinstance(obj, kind):
                raise UnsupportedSourceError(refusal)
        if isinstance(obj, tf.Variable):
            obj = tf.convert_to_tensor(obj)
        tensor = self._read_values(obj, stream)
        return mark_tracked(tensor) if self.autograd.is_tracked(obj) else tensor

    def _read_values(self, obj: Any, stream: object) -> Tensor:
        if tf.is_symbolic_tensor(obj):
            raise UnsupportedSourceError(
                "a symbolic tensor has no data; convert outside tf.function, or use interop.bridge "
                "or interop.custom_op"
            )
        if tf.DeviceSpec.from_string(obj.backing_device).device_type != "CPU":
            raise UnsupportedSourceError(
                "TensorFlow does not wait for the GPU when it exports, so a tensor on "
                f"{obj.backing_device} could be read too early; call .numpy() on it first"
            )
        name = obj.dtype.name
        if name in _WITHOUT_DLPACK:
            with tf.init_scope():  # Flat, since a 0-d tensor would give a scalar.
                return read_array(np.asarray(tf.reshape(obj, [-1])).reshape(obj.shape))
        if name == "string":
            return read_array(np.asarray(obj.numpy(), object))
        if name in groups.QUANTIZED:
            with tf.init_scope(), tf.device("/CPU:0"):
                return self.read(tf.bitcast(obj, name[1:]), stream).view(name)
        if name not in groups.STANDARD:
            raise UnsupportedSourceError(
                f"TensorFlow exports a {name} tensor only as serialised bytes; use "
                "interop.formats.to_tensor_proto"
            )
        producer = obj if hasattr(obj, "__dlpack__") else _Exported(obj)
        return _EXPORTS.recognise(super().read(producer, stream))

    def traits(self, obj: Any, device: Any) -> Any:
        """The tensor that gradients must flow back to."""
        return obj.ref() if obj is not None and self.autograd.is_tracked(obj) else None

    def wrap_with(self, tensor: Tensor, traits: Any) -> Any:
        result = self.wrap(tensor)
        if traits is None:
            return result
        return self.autograd.link_parts(result, [(traits.deref(), ...)])

    def keep(self, obj: Any, device: Any, copy: bool) -> Any:
        return obj if device is None and not copy and not isinstance(obj, tf.Variable) else None

    def as_is(self, obj: Any, tensor: Tensor) -> Any:
        return tf.convert_to_tensor(obj)

    def wrap(self, tensor: Tensor) -> Any:
        name = tensor.dtype.name
        if name in _WITHOUT_DLPACK or name == "string":
            with tf.device("/CPU:0"):
                return tf.convert_to_tensor(NUMPY.wrap(tensor), name)
        if name in groups.QUANTIZED:
            with tf.device("/CPU:0"):
                return tf.bitcast(self.wrap(tensor.view(name[1:])), name)
        return tf.experimental.dlpack.from_dlpack(_EXPORTS.lend(tensor).__dlpack__())


ADAPTER = TensorFlow(
    "tensorflow",
    (tf.Tensor, tf.Variable, *_NOT_DENSE),
    dtypes=(*groups.STANDARD, *groups.QUANTIZED, *_WITHOUT_DLPACK, "string"),
    copied=(*_WITHOUT_DLPACK, "string"),
    alignment=64,
    strides="row-major",
    immutable=True,
    has_traits=True,
)
