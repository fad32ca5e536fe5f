"""Gradients flow from TensorFlow to TensorFlow, as they do through its own operations."""

import numpy as np
import pytest
import tensorflow as tf

import interop

CALLS = {
    "copy": (lambda x: interop.convert(x, "tensorflow", copy=True), tf.identity),
    "cast": (
        lambda x: interop.convert([x], "tensorflow", dtype="float64")[0],
        lambda x: tf.cast(x, "float64"),
    ),
    "take": (
        lambda x: interop.take(x, [[2, -1]], axis=1),
        lambda x: tf.gather(x, [[2, 2]], axis=1),
    ),
    "stack": (lambda x: interop.stack([x, x * x], axis=1), lambda x: tf.stack([x, x * x], 1)),
    "concat": (lambda x: interop.concat([x[:1], x]), lambda x: tf.concat([x[:1], x], 0)),
}


def gradient(call, prepare):
    w = tf.Variable(np.arange(6, dtype="f4").reshape(2, 3))
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(call(prepare(w)) ** 2)
    return tf.convert_to_tensor(tape.gradient(loss, w)).numpy().tolist()


@pytest.mark.parametrize("prepare", [lambda w: w, lambda w: w * 2], ids=["variable", "tensor"])
@pytest.mark.parametrize("name", CALLS)
def test_gradients_are_those_of_tensorflows_own_call(name, prepare):
    ours, theirs = CALLS[name]
    assert gradient(ours, prepare) == gradient(theirs, prepare)
