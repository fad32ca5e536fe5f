"""Seeded random tensors, both ways through the real TensorFlow."""

import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from tensorflow.python.ops import list_ops

import interop
from interop import formats
from interop.formats import from_tensor_proto, to_tensor_proto
from tests.formats.support import ENUMS, MASKS, described, field, masked, proto, varint
from tests.support import numpy_dtype

NUMERIC = [name for name in ENUMS if name not in ("string", "variant", "resource")]
SHAPES = [(), (1,), (0,), (7,), (3, 0, 2), (2, 3, 5), (40, 33)]
WITHOUT_SERIALIZE = [n for n in NUMERIC if n in MASKS or n.startswith(("q", "float8"))]


def random_array(name, shape, rng):
    dtype = numpy_dtype(name.removeprefix("q"))
    raw = rng.integers(0, 256, int(np.prod(shape)) * dtype.itemsize, np.uint8)
    return (raw & (1 if name == "bool" else MASKS.get(name, 255))).view(dtype).reshape(shape)


def parsed(data, name):
    """The shape and the bits that TensorFlow reads."""
    result = tf.io.parse_tensor(bytes(data), name)
    return tuple(result.shape), masked(name, np.asarray(result.numpy()).tobytes())


def bits(tensor):
    return tensor.shape, masked(tensor.dtype, tensor.tobytes())


@pytest.mark.parametrize("name", NUMERIC)
def test_numbers_go_both_ways(name):
    rng = np.random.default_rng(ENUMS[name])
    for shape in SHAPES:
        array = random_array(name, shape, rng)
        tensor = interop.asarray(array).view(name)
        assert parsed(to_tensor_proto(tensor), name) == (shape, array.tobytes())
        assert parsed(to_tensor_proto(tensor.T), name) == (shape[::-1], array.T.tobytes())

        made = tf.make_tensor_proto(array.view(tf.as_dtype(name).as_numpy_dtype), name)
        ours = from_tensor_proto(made)
        assert (ours.dtype, bits(ours)) == (name, parsed(made.SerializeToString(), name))
        if name not in WITHOUT_SERIALIZE:
            serialised = tf.io.serialize_tensor(array)
            assert bits(from_tensor_proto(serialised)) == (shape, array.tobytes())
            assert bytes(to_tensor_proto(array)) == serialised.numpy()


@pytest.mark.parametrize("name", NUMERIC)
def test_typed_fields_of_any_length_and_range_are_read_as_tensorflow_reads_them(name):
    rng = np.random.default_rng(ENUMS[name])
    for count in (0, 1, 3, 6, 13):
        numbers = [int(n) >> int(rng.integers(64)) for n in rng.integers(-(2**63), 2**63, count)]
        fields = [field(n, b"".join(map(varint, numbers))) for n in (7, 10, 11, 13, 16, 17)]
        fields += [
            field(n, rng.bytes(count * size)) for n, size in ((5, 4), (6, 8), (9, 4), (12, 8))
        ]
        data = proto(name, [2, 3], *fields, field(18, masked(name, rng.bytes(count))))
        assert bits(from_tensor_proto(data)) == parsed(data, name)


@pytest.mark.parametrize("name", ["int4", "int2"])
def test_negative_sub_byte_values_keep_their_sign(name):
    theirs = tf.io.parse_tensor(bytes(to_tensor_proto(interop.asarray([-2, 1], dtype=name))), name)
    values = tf.cast(theirs, "int8") if name == "int4" else theirs  # It has no cast for int2.
    assert values.numpy().tolist() == [-2, 1]
    sign_extended = from_tensor_proto(proto(name, [2], field(4, b"\xfe\x01")))
    assert sign_extended.tolist() == sign_extended.astype("int32").tolist() == [-2, 1]


