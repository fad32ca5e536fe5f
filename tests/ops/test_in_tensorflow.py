"""An op in TensorFlow's graphs."""

import numpy as np
import pytest
import tensorflow as tf

import interop
from tests.ops.kernels import W, X, assert_close, dot, exp_and_argmax, square_with_no_backward


def test_one_graph_serves_sizes_that_it_does_not_know():
    @interop.custom_op(
        results=lambda x: interop.Spec((min(x.shape[0], 4), x.shape[1] - 1), x.dtype)
    )
    def corner(out, x):
        interop.copy(out, x[:4, 1:])

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def function(x):
        assert corner(x).shape.as_list() == [None, 2]
        with tf.GradientTape() as tape:
            result = dot(x, w)
        return corner(x), tape.gradient(result, w)

    w = tf.Variable(W)
    for x in X, np.tile(X, (3, 1)):
        cut, gradient = function(x)
        assert_close(cut, x[:4, 1:])
        assert_close(gradient, x.sum(0))


def test_an_unknown_rank_is_refused():
    function = tf.function(
        lambda x: square_with_no_backward(x), input_signature=[tf.TensorSpec(None)]
    )
    with pytest.raises(Exception, match="how many axes"):
        function(X)


def test_a_variable_that_changes_before_the_backward():
    x, w = tf.Variable(X), tf.Variable(W)
    with tf.GradientTape() as tape:
        result = dot(x, w)
    x.assign_add(X)
    assert_close(tape.gradient(result, w), X.sum(0))


def test_a_second_derivative():
    x = tf.Variable(X)
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            values = exp_and_argmax(2 * x)[0]
        first = inner.gradient(values, x)
    assert_close(outer.gradient(first, x), 4 * np.exp(2 * X))


def test_a_tape_may_watch_an_op_with_no_backward_that_it_never_differentiates():
    x = tf.Variable(X)
    with tf.GradientTape(persistent=True):
        assert_close(tf.function(lambda: square_with_no_backward(x))(), X * X)


def test_in_a_dataset():
    rows = tf.data.Dataset.from_tensor_slices(X).map(square_with_no_backward)
    assert_close(np.stack(list(rows)), X * X)
