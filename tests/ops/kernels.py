"""Ops that the tests share, and one way to run and differentiate a function in each mode."""

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
import torch

import interop

X = np.arange(1, 7, dtype="float32").reshape(2, 3) / 4
W = np.array([2, -1, 0.5], "float32")


@interop.custom_op(results=lambda x, **_: x)
def scale(out, x, *, factor):
    np.multiply(x.numpy(), factor, out=out.numpy())


@scale.backward
def _(grad, x, *, factor):
    return scale(grad, factor=factor)


@interop.custom_op(results=lambda x, w: interop.Spec(x.shape[:-1], x.dtype))
def dot(out, x, w):
    out.numpy()[...] = x.numpy() @ w.numpy()


@dot.backward
def _(grad, x, w):
    products = grad[..., None] * x
    for _ in x.shape[:-1]:
        products = (
            tf.reduce_sum(products, 0)
            if isinstance(x, (tf.Tensor, tf.Variable))
            else products.sum(0)
        )
    return grad[..., None] * w, products


@interop.custom_op(results=lambda x: (x, interop.Spec(x.shape[:-1], "int32")))
def exp_and_argmax(values, positions, x):
    values.numpy()[...], positions.numpy()[...] = np.exp(x.numpy()), x.numpy().argmax(-1)


@exp_and_argmax.backward
def _(grad, _, x, *, result):
    return grad * result[0]


@interop.custom_op(results=lambda x: x)
def square_with_no_backward(out, x):
    np.square(x.numpy(), out=out.numpy())


class Torch:
    array = staticmethod(torch.tensor)

    def __init__(self, compiled):
        self.compiled = compiled

    def prepare(self, function):
        if not self.compiled:
            return function
        torch.compiler.reset()
        return torch.compile(lambda *x: function(*x), fullgraph=True, backend="aot_eager")

    def run(self, function, *arrays):
        return self.prepare(function)(*map(self.array, arrays))

    def gradients(self, function, *arrays):
        inputs = [torch.tensor(array, requires_grad=True) for array in arrays]
        return torch.autograd.grad(self.prepare(function)(*inputs).sum(), inputs)


class Jax:
    array = staticmethod(jnp.array)

    def __init__(self, compiled):
        self.prepare = jax.jit if compiled else lambda function: function

    def run(self, function, *arrays):
        return jax.block_until_ready(
            self.prepare(lambda *x: function(*x))(*map(self.array, arrays))
        )

    def gradients(self, function, *arrays):
        return self.run(jax.grad(lambda *x: function(*x).sum(), range(len(arrays))), *arrays)


class TensorFlow:
    array = staticmethod(tf.constant)

    def __init__(self, compiled):
        self.compiled = compiled

    def prepare(self, function):
        return tf.function(lambda *x: function(*x)) if self.compiled else function

    def run(self, function, *arrays):
        return self.prepare(function)(*map(self.array, arrays))

    def gradients(self, function, *arrays):
        inputs = list(map(self.array, arrays))
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            total = tf.reduce_sum(self.prepare(function)(*inputs))
        return tape.gradient(total, inputs)


MODES = {
    "torch": Torch(False),
    "torch.compile": Torch(True),
    "jax": Jax(False),
    "jax.jit": Jax(True),
    "tensorflow": TensorFlow(False),
    "tf.function": TensorFlow(True),
}


def assert_close(actual, expected):
    actual = actual.detach() if isinstance(actual, torch.Tensor) else actual
    assert tuple(actual.shape) == np.shape(expected)
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-5, atol=1e-6)
