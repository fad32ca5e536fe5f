"""A function of each framework, called from each of the others."""

import collections
import copy
import dataclasses
import enum
import itertools
import operator
import pickle
import types

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.utils.parametrizations import spectral_norm

import interop
from interop import Spec, errors
from tests.ops.kernels import MODES, W, X, assert_close

TANH = {"jax": jnp.tanh, "torch": torch.tanh, "tensorflow": tf.tanh, "numpy": np.tanh}
Pair = collections.namedtuple("Pair", "value label")
from_jax = pytest.mark.parametrize("mode", ["jax", "jax.jit"], indirect=True)
from_torch = pytest.mark.parametrize("mode", ["torch", "torch.compile"], indirect=True)


@dataclasses.dataclass
class Batch:
    x: object
    shift: float


def layer_in(framework):
    def layer(batch, params, *, gain):
        value = gain * TANH[framework](batch.x * params["w"][0] + batch.shift)
        return {"z": Pair(value, 7), "a": [batch.x > 1, None]}

    def results(batch, params, *, gain):
        return {"z": Pair(batch.x, 7), "a": [Spec(batch.x.shape, "bool"), None]}

    def backward(grad, batch, params, *, gain, result):
        inner = grad["z"].value * (gain - result["z"].value ** 2 / gain)
        return Batch(inner * params["w"][0], None), {"w": [(inner * batch.x).sum(0)]}

    if framework == "numpy":
        return interop.bridge(layer, framework, results=results, backward=backward)
    return interop.bridge(layer, framework)


@pytest.mark.parametrize("framework", TANH)
def test_trees_and_gradients_cross(mode, framework):
    layer = layer_in(framework)

    def function(x, w):
        return layer(Batch(x, 0.5), {"w": [w]}, gain=2)

    result, values = mode.run(function, X, W), np.tanh(X * W + 0.5)
    assert type(result["z"].value) is type(result["a"][0]) is type(mode.array(X))
    assert (result["z"].label, result["a"][1]) == (7, None)
    assert_close(result["z"].value, 2 * values)
    assert_close(result["a"][0], X > 1)
    for_x, for_w = mode.gradients(lambda x, w: function(x, w)["z"].value, X, W)
    assert_close(for_x, 2 * (1 - values**2) * W)
    assert_close(for_w, (2 * (1 - values**2) * X).sum(0))


@pytest.mark.parametrize("framework", TANH)
def test_numpy_calls_any(framework):
    result = layer_in(framework)(Batch(X, 0), {"w": [W]}, gain=1)["z"].value
    assert type(result) is np.ndarray
    assert_close(result, np.tanh(X * W))


@pytest.mark.parametrize("framework", ["jax", "tensorflow"])
def test_second_derivatives_in_torch(framework):
    function = interop.bridge(lambda x, w: TANH[framework](x * w) * x, framework)
    inputs = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in (X, W)]
    with jax.enable_x64():
        assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_third_derivatives_in_jax():
    function = interop.bridge(lambda x: x**4, "torch")
    assert jax.jit(jax.grad(jax.grad(jax.grad(function))))(2.0) == 48


def test_a_numpy_function_has_only_the_derivatives_that_it_was_given():
    sine = interop.bridge(np.sin, "numpy", results=lambda x: x)
    with pytest.raises(errors.GradientError, match="sin has no backward"):
        jax.grad(sine)(1.0)
    sine.backward(lambda grad, x: grad * np.cos(x))
    assert_close(jax.grad(sine)(1.0), np.cos(1))
    with pytest.raises(errors.GradientError, match="the backward of sin has no backward"):
        jax.grad(jax.grad(sine))(1.0)


@pytest.mark.parametrize(
    ("mode", "framework"), [("torch", "jax"), ("jax", "torch")], indirect=["mode"]
)
def test_complex_gradients_follow_the_callers_convention(mode, framework):
    def function(z):
        return z * z * (1 + 2j)

    bridged, z = interop.bridge(function, framework), np.array([1 + 2j, 3 - 1j], "complex64")
    (expected,) = mode.gradients(lambda z: (function(z) * z).imag, z)
    assert_close(mode.gradients(lambda z: (bridged(z) * z).imag, z)[0], np.asarray(expected))


@from_torch
def test_a_jax_function_that_returns_its_argument_or_a_constant(mode):
    constant = jnp.array(W)
    function = mode.prepare(interop.bridge(lambda x: (x, x, constant), "jax"))
    x = torch.tensor(X)
    first, second, third = function(x)
    first.zero_(), third.zero_()
    for each in x, second:
        assert_close(each, X)
    for each in constant, function(x)[2]:
        assert_close(each, W)


