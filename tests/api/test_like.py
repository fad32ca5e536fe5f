import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch

import interop
from interop import convert

MODELS = {
    "numpy": np.ones(1, "i1"),
    "torch": torch.ones(1, dtype=torch.int8),
    "jax": jnp.ones(1, "int8"),
    "tensorflow": tf.ones(1, "int8"),
    "interop": interop.zeros(1, "int8"),
}


@pytest.mark.parametrize(("name", "model"), MODELS.items())
def test_a_result_takes_the_framework_but_not_the_dtype(name, model):
    assert interop.framework_of(model) == interop.framework_of({"a": ["b", model]}) == name
    values = np.zeros((2, 3), "f4")
    for result in (
        convert(values, like=model),
        convert([values], like={"a": model})[0],
        convert(values, interop.framework_of(model)),
        interop.zeros((2, 3), "float32", like=model),
    ):
        assert type(result) is type(model)
        assert interop.asarray(result).tobytes() == values.tobytes()
    assert type(interop.empty(2, "float32", like=model)) is type(model)
    assert interop.explain(values, like=model) == interop.explain(values, name)


def test_jax_results_are_committed_as_the_model_is():
    free = jnp.ones(1)
    bound = jax.device_put(free, jax.devices()[0])
    assert [convert(np.ones(1, "f4"), like=y).committed for y in (free, bound)] == [False, True]


def test_a_source_that_is_no_target_counts_as_numpy():
    assert interop.framework_of(b"ab") == "numpy"
    assert type(convert(torch.ones(1), like=bytearray(1))) is np.ndarray


@pytest.mark.parametrize("to", ["numpy", "torch", "interop"])
def test_order_c_copies_only_if_it_must(to):
    source = np.arange(6).reshape(2, 3)
    result = interop.asarray(convert(source.T, to, order="C"))
    assert result.is_contiguous and result.tolist() == source.T.tolist()
    assert interop.asarray(convert(source, to, order="C")).data_ptr == source.ctypes.data
    with pytest.raises(interop.CopyRequiredError, match="order='C'"):
        convert([source.T], to, order="C", copy=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no target was given"),
        ({"to": "torch", "like": np.ones(1)}, "leave out to="),
        ({"device": "cpu", "like": np.ones(1)}, "leave out to="),
        ({"like": "torch"}, "a str is not a tensor"),
        ({"to": "torch", "order": "F"}, "order must be"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(interop.InteropError, match=message):
        convert(np.ones(1), **options)
