"""An op under JAX's transforms."""

import jax
import jax.numpy as jnp
import pytest
from jax.test_util import check_grads

import interop
from interop import errors
from interop.ops.callers import jax as caller
from tests.ops.kernels import (
    W,
    X,
    assert_close,
    dot,
    exp_and_argmax,
    scale,
    square_with_no_backward,
)
from tests.support import run_python


def mapped(dot):
    return lambda x, w: jax.vmap(dot, (1, None))(jnp.stack([x, 2 * x], 1), w)


def scanned(dot):
    return lambda x, w: jax.lax.scan(lambda w, row: (w * dot(row, w), None), w, x)[0]


def per_example(dot):
    return lambda x, w: jax.vmap(jax.grad(dot, 1), (0, None))(x, w) * w


def branched(dot):
    return lambda x, w: jax.lax.cond(x[0, 0] > 0, dot, lambda x, w: x[:, 0], x, w)


@pytest.mark.parametrize("transform", [mapped, scanned, per_example, branched, jax.checkpoint])
def test_values_and_gradients_under_a_transform(transform):
    def outcome(dot):
        function = transform(lambda x, w: dot(x, w))
        return jax.jit(jax.value_and_grad(lambda *x: (function(*x) ** 2).sum(), (0, 1)))(X, W)

    jax.tree.map(assert_close, outcome(dot), outcome(jnp.matmul))


def test_second_derivatives_match_finite_differences():
    def function(x):
        return exp_and_argmax(scale(jnp.asarray(x), factor=0.5))[0]

    check_grads(function, (X,), order=2, modes=["rev"], atol=1e-2, rtol=1e-2, eps=1e-2)


def test_derivatives_that_we_cannot_give_raise():
    @interop.custom_op(results=lambda x: x)
    def cube(out, x):
        out.numpy()[...] = x.numpy() ** 3

    cube.backward(lambda grad, x: 3 * grad * square_with_no_backward(x))
    assert jax.grad(cube)(2.0) == 12
    with pytest.raises(errors.GradientError, match="A second derivative needs"):
        jax.grad(jax.grad(cube))(2.0)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(cube, (2.0,), (1.0,))


def test_an_op_that_gives_only_integers_needs_no_backward():
    @interop.custom_op(results=interop.Spec((), "int32"))
    def argmax(out, x):
        interop.copy(out, x.numpy().argmax())

    assert_close(jax.jacfwd(lambda w: w[argmax(w)])(jnp.array(W)), [1, 0, 0])


@pytest.mark.parametrize("view", [lambda x: x[1:], lambda x: x.numpy()], ids=["Tensor", "NumPy"])
def test_a_kernel_that_keeps_a_view_of_xlas_memory_fails(view):
    kept = []
    op = interop.custom_op(results=lambda x: x)(lambda out, x: kept.append(view(x)))
    with pytest.raises(Exception, match="kept a view of one of its arguments"):
        jax.jit(op)(X).block_until_ready()
    if isinstance(kept[0], interop.Tensor):
        with pytest.raises(errors.MoveError):
            kept[0].tolist()


def test_a_view_that_is_only_garbage_is_no_error():
    @interop.custom_op(results=lambda x: x)
    def untidy(out, x):
        cycle = [x.numpy()]
        cycle.append(cycle)
        interop.copy(out, x)

    assert_close(jax.jit(untidy)(X), X)


def test_what_xla_cannot_lend_is_refused():
    with pytest.raises(errors.DTypeError, match="int4"):
        jax.jit(lambda x: scale(x.astype("int4"), factor=1))(X)
    with pytest.raises(errors.UnsupportedSourceError, match="key_data"):
        scale(jax.random.key(0), factor=1)


def test_a_jax_with_no_buffer_callback(monkeypatch):
    monkeypatch.setattr(caller, "buffer_callback", None)
    function = jax.jit(jax.vmap(jax.grad(lambda w: (scale(w, factor=7.5) ** 2).sum())))
    assert "pure_callback" in str(jax.make_jaxpr(function)(X))
    assert_close(function(X), 2 * 7.5**2 * X)


def test_on_several_devices():
    assert run_python("-m", "tests.ops.on_jax_devices") == "passed\n"
