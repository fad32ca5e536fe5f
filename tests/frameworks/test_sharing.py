"""By default, memory is shared only if neither side can break what the other assumes."""

import mmap
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
import torch

import interop
from interop.probes import onnxruntime_source_array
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
    "pyarrow": lambda: interop.convert(np.ones(16, "f4"), "pyarrow.Array"),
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
    result = interop.convert(VIEWS[view](original), to)
    if to == "onnxruntime" and not onnxruntime_source_array():
        with pytest.raises(interop.errors.ReadOnlyError):
            interop.copy(result, 0)
        result.update_inplace(np.zeros_like(result.numpy()))
    else:
        interop.copy(result, 0)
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
            np.asarray(jnp.ones(4)),
        ]
        mutable = [
            bytearray(64),
            np.memmap(path, mode="r"),
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ),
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


@pytest.mark.parametrize("to", ["jax", "tensorflow"])
@pytest.mark.parametrize(
    "in_arrow",
    [
        pa.array,
        pa.Tensor.from_numpy,
        lambda array: pa.Table.from_pandas(pd.DataFrame({"x": array}, copy=False))["x"],
        lambda array: pa.FixedSizeListArray.from_arrays(array, 4),
        lambda array: pa.array(array).to_numpy(),
        lambda array: interop.asarray(pa.array(array)),
        lambda array: interop.convert(pa.array(array), "numpy"),
    ],
)
def test_arrow_memory_may_be_numpys_and_so_can_change(in_arrow, to):
    array = aligned(np.ones(32, np.float32))
    source = in_arrow(array)
    result = interop.convert(source, to)
    array[:] = 7
    assert (np.asarray(result) == 1).all() and (interop.convert(source, "numpy") == 7).all()


def test_a_file_that_is_rewritten_does_not_change_a_jax_array(tmp_path):
    np.ones(1024, "f4").tofile(path := tmp_path / "data")
    result = interop.convert(np.memmap(path, "f4", "r"), "jax")
    np.memmap(path, "f4", "r+")[:] = 7
    assert result.sum() == 1024


UNWRITABLE = {
    "jax": lambda _: interop.asarray(jnp.ones(4) + 0),
    "bytes": lambda _: interop.asarray(np.frombuffer(np.ones(4, "f4").tobytes(), "f4")),
    "read-only view": lambda _: interop.asarray(read_only_view(np.ones(4, "f4"))),
    "checkpoint": lambda path: interop.checkpoint.open(path)["w"],
}


@pytest.mark.parametrize("make", UNWRITABLE.values(), ids=UNWRITABLE)
def test_torchs_own_constructors_get_no_memory_that_they_must_not_write(make, tmp_path):
    interop.checkpoint.save(tmp_path, {"w": np.ones(4, "f4")})
    tensor = make(tmp_path)
    for construct in (torch.as_tensor, torch.from_dlpack, torch.tensor):
        weight = construct(tensor)
        assert weight.data_ptr() != tensor.data_ptr
        weight.sub_(1)
        assert (weight.tolist(), tensor.tolist()) == ([0] * 4, [1] * 4)
    with pytest.raises(RuntimeError, match="buffer"):
        torch.frombuffer(tensor, dtype=torch.float32)
    assert np.from_dlpack(tensor).ctypes.data == tensor.data_ptr


def test_torch_from_dlpack_takes_copy_false_as_convert_does():
    immutable = UNWRITABLE["jax"](None)
    assert torch.from_dlpack(immutable, copy=False).data_ptr() == immutable.data_ptr
    with pytest.raises(interop.CopyRequiredError, match="read-only"):
        torch.from_dlpack(UNWRITABLE["read-only view"](None), copy=False)
