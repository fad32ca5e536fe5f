"""The frameworks' own containers."""

import dataclasses

import attrs
import flax
import jax
import jax.numpy as jnp
import keras
import numpy as np
import pandas as pd
import pytest
import tensordict
import tensorflow as tf
import torch
from flax import nnx
from flax.core import FrozenDict
from torch.utils import _pytree as pytree

import interop
from interop.transfer import prefetch


def test_the_containers_inside_a_tf_module():
    module = tf.Module()
    module.listed = [tf.Variable([1.0])]
    module.keyed = {"w": tf.Variable([2.0])}
    module.pair = (tf.Variable([3.0]), "name")
    listed, keyed, pair = interop.convert([module.listed, module.keyed, module.pair], "torch")
    results = [listed[0], next(iter(listed)), keyed["w"], pair[0]]
    assert [torch.is_tensor(r) and r.item() for r in results] == [1, 1, 2, 3]
    assert (type(listed), type(keyed), type(pair)) == (type(module.listed), dict, tuple)
    listed.append(0)
    assert len(module.listed) == 1 and len(module.variables) == 3


def test_tensorflows_own_structures_keep_their_type_only_for_its_tensors():
    class Masked(tf.experimental.ExtensionType):
        values: tf.Tensor

    class Nested:
        def __init__(self, values):
            self.values = values

        def __tf_flatten__(self):
            return None, (self.values,)

        @classmethod
        def __tf_unflatten__(cls, context, values):
            return cls(*values)

    source = [Masked(tf.ones(2)), Nested(tf.ones(2))]
    masked, nested = interop.convert(source, "numpy")
    assert type(masked["values"]) is type(nested.values) is np.ndarray
    masked, _ = interop.convert(source, "tensorflow", copy=True)
    assert type(masked) is Masked and masked.values is not source[0].values


def test_a_nested_frozen_dict():
    source = {"params": FrozenDict({"dense": {"kernel": jnp.ones(2)}})}
    result = interop.convert(source, "torch")["params"]
    assert type(result) is type(result["dense"]) is FrozenDict
    assert torch.is_tensor(result["dense"]["kernel"])
    with pytest.raises(TypeError, match=r"at \['params'\]\['dense'\]\['kernel'\]"):
        interop.convert(source, "pyarrow", dtype="bfloat16")


def test_a_pytrees_static_fields_are_left_alone():
    @flax.struct.dataclass
    class State:
        weights: object
        table: object = flax.struct.field(pytree_node=False)

    source = State(np.ones(2, "f4"), np.arange(2))
    result = interop.convert(source, "jax")
    assert isinstance(result.weights, jax.Array) and result.table is source.table


@pytest.mark.parametrize(
    "register", [jax.tree_util.register_pytree_node, pytree.register_pytree_node]
)
def test_a_registered_pytree_keeps_its_type_if_it_takes_the_results(register):
    class Box:
        def __init__(self, value):
            self.value = value

    class Picky(Box):
        def __init__(self, value):
            self.value = np.asarray(value)

    for cls in (Box, Picky):

        def unflatten(first, second, cls=cls):
            return cls(*(first or second))  # JAX gives the context first, and torch gives it last.

        register(cls, lambda box: ([box.value], None), unflatten)
    empty = Box("no tensor")
    box, picky, passed = interop.convert([Box(np.ones(1)), Picky(np.ones(1)), empty], "torch")
    assert torch.is_tensor(box.value) and torch.is_tensor(picky[0]) and passed is empty


def test_an_attrs_class():
    @attrs.frozen
    class Sample:
        image: object

    assert torch.is_tensor(interop.convert(Sample(np.ones(1)), "torch").image)


def test_a_tensordict_keeps_its_type_for_torch_and_is_a_dict_otherwise():
    source = tensordict.TensorDict(
        {"x": torch.ones(2, 3), "inner": {"y": torch.zeros(2)}, "name": "a"}, [2], names=["row"]
    )
    result = interop.convert([source], "torch", dtype="float16")[0]
    assert (type(result), result.batch_size, result.names) == (type(source), (2,), ["row"])
    assert (result["inner", "y"].dtype, result["name"]) == (torch.float16, "a")
    assert source["x"].dtype == torch.float32
    result = interop.convert(source, "jax")
    assert type(result) is dict and isinstance(result["inner"]["y"], jax.Array)


