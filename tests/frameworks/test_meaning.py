"""What a source means beside its bytes is kept, and others' constructors read a Tensor rightly."""

import array
import ctypes
import hashlib
import io

import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
import torch
from onnxruntime import OrtValue
from PIL import Image

import interop
from tests.frameworks.natives import NATIVES
from tests.support import aligned


@pytest.mark.parametrize("order", [(1, 0, 2), (2, 0, 1), (1, 2, 0)])
def test_a_row_of_a_permuted_tensor_column(order):
    stored = np.arange(48).reshape(2, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.int64(), (2, 3, 4), permutation=order)
    rows = pa.FixedSizeListArray.from_arrays(stored.ravel(), 24)
    row = pa.ExtensionArray.from_storage(kind, rows)[1]
    assert interop.convert([row], "numpy")[0].tolist() == stored[1].transpose(order).tolist()


def test_arrow_scalars_pass_through_a_tree_and_are_values_alone():
    tree = [pa.scalar("name"), pa.scalar(b"\0"), pa.scalar(3), pa.scalar(None, pa.string())]
    assert interop.convert(tree, "torch") == tree
    assert [interop.asarray(scalar).item() for scalar in tree[:3]] == [b"name", b"\0", 3]
    with pytest.raises(interop.InteropError, match="null"):
        interop.asarray(tree[3])


@pytest.mark.parametrize("copy", [None, True])
@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view(), pa.binary(2)])
@pytest.mark.parametrize("chunks", [[["é"], ["ab"]], [["ab"]], []])
def test_a_string_column_comes_back_to_arrow_as_what_it_was(chunks, kind, copy):
    column = pa.chunked_array(chunks, pa.string()).cast(kind)
    result = interop.convert(column, "pyarrow", copy=copy)
    assert (result.type, result.to_pylist()) == (kind, column.to_pylist())


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        (ctypes.create_string_buffer(b"\1\0\2", 3), "uint8"),
        (memoryview(b"\1\0\2").cast("c"), "uint8"),
        (memoryview(array.array("w" if "w" in array.typecodes else "u", "\1\0\2")), "uint32"),
    ],
)
def test_a_buffer_of_characters_holds_numbers(source, dtype):
    tensor = interop.asarray(source, copy=False)
    assert (tensor.dtype, tensor.tolist()) == (dtype, [1, 0, 2])


@pytest.mark.parametrize("to", ["tensorflow", "jax", "torch", "onnxruntime"])
@pytest.mark.parametrize("pick", [np.s_[:], np.s_[:3], np.s_[::2]])
def test_any_true_byte_arrives_as_one(to, pick):
    source = aligned(np.array([255, 0, 2] + [0] * 13, np.uint8)).view(bool)[pick]
    result = NATIVES[to].read(interop.convert(source, to))
    assert result.view(np.uint8).tolist() == source.astype(np.uint8).tolist()
    assert tf.reduce_sum(tf.cast(interop.convert(source, "tensorflow"), "int32")) == 2
    with pytest.raises(interop.CopyRequiredError):
        interop.convert(source, to, copy=False)


class MaskedSubclass(np.ndarray):
    mask = np.array([False, True])


class MaskedInterface:
    values, mask = np.ones(2), np.array([False, True])
    __array_interface__ = values.__array_interface__


@pytest.mark.parametrize("source", [np.ones(2).view(MaskedSubclass), MaskedInterface()])
def test_any_librarys_mask_is_refused(source):
    with pytest.raises(interop.InteropError, match="mask"):
        interop.convert({"x": source}, "torch")


