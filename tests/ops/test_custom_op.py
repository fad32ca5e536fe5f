"""What a `custom_op` does in every framework, eager and compiled."""

import copy
import enum
import gc
import pickle
import weakref

import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import interop
from interop import Spec, errors
from tests.ops.kernels import (
    MODES,
    W,
    X,
    assert_close,
    dot,
    exp_and_argmax,
    scale,
    square_with_no_backward,
)
from tests.support import numpy_dtype


def test_the_result_is_the_callers_own_kind_of_array(mode):
    result = mode.run(lambda x, w: scale(dot(x, w), factor=3), X, W)
    assert type(result) is type(mode.array(X))
    assert_close(result, X @ W * 3)


@pytest.mark.parametrize("make", [np.array, interop.asarray, pa.Tensor.from_numpy])
def test_frameworks_without_autodiff(make):
    result = scale(make(X), factor=2)
    assert type(result) is type(make(X))
    assert_close(interop.convert(result, "numpy"), X * 2)


def test_gradients(mode):
    for_x, for_w = mode.gradients(lambda x, w: scale(dot(x, w), factor=3), X, W)
    assert_close(for_x, np.tile(W * 3, (2, 1)))
    assert_close(for_w, X.sum(0) * 3)


def test_several_results_and_a_backward_that_uses_them(mode):
    values, positions = mode.run(exp_and_argmax, X)
    assert_close(values, np.exp(X))
    assert np.asarray(positions).tolist() == [2, 2]
    assert_close(mode.gradients(lambda x: exp_and_argmax(x)[0], X)[0], np.exp(X))


def recorder(seen):
    @interop.custom_op(results=lambda x: x)
    def record(out, x, stream):
        seen.update(out=out.data_ptr, x=x.data_ptr, stream=stream, kept=(out, x))
        seen["forms"] = [(each.readonly, each.is_contiguous) for each in (out, x)]
        interop.copy(out, x)

    return record


def test_the_kernel_works_on_the_callers_own_memory(mode):
    x, record = mode.array(np.ones((64, 64), "float32")), recorder(seen := {})
    result = mode.prepare(lambda x: record(x))(x)
    addresses = [interop.asarray(each).data_ptr for each in (result, x)]
    assert addresses == [seen["out"], seen["x"]]
    assert seen["forms"] == [(False, True), (True, True)] and seen["stream"] is None


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_only_an_input_that_is_not_row_major_is_copied(make):
    x, record = make(X), recorder(seen := {})
    result = record(x[1:])
    assert [interop.asarray(each).data_ptr for each in (result, x[1:])] == [seen["out"], seen["x"]]
    assert_close(record(x.T), X.T)
    assert seen["x"] != interop.asarray(x).data_ptr and seen["forms"][1] == (True, True)


def test_a_kept_tensor_is_whole_or_raises(mode):
    record = recorder(seen := {})
    mode.run(lambda x: record(x + 1) * 2, X)
    gc.collect()
    for tensor in seen["kept"]:
        if mode is MODES["jax.jit"]:
            with pytest.raises(errors.MoveError, match="lent to a kernel that has returned"):
                tensor.tolist()
        else:
            is_torchs_result = tensor is seen["kept"][0] and mode.array is torch.tensor
            assert tensor.readonly != is_torchs_result
            assert_close(tensor.numpy(), X + 1)


def test_an_exception_reaches_the_caller_with_its_message(mode):
    @interop.custom_op(results=lambda x: x)
    def failing(out, x):
        view = x.numpy()
        raise KeyError(f"no table for {view.size} values")

    with pytest.raises(Exception, match="no table for 6 values"):
        mode.run(failing, X)
    assert_close(mode.run(lambda x: scale(x, factor=2), X), X * 2)


def test_an_op_with_no_backward_is_never_a_constant(mode):
    with pytest.raises(Exception, match="square_with_no_backward has no backward"):
        mode.gradients(lambda x: square_with_no_backward(x) + x, X)