def test_strings_go_both_ways():
    rng = np.random.default_rng(7)
    for shape in SHAPES:
        strings = [rng.bytes(rng.choice([0, 1, 5, 127, 128, 300])) for _ in np.ndindex(shape)]
        array = np.array(strings, object).reshape(shape)
        serialised = tf.io.serialize_tensor(tf.constant(array, tf.string))
        assert bytes(to_tensor_proto(array)) == serialised.numpy()
        for data in (serialised, tf.make_tensor_proto(array, tf.string)):
            tensor = from_tensor_proto(data)
            assert (tensor.shape, tensor.tolist()) == (shape, array.tolist())
        coded = proto("string", shape, field(4, bytes(formats.encode_list(strings))))
        assert (
            np.array(tf.io.parse_tensor(coded, tf.string).numpy(), object).tolist()
            == array.tolist()
        )


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (lambda: torch.arange(6.0).reshape(2, 3).T.requires_grad_(), [[0, 3], [1, 4], [2, 5]]),
        (lambda: torch.tensor([1 + 2j]).conj(), [1 - 2j]),
        (lambda: torch.ones(1, dtype=torch.bfloat16).expand(3), [1, 1, 1]),
        (lambda: jnp.array([1, -2, 3], jnp.int4), [1, -2, 3]),
        (lambda: interop.asarray(b"\x21\x03").bitcast("uint4", (3,)), [1, 2, 3]),
        (lambda: np.array([1, 2], ">i4")[::-1], [2, 1]),
        (lambda: np.array([0, 2], np.uint8).view(bool), [False, True]),
        (lambda: tf.Variable([1.5]), [1.5]),
        (lambda: tf.constant([b"a\0"]), [b"a\0"]),
    ],
)
def test_any_framework_and_layout_is_encoded(source, expected):
    with torch.no_grad():
        name = interop.asarray(source()).dtype.name
    assert tf.io.parse_tensor(bytes(to_tensor_proto(source())), name).numpy().tolist() == expected


def test_tensorflow_uses_our_tensor_list():
    rows = [torch.tensor([1.0, 2.0]), None, np.float32([5, 6]), None]
    ours = formats.TensorList(rows, element_shape=(None,), max_elements=9)
    handle = tf.io.parse_tensor(
        bytes(to_tensor_proto(interop.asarray(ours, dtype="variant"))), tf.variant
    )
    stacked = list_ops.tensor_list_stack(handle, tf.float32)
    assert stacked.numpy().tolist() == [[1, 2], [0, 0], [5, 6], [0, 0]]
    back = from_tensor_proto(to_tensor_proto(handle)).tolist()
    assert [e if e is None else e.tolist() for e in back.elements] == [[1, 2], None, [5, 6], None]
    assert (back.element_dtype, back.element_shape, back.max_elements) == ("float32", (None,), 9)


def test_built_in_variants_pass_through_tensorflow():
    strings = interop.asarray([b"a\0"])
    values = [True, -7, np.float32(0.1), 0.1, None, strings, formats.Optional()]
    tensor = interop.asarray([*values, formats.Optional([strings, np.int8(3)])], dtype="variant")
    theirs = tf.io.parse_tensor(bytes(to_tensor_proto(tensor)), tf.variant)
    back = from_tensor_proto(to_tensor_proto(theirs))
    assert described(back) == described(tensor)
    assert [type(value) for value in back.tolist()] == [type(value) for value in tensor.tolist()]
    assert tf.raw_ops.OptionalHasValue(optional=theirs[-1])
    with pytest.raises(interop.InteropError, match="variant tensor only as serialised"):
        interop.asarray(theirs)


def test_our_resource_handle_reaches_the_variable():
    variable = tf.Variable([[1.0, 2.0]])
    tensor = from_tensor_proto(to_tensor_proto(variable.handle))
    assert tensor.tolist().dtypes_and_shapes == (("float32", (1, 2)),)
    handle = tf.io.parse_tensor(bytes(to_tensor_proto(tensor)), tf.resource)
    assert tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32).numpy().tolist() == [[1, 2]]


def test_tensorflow_errors_keep_their_code():
    for status in list(formats.TfStatus)[1:]:
        error = getattr(tf.errors, status.name.title().replace("_", "") + "Error")(None, None, "")
        assert formats.TfStatus.of(error) is status
