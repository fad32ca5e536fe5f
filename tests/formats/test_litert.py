"""The Runner, on real LiteRT interpreters."""

import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from ai_edge_litert.interpreter import Interpreter

import interop
from interop import InteropError
from interop.formats import FlatbufferType
from interop.formats.tflite import Quantization, Runner
from tests.formats.models import pass_through, with_one_name_for_all_tensors, without_open_sizes

RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(4, 3)).astype(np.float32)
X, BIAS = RNG.normal(size=(2, 4)).astype(np.float32), RNG.normal(size=3).astype(np.float32)


def layer(x, bias):
    return {"y": tf.tanh(x @ WEIGHTS + bias)}


def converter(function, *specs):
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    return tf.lite.TFLiteConverter.from_concrete_functions([concrete], tf.Module())


@pytest.fixture(scope="module")
def static_model():
    return converter(layer, tf.TensorSpec([2, 4]), tf.TensorSpec([3])).convert()


@pytest.fixture
def interpreter(static_model):
    return Interpreter(model_content=static_model)


@pytest.fixture
def runner(interpreter):
    runner = Runner(interpreter)
    runner.set_inputs({"x": X, "bias": BIAS})
    runner.invoke()
    return runner


def assert_close(tensor, x, bias=BIAS, tolerance=1e-5):
    np.testing.assert_allclose(tensor, layer(x, bias)["y"], atol=tolerance)


@pytest.mark.parametrize(
    "make",
    [torch.from_numpy, jnp.asarray, lambda x: torch.from_numpy(x.T.copy()).double().T, tf.constant],
)
def test_a_converted_model_matches_tensorflow(runner, make):
    runner.set_inputs({"x": make(2 * X)})
    runner.invoke()
    assert_close(runner.output("y"), 2 * X)


def test_a_copy_lasts_and_a_view_shares(runner, interpreter):
    copy = runner.output()
    with runner.view_output(copy=False) as view:
        assert view.shared and view.tensor.readonly
        assert view.tensor.data_ptr == interpreter.tensor(runner.outputs[0].index)().ctypes.data
        assert_close(view.tensor, X)
    runner.set_inputs({"x": -X})
    interpreter.invoke()
    assert_close(copy, X)
    with pytest.raises(InteropError, match="block has ended"):
        _ = view.tensor


def test_arrays_kept_in_a_loop_keep_their_values(runner):
    kept = []
    for factor in range(3):
        runner.set_inputs({"x": factor * X})
        runner.invoke()
        with runner.view_output() as view:
            assert view.tensor.readonly and not view.shared
            kept.append(view.tensor.numpy())
    for factor, array in enumerate(kept):
        assert_close(array, factor * X)


@pytest.mark.parametrize(
    ("kind", "given", "fits", "wraps"),
    [
        ("INT32", "int64", -(2**31), 2**40 + 5),
        ("INT8", ">i2", 127, -129),
        ("UINT8", "int8", 127, -1),
        ("INT64", "uint64", 2**63 - 1, 2**63),
        ("INT4", "int8", -8, 8),
        ("UINT4", "int4", 7, -1),
        ("UINT8", "float32", 255, 0.5),
        ("UINT8", "bfloat16", 255, 256),
        ("INT32", ">f8", -3, np.nan),
        ("INT32", "float32", -(2**31), 2**31),
    ],
)
@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_number_that_an_integer_input_cannot_hold_is_refused(kind, given, fits, wraps, shape):
    runner = Runner(pass_through(kind, shape))
    runner.set_inputs([np.full(shape, fits, given)])
    with pytest.raises(InteropError, match=f"cannot hold {wraps}"):
        runner.set_inputs([np.full(shape, wraps, given)])
    runner.invoke()
    assert runner.output().tolist() == np.full(shape, fits).tolist()


def test_a_name_of_two_inputs_is_refused(static_model):
    runner = Runner(with_one_name_for_all_tensors(static_model, "same"))
    with pytest.raises(InteropError, match=r"'same' names the tensors at \[0, 1\]"):
        runner.set_inputs({"same": X})