# A tape outside a tf.function differentiates all of it, as it does TensorFlow's own ops.
@pytest.mark.parametrize("mode", [name for name in MODES if name != "tf.function"], indirect=True)
def test_an_op_with_no_backward_may_stand_beside_the_gradients_path(mode):
    constant = mode.array(X)
    assert_close(mode.gradients(lambda x: square_with_no_backward(constant) * x, X)[0], X * X)


def with_backward(backward):
    @interop.custom_op(results=lambda x, y: x)
    def add(out, x, y):
        np.add(x.numpy(), y.numpy(), out=out.numpy())

    add.backward(backward)
    return add


@pytest.mark.parametrize("mode", ["torch", "jax", "tensorflow"], indirect=True)
@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda grad, x, y: grad, "each of its 2 inputs, but gave 1"),
        (lambda grad, x, y: (grad, grad[0]), r"input 1 of add has shape \(3,\)"),
        (lambda grad, x, y: (1.0, grad), "input 0 of add is a float"),
    ],
)
def test_a_wrong_gradient_is_refused(mode, backward, message):
    with pytest.raises(errors.InteropError, match=message):
        mode.gradients(with_backward(backward), X, X)


@pytest.mark.parametrize("mode", ["torch", "torch.compile", "jax.jit"], indirect=True)
def test_the_backward_learns_which_gradients_are_needed(mode):
    asked = []
    add = with_backward(lambda grad, x, y, *, needed: asked.append(needed) or (None, grad))
    constant = mode.array(X)
    assert_close(mode.gradients(lambda y: add(constant, y), X)[0], np.ones_like(X))
    assert set(asked) == {(False, True)}


@pytest.mark.parametrize("mode", ["torch", "jax.jit", "tensorflow"], indirect=True)
def test_one_complex_backward_suits_every_convention(mode):
    @interop.custom_op(results=lambda z: z)
    def rotate(out, z):
        np.multiply(z.numpy(), 1j, out=out.numpy())

    rotate.backward(lambda grad, z: grad * -1j)
    real = tf.math.real if mode is MODES["tensorflow"] else lambda z: z.real
    z = np.array([1 + 2j, 3 - 1j], "complex64")
    (expected,) = mode.gradients(lambda z: real(z * 1j * z), z)
    assert_close(mode.gradients(lambda z: real(rotate(z) * z), z)[0], np.asarray(expected))


class Rounding(enum.Enum):
    UP = np.ceil
    DOWN = np.floor


@interop.custom_op(results=lambda x, *, repeats: Spec((repeats, *x.shape), x.dtype))
def repeated(out, x, *, repeats=2, offsets=(0,), rounding=None):
    values = x.numpy() + sum(offsets)
    out.numpy()[...] = values if rounding is None else rounding.value(values)


def test_options_have_defaults_and_need_not_be_numbers(mode):
    first, second = mode.run(
        lambda x: (repeated(x), repeated(x, repeats=1, offsets=[1, 2], rounding=Rounding.UP)), X
    )
    assert_close(first, [X, X])
    assert_close(second, [np.ceil(X + 3)])


def test_options_that_are_equal_but_not_the_same_are_told_apart(mode):
    @interop.custom_op(results=Spec((), "int32"))
    def length(out, x, *, value):
        interop.copy(out, len(repr(value)))

    found = mode.run(lambda x: [length(x, value=each) for each in (0, 0.0, -0.0, False)], X)
    assert [int(each) for each in found] == [1, 3, 4, 5]


@pytest.mark.parametrize("mode", ["torch", "jax.jit", "tf.function"], indirect=True)
@pytest.mark.parametrize("shape", [(), (0, 3)])
@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "complex64"])
def test_odd_shapes_and_types(mode, shape, dtype):
    x = interop.convert(np.ones(shape, numpy_dtype(dtype)), like=mode.array(X))
    result = interop.asarray(mode.prepare(recorder({}))(x))
    assert (result.shape, result.dtype, result.tolist()) == (shape, dtype, np.ones(shape).tolist())