@from_jax
def test_a_torch_function_that_writes_keeps_and_returns_what_it_has(mode):
    kept, constant = [], torch.tensor(W)

    def function(x):
        kept.append(x)
        return x.mul_(2), constant

    bridged, x = interop.bridge(function, "torch"), jnp.array(X)
    doubled, fixed = jax.block_until_ready(mode.prepare(lambda x: bridged(x))(x))
    assert_close(kept[-1], 2 * X)
    kept[-1].zero_(), constant.zero_()
    for found, expected in (x, X), (doubled, 2 * X), (fixed, W):
        assert_close(found, expected)
    assert_close(mode.gradients(lambda x: bridged(x)[0], X)[0], np.full_like(X, 2))


def test_a_numpy_function_that_writes_to_its_argument(mode):
    function = interop.bridge(lambda x: np.negative(x, out=x), "numpy", results=lambda x: x)
    x = mode.array(X)
    assert_close(mode.prepare(lambda x: function(x) - x)(x), -2 * X)
    assert_close(x, X)


def test_a_jax_function_that_needs_values_and_keeps_its_argument():
    kept = []

    def function(x):
        kept.append(x)
        return x * x if x.sum() > 0 else -x

    with pytest.raises(jax.errors.TracerBoolConversionError) as caught:
        interop.bridge(function, "jax")(torch.tensor(X))
    assert "results=" in caught.value.__notes__[-1]
    x = torch.tensor(X, requires_grad=True)
    result = interop.bridge(function, "jax", results=lambda x: x)(x)
    argument = kept[-1]
    result.sum().backward()
    x.detach().zero_()
    assert_close(argument, X)
    assert_close(x.grad, 2 * X)


@from_torch
def test_large_results_that_reuse_memory_stay_apart(mode):
    function = mode.prepare(interop.bridge(lambda x: (x * 2, x, x.sum()), "jax"))
    x = torch.ones(8 << 20, requires_grad=True)
    first, second = function(x), function(-x)
    first[0].mul_(2).sum().backward()
    found = [(each.min().item(), each.max().item()) for each in (*first[:2], *second[:2], x.grad)]
    assert found == [(value, value) for value in (4, 1, -2, -1, 4)]


def test_a_torch_input_that_changes_before_the_backward_is_noticed():
    x, w = torch.tensor(X), torch.tensor(W, requires_grad=True)
    result = interop.bridge(jnp.dot, "jax")(x, w)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def small_model(*middle):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 16), *middle, torch.nn.Linear(16, 1))


@from_jax
def test_a_module_runs_as_in_torch_and_its_state_moves_once(mode):
    ours, theirs = (small_model(torch.nn.BatchNorm1d(16), torch.nn.ReLU(True)) for _ in range(2))
    bridged, rows = interop.bridge(ours, "torch"), np.concatenate([X, X * X])
    (expected,) = MODES["torch"].gradients(lambda x: theirs(x) ** 2, rows)
    (found,) = mode.gradients(lambda x: bridged(x) ** 2, rows)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert all(parameter.grad is None for parameter in ours.parameters())


def test_jax_trains_a_modules_weights_when_they_are_arguments():
    model = small_model(torch.nn.Tanh())
    bridged = interop.bridge(
        lambda params, x: torch.func.functional_call(model, params, x), "torch"
    )
    params = interop.convert(dict(model.state_dict()), "jax")
    found = jax.jit(jax.grad(lambda params: bridged(params, X).sum()))(params)
    model(torch.tensor(X)).sum().backward()
    for name, parameter in model.named_parameters():
        assert_close(found[name], parameter.grad)


def test_finding_the_shapes_leaves_a_modules_cache_empty():
    class Cached(torch.nn.Module):
        table = None

        def forward(self, x):
            if self.table is None:
                self.table = torch.arange(x.shape[-1], device=x.device)
            return x.cpu().to("cpu") + self.table

    bridged = interop.bridge(torch.nn.Sequential(Cached()), "torch")
    assert_close(bridged(jnp.array(X)), X + np.arange(3))


def test_finding_the_shapes_leaves_a_parametrized_module_unchanged():
    ours, theirs = (spectral_norm(small_model()[0]) for _ in range(2))
    assert_close(interop.bridge(ours, "torch")(jnp.array(X)), theirs(torch.tensor(X)).detach())
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_function_that_fills_and_reshapes_tensors_of_its_own():
    def function(x):
        padded = torch.zeros(3, 3)
        padded[1:] = x
        return padded.unsqueeze_(0)

    assert_close(interop.bridge(function, "torch")(jnp.array(X)), [[[0, 0, 0], *X]])


def test_a_static_result_that_varies_is_refused():
    calls = itertools.count()
    with pytest.raises(errors.ArgumentError, match="has 1 where it had 0"):
        interop.bridge(lambda x: (x, next(calls)), "torch")(jnp.array(X))