def test_a_forgotten_view_neither_stops_a_run_nor_dangles(static_model):
    interpreter = Interpreter(model_content=static_model)
    runner = Runner(interpreter)
    runner.set_inputs({"x": X, "bias": BIAS})
    runner.invoke()
    with runner.view_output(copy=False) as view:
        forgotten = view.tensor.numpy()
    runner.set_inputs({"x": -X})
    runner.invoke()
    with pytest.raises(RuntimeError, match="reference to internal data"):
        interpreter.allocate_tensors()
    del runner, interpreter
    assert_close(forgotten, -X)


def test_open_sizes_follow_the_input():
    model = converter(layer, tf.TensorSpec([None, 4]), tf.TensorSpec([3])).convert()
    runner, kept = Runner(Interpreter(model_content=model)), []
    for rows in (1, 5000, 2):
        x = RNG.normal(size=(rows, 4)).astype(np.float32)
        runner.set_inputs({"x": x, "bias": BIAS})
        runner.invoke()
        with runner.view_output() as view:
            assert not view.shared
            kept.append((view.tensor, x))
    for tensor, x in kept:
        assert_close(tensor, x)
    runner.set_inputs({"x": X[:1]})
    with pytest.raises(InteropError, match=r"\['bias'\] have no values"):
        runner.invoke()


@pytest.fixture(scope="module")
def counting_model():
    """The size of its output, which has two names, depends on the value of its input."""
    spec = tf.TensorSpec([], tf.int32)
    return converter(lambda n: dict.fromkeys("ab", tf.range(n)), spec).convert()


def count_to(runner, n):
    runner.set_inputs([np.int32(n)])
    runner.invoke()
    return runner


@pytest.mark.parametrize("has_run", [False, True])
def test_an_output_that_moves_undeclared_is_never_shared(counting_model, has_run):
    interpreter = without_open_sizes(counting_model)
    if has_run:
        count_to(Runner(interpreter), 4)
    runner = count_to(Runner(interpreter), 4)
    with pytest.raises(interop.CopyRequiredError, match="may move"):
        runner.view_output(copy=False)
    with runner.view_output() as view:
        forgotten = view.tensor.numpy()
    assert count_to(runner, 4000).output().shape == (4000,)
    assert not view.shared and forgotten.tolist() == [0, 1, 2, 3]


def test_an_output_may_come_out_empty(counting_model):
    runner = count_to(Runner(Interpreter(model_content=counting_model)), 0)
    with runner.view_output() as view:
        for result in (runner.output(), view.tensor):
            assert (result.shape, result.dtype) == ((0,), "int32")


def test_one_output_under_two_names(counting_model):
    runner = count_to(Runner(Interpreter(model_content=counting_model)), 2)
    assert runner.output("a").tolist() == runner.output("b").tolist() == [0, 1]


def test_sizes_that_the_model_refuses_are_refused_each_time():
    model = converter(lambda x, y: x + y, *[tf.TensorSpec([None])] * 2).convert()
    runner = Runner(Interpreter(model_content=model))
    for _ in range(2):
        with pytest.raises(InteropError, match="allocate_tensors failed"):
            runner.set_inputs([np.ones(2), np.ones(3)])
    runner.set_inputs([np.ones(3), np.ones(3)])
    runner.invoke()
    assert runner.output().tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"x": -X, "bias": BIAS[:1]}, r"'bias' has shape \(3,\), not \(1,\)"),
        ({"x": -X, "bias": BIAS * 1j}, "imaginary"),
        ({"x": -X, "bias": np.array(["a"] * 3)}, "string"),
        ({"x": -X, "nothing": X}, "'nothing'"),
        ({"x": -X, "serving_default_x:0": X}, "same input"),
        ([X], "2 inputs"),
        (X, "list or a dict"),
    ],
)
def test_a_refused_call_writes_nothing(runner, values, cause):
    with pytest.raises(InteropError, match=cause):
        runner.set_inputs(values)
    runner.invoke()
    assert_close(runner.output(), X)