EMPTY_COLUMN = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2, 3), "f4"))[:0]
EMPTY = {
    "bytes": (b"", (0,)),
    "bytearray": (bytearray(), (0,)),
    "array": (array.array("f"), (0,)),
    "ctypes": ((ctypes.c_int32 * 0)(), (0,)),
    "c_char": ((ctypes.c_char * 0)(), (0,)),
    "memoryview": (memoryview(np.ones((0, 3), "f4")), (0, 3)),
    "image": (Image.new("RGB", (0, 2)), (2, 0, 3)),
    "1-bit image": (Image.new("1", (0, 0)), (0, 0)),
    "Arrow array": (pa.array([], pa.int8()), (0,)),
    "Arrow array with no buffer": (pa.Array.from_buffers(pa.int8(), 0, [None, None]), (0,)),
    "no chunks": (pa.chunked_array([], pa.float32()), (0,)),
    "tensor column": (EMPTY_COLUMN, (0, 2, 3)),
    "no chunks of tensors": (pa.chunked_array([], EMPTY_COLUMN.type), (0, 2, 3)),
    "Arrow tensor": (pa.Tensor.from_numpy(np.ones((3, 0), "f4")), (3, 0)),
    "jax": (jnp.ones((2, 0)), (2, 0)),
    "variable": (tf.Variable(tf.ones((0, 2))), (0, 2)),
    "onnxruntime": (OrtValue.ortvalue_from_numpy(np.ones((0, 2), "f4")), (0, 2)),
}


@pytest.mark.parametrize("name", EMPTY)
def test_every_source_works_when_it_is_empty(name):
    source, shape = EMPTY[name]
    for to in NATIVES:
        if (name, to) != ("1-bit image", "pyarrow"):
            assert NATIVES[to].read(interop.convert(source, to)).shape == shape


def test_what_tensorflow_alone_can_read_comes_back_as_it_is():
    tree = {"ragged": tf.ragged.constant([[1], [2, 3]]), "w": tf.ones(2)}
    assert interop.convert(tree, "tensorflow", dtype="float16")["ragged"] is tree["ragged"]
    with pytest.raises(interop.InteropError, match="RaggedTensor"):
        interop.convert(tree, "tensorflow", dtype="int8")


CONSTRUCTORS = [
    *(np.array, np.asarray, np.from_dlpack, jnp.array, jnp.asarray),
    *(torch.tensor, torch.as_tensor, torch.from_dlpack, tf.constant, tf.convert_to_tensor),
]


@pytest.mark.parametrize("construct", CONSTRUCTORS)
@pytest.mark.parametrize("view", [lambda t: t, lambda t: t.T, lambda t: t[::-1], lambda t: t[1, 1]])
@pytest.mark.parametrize("dtype", ["int32", "uint8", "float32"])
def test_a_frameworks_own_constructor_reads_a_tensor(construct, view, dtype):
    tensor = view(interop.asarray([[1, 2, 3], [4, 5, 6]], dtype=dtype))
    result = np.asarray(construct(tensor))
    assert (result.dtype, result.tolist()) == (dtype, tensor.tolist())


def test_torch_asarray_cannot_take_the_bytes_for_float32_but_others_get_them():
    tensor = interop.asarray([[1, 2]], dtype="int32")
    with pytest.raises(RuntimeError, match="buffer"):
        torch.asarray(tensor)
    assert torch.frombuffer(tensor, dtype=torch.int32).tolist() == [1, 2]
    assert io.BytesIO().write(tensor) == 8
    assert hashlib.sha256(tensor).digest() == hashlib.sha256(tensor.tobytes()).digest()


@pytest.mark.parametrize("dtype", ["U9", "T", object])
def test_a_copy_of_text_is_text(dtype):
    text = np.array([["é", "abc"], ["", "d"]], dtype).T
    ahead = next(iter(interop.transfer.prefetch([{"x": text}], "numpy")))["x"]
    in_tree = interop.convert([text], "numpy", copy=True)[0]
    for result in (interop.convert(text, "numpy", copy=True), in_tree, ahead):
        assert (result.dtype, result.tolist()) == (text.dtype, text.tolist())
        assert not np.shares_memory(result, text)


def test_text_stays_text_and_bytes_stay_bytes_between_numpy_and_arrow():
    for values in (["é", "abc"], [b"\xff", b"abc"]):
        assert interop.convert(pa.array(values), "numpy").tolist() == values
        assert interop.convert(np.array(values), "pyarrow.Array").to_pylist() == values