def test_numpy_arrays_mix_with_any_framework(mode):
    assert_close(mode.gradients(lambda x: dot(x, W), X)[0], np.tile(W, (2, 1)))


def op_giving(results, kernel=lambda out, x: None):
    return interop.custom_op(results=results)(kernel)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: scale(X), TypeError, "needs the keyword argument 'factor'"),
        (lambda: scale(X, factor=1, by=2), TypeError, "no keyword argument 'by'"),
        (lambda: scale(X, factor=1, stream=0), TypeError, "takes no stream="),
        (lambda: scale(X, 2, factor=1), TypeError, "pass other values by keyword"),
        (lambda: scale([X], factor=1), TypeError, "one is a list"),
        (lambda: scale(factor=1), TypeError, "needs a tensor argument"),
        (lambda: scale(X, factor=torch.ones(())), TypeError, "pass tensors by position"),
        (lambda: scale(X, factor={"a": [X]}), TypeError, "pass tensors by position"),
        (lambda: scale(X, factor={1}), TypeError, "must be hashable"),
        (lambda: dot(torch.tensor(X), jnp.array(W)), TypeError, "of jax and torch"),
        (lambda: dot(torch.tensor(X), torch.ones(3, device="meta")), RuntimeError, "one device"),
        (lambda: scale(torch.ones(2).to_sparse(), factor=1), TypeError, "sparse"),
        (lambda: op_giving(lambda x: x.shape)(X), TypeError, "must be given as interop.Spec"),
        (lambda: op_giving(())(X), TypeError, "has no results"),
        (lambda: op_giving(Spec(1, "string"))(X), TypeError, "cannot return string"),
        (lambda: op_giving(Spec(1, "int64"))(jnp.ones(1)), TypeError, "jax_enable_x64"),
        (lambda: op_giving(Spec(1, "float8_e3m4"))(torch.ones(1)), TypeError, "has no plain"),
        (lambda: op_giving(lambda x: x, lambda out, x: x.numpy() * 2)(X), TypeError, "returned an"),
        (lambda: op_giving(lambda x: x, lambda out, x: interop.copy(x, 0))(X), ValueError, "read-"),
        (lambda: op_giving(lambda x: x, None), TypeError, "must be a function"),
        (lambda: Spec((2, -1), "int8"), ValueError, "not -1"),
        (lambda: Spec((2.0,), "int8"), ValueError, "not 2.0"),
        (lambda: Spec((None,), "int8"), ValueError, "not None"),
    ],
)
def test_a_mistake_is_named(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, errors.InteropError)


@pytest.mark.parametrize(
    "call",
    [
        lambda convert: convert(torch.ones(2, requires_grad=True)),
        lambda convert: MODES["tensorflow"].gradients(convert, X),
        lambda convert: MODES["jax.jit"].run(convert, X),
        lambda convert: torch.vmap(convert)(torch.ones(2, 2)),
        lambda convert: make_fx(convert)(torch.ones(2)),
        lambda convert: MODES["tf.function"].run(convert, X),
    ],
)
def test_where_convert_cannot_go_it_points_here(call):
    with pytest.raises(Exception, match=r"use interop\.bridge or interop\.custom_op"):
        call(lambda x: interop.convert(x, "numpy"))


def test_an_op_is_copied_and_pickled_as_a_function_is():
    assert copy.deepcopy(scale) is scale is pickle.loads(pickle.dumps(scale))
    assert (scale.__name__, scale.__module__) == ("scale", "tests.ops.kernels")


def test_eager_calls_keep_neither_the_op_nor_its_arrays_alive():
    def fill(out, x):
        interop.copy(out, x)

    op, x = op_giving(lambda x: x, fill), torch.ones(2, requires_grad=True)
    kernel, result = weakref.ref(fill), weakref.ref(op(x))
    assert result() is None
    del op, fill
    gc.collect()
    assert kernel() is None