def test_a_gradient_from_another_run_than_the_result_is_refused():
    model = small_model(torch.nn.Dropout(0.5))
    bridged = interop.bridge(model, "torch")
    with pytest.raises(errors.GradientError, match="must not draw random numbers"):
        jax.grad(lambda x: bridged(x).sum())(X)
    model.eval()
    result, pull_back = jax.vjp(bridged, X)
    assert pull_back(result)[0].shape == X.shape
    model[0].weight.detach().mul_(2)
    with pytest.raises(errors.GradientError, match="weights must not change"):
        pull_back(result)


def test_an_uncompiled_jax_function_must_repeat_its_result_too():
    weights = [2.0]
    bridged = interop.bridge(lambda x: weights[0] * x**3, "jax", results=lambda x: x)
    x = torch.tensor(X, requires_grad=True)
    (first,) = torch.autograd.grad(bridged(x).sum(), x, create_graph=True)
    assert_close(first, 6 * X**2)
    assert_close(torch.autograd.grad(first.sum(), x)[0], 12 * X)
    result = bridged(x)
    weights[0] = 3.0
    with pytest.raises(errors.GradientError, match="weights must not change"):
        result.sum().backward()


@pytest.mark.parametrize("results", [None, lambda x: x])
def test_int64_is_never_narrowed_for_a_jax_function(results):
    with pytest.raises(errors.DTypeError, match="x64"):
        interop.bridge(jnp.square, "jax", results=results)(torch.tensor([100_000]))


@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_a_result_that_left_its_framework_is_no_constant(framework):
    def values(x):
        return (x.detach() if framework == "torch" else x).numpy()

    bridged = interop.bridge(lambda x: values(x) * 2, framework, results=lambda x: x)
    assert_close(bridged(jnp.array(X)), 2 * X)
    with pytest.raises(errors.GradientError, match="returns an ndarray"):
        jax.grad(lambda x: bridged(x).sum())(X)
    with_index = interop.bridge(
        lambda x: (x * 2, int(values(x).argmax())),
        framework,
        results=lambda x: (x, Spec((), "int32")),
    )
    assert_close(jax.grad(lambda x: with_index(x)[0].sum())(X), np.full_like(X, 2))


def with_rows(x):
    return x * 2, x.shape[0]


@pytest.mark.parametrize("results", [None, lambda x: (x, x.shape[0])])
def test_a_dynamic_size_as_a_static_result_has_its_value(results):
    torch.compiler.reset()
    bridged = interop.bridge(with_rows, "jax", results=results)
    compiled = torch.compile(
        lambda x: bridged(x), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    assert [compiled(torch.ones(rows))[1] for rows in (5, 3)] == [5, 3]


def test_a_size_that_tf_function_does_not_know_is_no_static_result():
    bridged = interop.bridge(with_rows, "torch")
    function = tf.function(lambda x: bridged(x), autograph=False)
    assert function(tf.ones(3))[1] == 3
    with pytest.raises(errors.ArgumentError, match="return it as a tensor"):
        function.get_concrete_function(tf.TensorSpec([None]))


class Gain(enum.Enum):
    LOW, HIGH = 2, 3


@dataclasses.dataclass(frozen=True)
class Settings:
    gain: Gain
    shift: float


def test_functions_types_and_enums_are_static_in_a_full_graph():
    torch.compiler.reset()
    bridged = interop.bridge(lambda x, f, gain, to: f(x * gain.value).astype(to), "jax")
    compiled = torch.compile(lambda *args: bridged(*args), fullgraph=True, backend="aot_eager")
    assert_close(compiled(torch.tensor(X), lambda x: x + 1, Gain.LOW, np.float32), 2 * X + 1)
    assert_close(compiled(torch.tensor(X), operator.neg, Gain.HIGH, np.float32), -3 * X)
    assert compiled(torch.tensor(X), operator.neg, Gain.HIGH, np.float16).dtype == torch.float16


def test_a_frozen_dataclass_is_an_ops_option_in_a_full_graph():
    @interop.custom_op(results=lambda x: x)
    def affine(out, x, *, settings):
        out.numpy()[...] = x.numpy() * settings.gain.value + settings.shift

    torch.compiler.reset()
    compiled = torch.compile(
        lambda x, s: affine(x, settings=s), fullgraph=True, backend="aot_eager"
    )
    for gain, shift in (Gain.LOW, 1.0), (Gain.LOW, 2.0), (Gain.HIGH, 2.0):
        assert_close(compiled(torch.tensor(X), Settings(gain, shift)), X * gain.value + shift)


def test_vmap_and_scan():
    in_jax, in_torch = interop.bridge(jnp.dot, "jax"), interop.bridge(torch.dot, "torch")
    each = torch.vmap(torch.func.grad(in_jax, 1), (0, None))(torch.tensor(X), torch.tensor(W))
    assert_close(each, X)
    for_w, _ = MODES["torch"].gradients(lambda w, x: torch.vmap(in_jax, (0, None))(x, w), W, X)
    assert_close(for_w, X.sum(0))
    assert_close(jax.vmap(jax.grad(in_torch, 1), (0, None))(X, jnp.array(W)), X)

    def total(w):
        return jax.lax.scan(lambda total, row: (total + in_torch(row, w), None), 0.0, X)[0]

    assert_close(jax.grad(total)(W), X.sum(0))


@pytest.mark.parametrize(
    ("function", "graphs"),
    [
        (lambda x: (x @ W, jnp.outer(x[:, 0], x[:, 0]).ravel(), jnp.tile(x, (3, 1))[::2]), 1),
        (lambda x: (x @ W, jnp.array([row[0] for row in x])), 3),  # It needs the number of rows.
    ],
)
def test_one_torch_graph_serves_every_batch_size_if_jax_allows(function, graphs):
    torch.compiler.reset()
    bridged, counter = interop.bridge(function, "jax"), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda x: bridged(x), fullgraph=True, dynamic=True, backend=counter)
    for rows in 4, 5, 9:
        x = torch.rand(rows, 3, requires_grad=True)
        results = compiled(x)
        jax.tree.map(assert_close, results, function(x.detach().numpy()))
        results[0].sum().backward()
        assert_close(x.grad.sum(0), rows * W)
    assert counter.frame_count == graphs