def test_a_quantized_model():
    def single(x):
        return layer(x, BIAS)

    convert = converter(single, tf.TensorSpec([2, 4]))
    convert.optimizations = [tf.lite.Optimize.DEFAULT]
    convert.representative_dataset = lambda: ([X * k] for k in (1, -1))
    convert.inference_input_type = convert.inference_output_type = tf.int8
    interpreter = Interpreter(model_content=convert.convert())
    runner = Runner(interpreter)
    scale, zero_point = interpreter.get_input_details()[0]["quantization"]
    assert runner.inputs[0].quantization == Quantization((scale,), (zero_point,))
    with pytest.raises(InteropError, match="quantize=True"):
        runner.set_inputs([X])
    runner.set_inputs([torch.from_numpy(X)], quantize=True)
    runner.invoke()
    assert runner.output().dtype == "int8"
    assert_close(runner.output(dequantize=True), X, tolerance=0.05)


def test_per_channel_quantization():
    runner = Runner(pass_through("INT8", [2, 2], scales=[0.5, 2.0], zero_points=[0, 1], axis=1))
    runner.set_inputs([np.float32([[1, 2], [3, 4]])], quantize=True)
    runner.invoke()
    assert runner.output().tolist() == [[2, 2], [6, 3]]
    assert runner.output(dequantize=True).tolist() == [[1, 2], [3, 4]]


def test_a_converted_string_model():
    model = converter(lambda x: tf.gather(x, [2, 0]), tf.TensorSpec([3], tf.string)).convert()
    runner = Runner(Interpreter(model_content=model))
    runner.set_inputs([tf.constant([b"a\0", b"", b"\0\xff"])])
    with pytest.raises(InteropError, match="no values yet"):
        runner.output()
    runner.invoke()
    with runner.view_output() as view:
        assert view.tensor.tolist() == [b"\0\xff", b"a\0"]


@pytest.mark.parametrize("value", [b"", b"\0", b"a\0\0", [], [[b"a"], [b""]]])
def test_strings_of_any_shape(value):
    tensor = interop.asarray(value, dtype="string")
    runner = Runner(pass_through("STRING", tensor.shape))
    runner.set_inputs([tensor])
    runner.invoke()
    assert runner.output().tolist() == value


NUMERIC = [kind for kind in FlatbufferType if kind.name not in ("STRING", "RESOURCE", "VARIANT")]


@pytest.mark.parametrize("kind", NUMERIC, ids=lambda kind: kind.name)
@pytest.mark.parametrize("shape", [(3, 3), (1,), (), (0, 2)])
def test_every_numeric_type_keeps_its_name_and_values(kind, shape):
    interpreter = pass_through(kind.name, shape)
    runner = Runner(interpreter)
    assert runner.inputs[0].dtype is kind.dtype
    tensor = interop.asarray(np.resize([-2, 1, 0, -1], shape), dtype=kind.dtype).T
    tensor = tensor.reshape(shape) if tensor.size == 0 else tensor
    if (kind.name, shape) == ("INT2", ()):
        with pytest.raises(InteropError, match="int2 scalar"):
            runner.set_inputs([tensor])
        return
    runner.set_inputs([tensor])
    runner.invoke()
    with runner.view_output(copy=False if shape and tensor.size else None) as view:
        for result in (runner.output(), view.tensor):
            assert (result.dtype, result.tolist()) == (kind.dtype, tensor.tolist())
    if kind.dtype.bits < 8:
        assert not runner.output().is_packed
        assert interpreter.get_tensor(0).tolist() == tensor.tolist()


@pytest.mark.parametrize("name", ["resource", "variant"])
def test_what_litert_cannot_reach_is_refused(name):
    runner = Runner(pass_through(name.upper(), [1]))
    for call in (runner.output, lambda: runner.set_inputs([interop.zeros(1, name)])):
        with pytest.raises(InteropError, match=f"which is a {name}"):
            call()


@pytest.mark.parametrize("wrong", ["model.tflite", Interpreter])
def test_only_an_interpreter_will_do(wrong):
    with pytest.raises(TypeError, match=r"tensor-interop\[litert\]"):
        Runner(wrong)
