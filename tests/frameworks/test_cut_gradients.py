"""No call returns a tracked tensor's values where its gradient would end in silence."""

import numpy as np
import pytest
import tensorflow as tf
import torch

import interop
from interop.errors import UnsupportedSourceError

CUTTING = {
    "convert": lambda x: interop.convert(x, "jax"),
    "tree": lambda x: interop.convert({"x": x}, "numpy")["x"],
    "like": lambda x: interop.convert(x, like=np.ones(1)),
    "asarray": interop.asarray,
    "asarray of a list": lambda x: interop.asarray([x])[0],
    "from_dlpack": interop.from_dlpack,
    "take": lambda x: interop.take(x, [0, 1], to="numpy"),
    "stack": lambda x: interop.stack([x, x], to="numpy")[0],
    "concat": lambda x: interop.concat([np.ones(1, "f4"), x])[1:],
    "scaled": lambda x: interop.convert(interop.scaled(np.ones(2), x), "numpy"),
    "prefetch": lambda x: next(iter(interop.transfer.prefetch([x], "numpy"))),
}


def by_copy(x, _):
    interop.copy(out := np.zeros(2), x)
    return out


def by_borrow(x, _):
    with interop.borrow(x) as tensor:
        return tensor


def by_save(x, folder):
    interop.checkpoint.save(folder, {"x": x})
    return interop.checkpoint.load(folder, "numpy")["x"]


def by_proto(x, _):
    return interop.formats.from_tensor_proto(interop.formats.to_tensor_proto(x))


@pytest.mark.parametrize("call", CUTTING.values(), ids=CUTTING)
def test_torch(call):
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    for tracked in (x, x * 1):
        with pytest.raises(UnsupportedSourceError, match=r"requires grad.*detach\(\).*no_grad"):
            call(tracked)
    assert call(x.detach()).tolist() == [1, 2]
    with torch.no_grad():
        assert call(x).tolist() == [1, 2]


@pytest.mark.parametrize("name", [name for name in CUTTING if name != "prefetch"])
def test_tensorflow(name):
    call, weight, constant = CUTTING[name], tf.Variable([1.0, 2.0]), tf.constant([1.0, 2.0])
    with tf.GradientTape() as tape:
        for tracked in (weight * 1,) if name == "from_dlpack" else (weight, weight * 1):
            with pytest.raises(UnsupportedSourceError, match=r"requires grad.*stop_gradient"):
                call(tracked)
        assert call(constant).tolist() == call(tf.stop_gradient(weight)).tolist() == [1, 2]
        product = weight * 1
        with tape.stop_recording():
            assert call(product).tolist() == [1, 2]
    assert call(product).tolist() == [1, 2]


def test_explain_raises_as_convert_does():
    with pytest.raises(UnsupportedSourceError, match=r"at \['w'\].*through jax"):
        interop.explain({"w": torch.ones(1, requires_grad=True)}, "jax")


def test_forward_mode_counts():
    with torch.autograd.forward_ad.dual_level(), pytest.raises(UnsupportedSourceError):
        interop.convert(torch.autograd.forward_ad.make_dual(torch.ones(1), torch.ones(1)), "jax")
    x = tf.ones(1)
    with tf.autodiff.ForwardAccumulator(x, x), pytest.raises(UnsupportedSourceError):
        interop.convert(x * 2, "jax")


def test_tensorflows_input_pipeline_is_not_tracked():
    def double(x):
        return interop.convert(interop.convert(x, "torch") * 2, "tensorflow")

    data = tf.data.Dataset.from_tensors([1.0]).map(lambda x: tf.py_function(double, [x], "float32"))
    assert [x.numpy().tolist() for x in data] == [[2]]


@pytest.mark.parametrize("call", [by_copy, by_borrow, by_save, by_proto])
def test_calls_that_only_store_values_take_them(call, tmp_path):
    assert call(torch.tensor([1.0, 2.0], requires_grad=True), tmp_path).tolist() == [1, 2]
    with tf.GradientTape():
        assert call(tf.Variable([1.0, 2.0]) * 1, tmp_path).tolist() == [1, 2]
