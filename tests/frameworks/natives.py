"""Each framework on its own, without interop: how to make, read, locate and use its tensors."""

import ctypes
import functools
import math
import re

import jax
import numpy as np
import onnx
import onnxruntime as ort
import pyarrow as pa
import tensorflow as tf
import torch

from tests.support import aligned, numpy_dtype

BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}


def release(package):
    return tuple(int(number) for number in re.findall(r"\d+", package.__version__)[:3])


def pack(array):
    bits = BITS[array.dtype.name]
    flat = np.ascontiguousarray(array).reshape(-1, 1).view(np.uint8)
    low_bits = np.unpackbits(flat, axis=1, bitorder="little")[:, :bits]
    return np.packbits(low_bits, axis=None, bitorder="little")


def unpack(raw, dtype, shape):
    bits = BITS[dtype.name]
    flat = np.unpackbits(raw, bitorder="little")[: int(np.prod(shape)) * bits].reshape(-1, bits)
    return np.packbits(flat, axis=1, bitorder="little").view(dtype).reshape(shape)


def raw_bytes(array):
    """The contiguous array's memory, shared."""
    return array.reshape(-1).view(np.uint8)


class NumPy:
    kind = np.ndarray
    operations = (lambda x: x + x, np.copy)

    def make(self, array):
        return array

    def read(self, x):
        return x

    def address(self, x):
        return x.ctypes.data


class Torch:
    kind = torch.Tensor
    operations = (lambda x: x + x, lambda x: x.float(), torch.clone)

    def make(self, array):
        if array.dtype.name == "float4_e2m1fn":
            pairs = pack(array).reshape(*array.shape[:-1], array.shape[-1] // 2)
            return self.make(pairs).view(torch.float4_e2m1fn_x2)
        dtype = getattr(torch, array.dtype.name)
        if array.dtype == np.complex128:
            return torch.from_numpy(array)
        return torch.from_numpy(array.view(f"u{array.itemsize}")).view(dtype)

    def read(self, x):
        name = str(x.dtype).removeprefix("torch.")
        if name == "float4_e2m1fn_x2":
            shape = (*x.shape[:-1], 2 * x.shape[-1])
            return unpack(x.view(torch.uint8).numpy().ravel(), numpy_dtype(name[:-3]), shape)
        if x.dtype == torch.complex128:
            return x.numpy()
        return x.view(getattr(torch, f"uint{8 * x.element_size()}")).numpy().view(numpy_dtype(name))

    def address(self, x):
        return x.data_ptr()


class Jax:
    kind = jax.Array
    operations = (lambda x: x + x, lambda x: x.astype("float32"))

    def make(self, array):
        getattr(jax.numpy, array.dtype.name)
        return jax.device_put(array).block_until_ready()

    def read(self, x):
        return np.asarray(x)

    def address(self, x):
        return x.unsafe_buffer_pointer()


class TensorFlow:
    kind = tf.Tensor
    operations = (lambda x: x + x, tf.logical_not, lambda x: tf.cast(x, "float32"), tf.identity)

    def make(self, array):
        return tf.convert_to_tensor(array)

    def read(self, x):
        return np.asarray(x.numpy())

    def address(self, x):
        return np.asarray(tf.reshape(x, [-1])).ctypes.data


def through_arrow_ipc(x):
    sink = pa.BufferOutputStream()
    pa.ipc.write_tensor(x, sink)
    return pa.ipc.read_tensor(pa.BufferReader(sink.getvalue()))


class Arrow:
    kind = pa.Tensor
    operations = (through_arrow_ipc,)

    def make(self, array):
        x = pa.Tensor.from_numpy(array)
        if x.to_numpy().dtype != array.dtype:  # It turns bool into uint8.
            raise TypeError(array.dtype)
        return x

    def read(self, x):
        return x.to_numpy()

    def address(self, x):
        return x.to_numpy().ctypes.data


@functools.cache
def onnx_session(operator, element_type):
    value = onnx.helper.make_tensor_value_info
    result_type = onnx.TensorProto.FLOAT if operator == "Cast" else element_type
    node = (
        onnx.helper.make_node("Cast", ["x"], ["y"], to=result_type)
        if operator == "Cast"
        else onnx.helper.make_node(operator, ["x", "x"], ["y"])
    )
    graph = onnx.helper.make_graph(
        [node], "g", [value("x", element_type, None)], [value("y", result_type, None)]
    )
    opset = 25 if release(ort) >= (1, 26) else 21
    model = onnx.helper.make_model_gen_version(
        graph, opset_imports=[onnx.helper.make_opsetid("", opset)]
    )
    return ort.InferenceSession(model.SerializeToString())


def run_onnx(operator, x):
    return onnx_session(operator, x.element_type()).run_with_ort_values(["y"], {"x": x})[0]


def onnx_nbytes(x):
    if hasattr(x, "tensor_size_in_bytes"):
        return x.tensor_size_in_bytes()
    dtype = onnx.helper.tensor_dtype_to_np_dtype(x.element_type())
    return -(-math.prod(x.shape()) * BITS.get(dtype.name, 8 * dtype.itemsize) // 8)


class OnnxRuntime:
    kind = ort.OrtValue
    operations = (functools.partial(run_onnx, "Add"), functools.partial(run_onnx, "Cast"))

    def make(self, array):
        element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        x = ort.OrtValue.ortvalue_from_shape_and_type(list(array.shape), element_type)
        raw = pack(array) if array.dtype.name in BITS else raw_bytes(aligned(array))
        assert raw.nbytes == onnx_nbytes(x)
        if raw.nbytes:
            ctypes.memmove(x.data_ptr(), raw.ctypes.data, raw.nbytes)
        return x

    def read(self, x):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(x.element_type())
        nbytes = onnx_nbytes(x)
        raw = np.frombuffer(ctypes.string_at(x.data_ptr(), nbytes) if nbytes else b"", np.uint8)
        if dtype.name in BITS:
            return unpack(raw, dtype, x.shape())
        return raw.view(dtype).reshape(x.shape())

    def address(self, x):
        return x.data_ptr()


NATIVES = {
    "numpy": NumPy(),
    "torch": Torch(),
    "jax": Jax(),
    "tensorflow": TensorFlow(),
    "pyarrow": Arrow(),
    "onnxruntime": OnnxRuntime(),
}
