"""By default, memory is shared only if neither side can break what the other assumes."""

import mmap
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pyarrow as pa
import pytest
import tensorflow as tf
import torch

import interop
from tests.frameworks.natives import NATIVES
from tests.support import aligned

IMMUTABLE = ["jax", "tensorflow", "pyarrow"]


def read_only_view(array):
    view = array.view()
    view.flags.writeable = False
    return view


MUTABLE_SOURCES = {
    "array": lambda array: array,
    "read-only view": read_only_view,
    "read-only memoryview": lambda array: memoryview(array).toreadonly(),
    "torch": torch.from_numpy,
    "Tensor": interop.asarray,
    "read-only Tensor": lambda array: interop.asarray(read_only_view(array)),
    "capsule": lambda array: array.__dlpack__(),
}


@pytest.mark.parametrize("to", IMMUTABLE)
@pytest.mark.parametrize("source", MUTABLE_SOURCES)
@pytest.mark.parametrize("offset", [0, 16])
def test_a_later_write_never_shows_in_an_immutable_framework(to, source, offset):
    array = aligned(np.ones(32, np.float32), offset)
    route = interop.explain(MUTABLE_SOURCES[source](array), to)
    result = interop.convert(MUTABLE_SOURCES[source](array), to)
    array[:] = 7
    assert NATIVES[to].read(result).tolist() == [1] * 32
    assert route.copies and "never changes" in route.reason
    assert ("copy=False" in route.reason) == (offset == 0 or to == "pyarrow")


def test_a_gradient_tape_sees_the_values_that_it_was_given():
    staging = aligned(np.float32([2]))
    weight = tf.Variable(3.0)
    with tf.GradientTape() as tape:
        loss = 3 * weight * interop.convert(staging, "tensorflow")
    staging[:] = 3
    assert tape.gradient(loss, weight) == 6


IMMUTABLE_SOURCES = {
    "jax": lambda: jnp.ones(16),
    "tensorflow": lambda: tf.ones(16),
    "pyarrow": lambda: pa.array([1.0] * 16, pa.float32()),
}
VIEWS = {
    "itself": lambda x: x,
    "Tensor": lambda x: interop.asarray(x)[:],
    "our array": lambda x: interop.convert(x, "numpy")[:],
}


@pytest.mark.parametrize("to", ["torch", "onnxruntime"])
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("source", IMMUTABLE_SOURCES)
def test_a_mutable_framework_cannot_change_an_immutable_source(source, view, to):
    original = IMMUTABLE_SOURCES[source]()
    interop.copy(interop.convert(VIEWS[view](original), to), 0)
    assert np.asarray(original).tolist() == [1] * 16
    assert "immutable" in interop.explain(VIEWS[view](original), to).reason
    assert not interop.explain(VIEWS[view](original), to, ignore_readonly=True).copies


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("source", IMMUTABLE_SOURCES)
def test_immutable_memory_is_shared_where_it_stays_so(source, view):
    viewed = VIEWS[view](IMMUTABLE_SOURCES[source]())
    assert not any(interop.explain(viewed, to).copies for to in [*IMMUTABLE, "numpy"])
    assert not interop.convert(viewed, "numpy").flags.writeable


def test_immutability_belongs_to_the_owner(tmp_path):
    (path := tmp_path / "data").write_bytes(bytes(4096))
    unpickled = pickle.loads(pickle.dumps(np.zeros(4096, np.uint8), 4))
    assert isinstance(unpickled.base, bytes) and unpickled.flags.writeable
    with path.open("r+b") as file:
        immutable = [
            bytes(64),
            np.frombuffer(bytes(64), np.uint8)[1:],
            np.memmap(path, mode="r"),
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ),
            np.asarray(jnp.ones(4)),
        ]
        mutable = [
            bytearray(64),
            read_only_view(unpickled),
            read_only_view(np.memmap(path, mode="r+")),
            memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)).toreadonly(),
        ]
    assert not any(interop.explain(source, "pyarrow").copies for source in immutable)
    assert all(interop.explain(source, "pyarrow").copies for source in mutable)


def test_a_fresh_copy_is_not_copied_again():
    assert "only as a copy" in interop.explain(pa.chunked_array([[1], [2]]), "pyarrow").reason


def test_an_arrow_tensor_is_no_destination():
    with pytest.raises(ValueError, match="immutable"):
        interop.copy(interop.convert(np.ones(2), "pyarrow"), 0)


@pytest.mark.parametrize("copy", [None, True])
@pytest.mark.parametrize("value", [jnp.ones(2), np.float32(1)])
def test_one_value_in_two_places_is_two_variables(value, copy):
    layer = {"w": value}
    result = interop.convert({"w": value, "ema": value, "a": layer, "b": layer}, "torch", copy=copy)
    result["w"].zero_()
    result["a"]["w"].zero_()
    assert result["ema"].all() and result["b"]["w"].all()


@pytest.mark.parametrize("weight", [torch.ones(2), jnp.ones(2)])
def test_tied_leaves_can_be_donated(weight):
    tree = interop.convert({"a": weight, "b": weight}, "jax", copy=True)
    step = jax.jit(lambda tree: jax.tree.map(jnp.negative, tree), donate_argnums=0)
    assert step(tree)["b"].tolist() == [-1, -1]


def test_repeats_that_would_have_to_be_expanded_without_end_are_refused(monkeypatch):
    monkeypatch.setattr("interop.routing.trees.MAX_REPEATS", 100)
    tree = [np.ones(1, np.float32)]
    for _ in range(80):
        tree = [tree, tree]
    with pytest.raises(ValueError, match="repeated more than"):
        interop.convert(tree, "jax")


def test_an_ortvalue_over_read_only_memory_is_not_written():
    immutable = jax.numpy.ones(4) + 0
    value = onnxruntime.OrtValue.ortvalue_from_numpy(np.asarray(immutable))
    with pytest.raises(interop.errors.ReadOnlyError):
        interop.copy(value, 2)
    interop.convert(value, "torch").add_(1)
    assert immutable.tolist() == [1] * 4