class Wrapper(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.tensor(W))
        self.dot = interop.bridge(operator.matmul, "jax")

    def forward(self, x):
        return self.dot(x, self.w)


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict):
    shapes = ({0: torch.export.Dim("rows")},)
    program = torch.export.export(
        Wrapper(), (torch.tensor(X),), dynamic_shapes=shapes, strict=strict
    )
    assert_close(program.module()(torch.ones(5, 3)), np.full(5, W.sum()))


def test_a_module_that_holds_a_bridge_can_be_copied_and_pickled():
    for model in copy.deepcopy(Wrapper()), pickle.loads(pickle.dumps(Wrapper())):
        assert_close(model(torch.tensor(X)), X @ W)


@flax.struct.dataclass
class Scaled:
    value: object
    factor: float = flax.struct.field(pytree_node=False)


@pytest.mark.parametrize(
    "make", [Scaled, lambda value, factor: types.SimpleNamespace(value=value, factor=factor)]
)
def test_other_containers_and_their_static_fields(make):
    bridged = interop.bridge(lambda each: make(each.value * each.factor, 1), "jax")
    for factor in 2, 3:
        result = bridged(make(torch.tensor(X), factor))
        assert type(result) is type(make(0, 0)) and type(result.value) is torch.Tensor
        assert_close(result.value, X * factor)


def numpy_bridge(function, backward=None):
    return interop.bridge(function, "numpy", results=lambda x, **_: x, backward=backward)


def gradient_of(bridged):
    return jax.grad(lambda x: bridged(x).sum())(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: interop.bridge(np.sin, "numpy"), "pass results="),
        (lambda: interop.bridge(np.sin, "pyarrow"), "not 'pyarrow'"),
        (lambda: interop.bridge("jax", jnp.sin), "takes a function, not a str"),
        (lambda: interop.bridge(jnp.sin, "jax", backward=len), "gets its gradients from jax"),
        (lambda: interop.bridge(jnp.sin, "jax")(1.0), "needs a tensor argument"),
        (lambda: interop.bridge(jnp.sin, "jax")(torch.arange(2)), "cast it to int32"),
        (lambda: interop.bridge(torch.argmax, "torch")(jnp.ones(2)), "jax_enable_x64"),
        (lambda: interop.bridge(jnp.sin, "jax")(torch.ones(2), {1}), "must be hashable"),
        (lambda: interop.bridge(lambda x: None, "jax")(torch.ones(2)), "has no results"),
        (lambda: numpy_bridge(lambda x: x[0])(jnp.array(X)), r"\(3,\), and must have \(2, 3\)"),
        (lambda: numpy_bridge(lambda x: x / 2)(jnp.arange(2)), "float64, and must be int32"),
        (lambda: numpy_bridge(lambda x: x + np.int64(2**40))(jnp.arange(2)), "int32"),
        (lambda: numpy_bridge(lambda x: None)(jnp.array(X)), "None where a tensor is expected"),
        (lambda: interop.bridge(abs, "numpy", results=lambda x: {"y": x})(jnp.ones(2)), "'y'"),
        (lambda: gradient_of(numpy_bridge(abs, lambda g, x: (g, g))), "but gave 2"),
        (
            lambda: gradient_of(lambda y: numpy_bridge(lambda x, y: y, lambda g, x, y: g)(y, y=y)),
            "no gradient for a keyword argument",
        ),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(errors.InteropError, match=message):
        call()