def test_a_tensorclass():
    @tensordict.tensorclass
    class Step:
        reward: torch.Tensor

    source = Step(torch.ones(2), batch_size=[2])
    result = interop.convert(source, "torch", dtype="float16")
    assert (type(result), result.reward.dtype) == (Step, torch.float16)
    assert type(interop.convert(source, "numpy")["reward"]) is np.ndarray


def test_torchs_parameter_containers():
    source = [torch.nn.ParameterList([torch.ones(1)]), torch.nn.ParameterDict({"w": torch.ones(1)})]
    with torch.no_grad():
        listed, keyed = interop.convert(source, "numpy")
    assert type(listed) is list and type(listed[0]) is type(keyed["w"]) is np.ndarray
    assert interop.convert(source, "torch")[1]["w"] is source[1]["w"]


def test_keras_variables():
    layer = keras.layers.Dense(2)
    layer.build((None, 3))
    kernel, bias = interop.convert(layer.weights, "torch")
    layer.bias.assign([5, 5])
    assert kernel.tolist() == layer.kernel.numpy().tolist() and bias.tolist() == [0, 0]
    assert interop.asarray(layer.bias).tolist() == [5, 5]
    assert interop.framework_of(layer.bias) == keras.backend.backend()
    with pytest.raises(ValueError, match="read-only"):
        interop.copy(layer.bias, 1)


@pytest.mark.parametrize("make", [FrozenDict, lambda values: tensordict.TensorDict(values, [1])])
def test_prefetch_over_a_reused_one(make):
    def batches():
        values = torch.zeros(1)
        batch = make({"x": values})
        for step in range(3):
            values.fill_(step)
            yield [batch]

    assert [item[0]["x"].item() for item in list(prefetch(batches(), "torch"))] == [0, 1, 2]


def test_an_nnx_model_keeps_its_parameters_through_numpy():
    model = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
    back = interop.convert(interop.convert(model, "numpy"), "jax")
    assert type(back.kernel) is nnx.Param and np.array_equal(back.kernel[...], model.kernel[...])


@pytest.mark.parametrize("look_up", [{}.get, {}.__getitem__])
def test_an_object_that_answers_for_any_name_passes_through(look_up):
    config = type("Config", (), {"__getattr__": lambda _, name: look_up(name)})()
    assert interop.convert({"x": np.ones(2), "config": config}, "torch")["config"] is config


def test_tensors_beside_a_dataclasses_fields_are_converted():
    @dataclasses.dataclass
    class Batch:
        x: object

        def __post_init__(self):
            self.first = self.x[:1]

    source = Batch(np.zeros(2))
    result = interop.convert(source, "torch", copy=True)
    source.x[:] = 1
    assert type(result.first) is torch.Tensor and result.first.tolist() == [0]


def test_equal_values_that_cannot_be_written_are_not_tied():
    (array := np.ones(2)).flags.writeable = False
    result = interop.convert({"w": array, "ema": array}, "torch")
    result["w"] += 1
    assert result["ema"].tolist() == [1, 1]


def test_a_frame_with_text_among_its_numbers_does_not_pass_unconverted():
    with pytest.raises(interop.InteropError, match="'name' holds"):
        interop.take({"rows": pd.DataFrame({"x": [1, 2], "name": ["a", "b"]})}, [1])
    assert interop.convert([pd.Series([3, 4], dtype="category")], "torch")[0].tolist() == [3, 4]


def test_a_lazy_stack_with_keys_of_some_members_only_is_refused():
    members = [tensordict.TensorDict({key: torch.ones(2) for key in keys}) for keys in ("a", "ab")]
    with pytest.raises(interop.InteropError, match="tensordicts"):
        interop.convert(tensordict.lazy_stack(members), "numpy")
