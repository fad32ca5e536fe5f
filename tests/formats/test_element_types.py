"""String, variant, resource and quantized tensors in the core and the adapters."""

import gc
import sys
import weakref

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import interop
from interop import InteropError, Tensor
from interop.core.resource import ResourceHandle

STRINGS = [[b"", b"a\0", b"\0\0"], [b"\xff\xfe", b"\0b", "é".encode()]]
OBJECTS = ("string", "variant", "resource")
QUANTIZED = ("qint8", "qint16", "qint32", "quint8", "quint16")


class Thing:
    pass


def test_lists_keep_nul_bytes_and_text_becomes_utf8():
    assert interop.asarray(STRINGS).tolist() == STRINGS
    assert interop.asarray(("é\0", b"\xff")).tolist() == ["é\0".encode(), b"\xff"]
    assert interop.asarray(b"ab\0", dtype="string").tolist() == b"ab\0"
    assert interop.asarray(np.bytes_(b"ab\0")).tolist() == b"ab\0"
    assert interop.asarray([[], []], dtype="string").shape == (2, 0)
    assert interop.asarray(b"ab").dtype == "uint8"


@pytest.mark.parametrize(
    ("values", "dtype", "cause"),
    [
        (["a", 1], None, "not an int"),
        ([1, "a"], None, "not an int"),
        (np.array(["a", None], object), None, "not None"),
        ([["a"], ["b", "c"]], None, "ragged"),
        ([1, [2]], "variant", "ragged"),
        (["\ud800"], None, "not valid text"),
        (["a"], "resource", "ResourceHandle"),
        (["1"], "int32", "no cast from string to int32"),
        (np.arange(2), "string", "no cast from int64 to string"),
    ],
)
def test_bad_elements_are_refused(values, dtype, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        interop.asarray(values, dtype=dtype)
    assert isinstance(caught.value, InteropError)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[::-1, 1:, ::2],
        lambda x: x[1, None],
        lambda x: x[:, 0, 0],
        lambda x: x[:0],
        lambda x: x[1, 2, 3, ...],
    ],
)
def test_views_and_copies_match_numpy(view):
    array = np.array([b"%d" % i for i in range(24)], object).reshape(2, 3, 4)
    tensor = view(interop.asarray(array))
    assert tensor.tolist() == tensor.contiguous().tolist() == view(array).tolist()
    assert tensor.numpy().tolist() == view(array).tolist()


def test_copy_broadcasts_and_may_overlap():
    tensor = interop.asarray([b"a", b"b", b"c", b"d"])
    interop.copy(tensor[::-1], tensor)
    assert tensor.tolist() == [b"d", b"c", b"b", b"a"]
    interop.copy(tensor[::2], ["x"])
    assert tensor.tolist() == [b"x", b"c", b"x", b"a"]
    with pytest.raises(InteropError, match="only a copy"):
        interop.copy(np.array([b"a"], object), ["x"])


def test_copy_many_takes_strings_among_numbers():
    word = b"only here" * 3
    before = sys.getrefcount(word)
    dsts = [interop.zeros(1, "string"), np.zeros(2), interop.zeros(1, "string")]
    interop.copy_many(dsts, [np.array([word], object), np.ones(2), np.array([word], object)])
    assert sys.getrefcount(word) == before + 2
    assert [dst.tolist() for dst in dsts] == [[word], [1, 1], [word]]
    with pytest.raises(InteropError, match="only a copy"):
        interop.copy_many([np.zeros(1), np.array([word], object)], [[1], [b"x"]])


@pytest.mark.parametrize("make", [interop.empty, interop.zeros])
def test_new_tensors_are_blank(make):
    assert [make(1, dtype).tolist() for dtype in OBJECTS] == [[b""], [None], [ResourceHandle()]]
    with pytest.raises(MemoryError, match="string elements"):
        make(2**59, "string")


def test_references_are_counted_and_cycles_are_collected():
    thing = Thing()
    before = sys.getrefcount(thing)
    tensor = interop.asarray([thing, thing], dtype="variant")
    wide = tensor.broadcast_to((3, 2)).contiguous()
    interop.copy(wide[0], interop.zeros(2, "variant"))
    assert sys.getrefcount(thing) == before + 6
    del wide
    assert sys.getrefcount(thing) == before + 2
    thing.cycle, alive = tensor, weakref.ref(thing)
    del thing, tensor
    gc.collect()
    assert alive() is None


RAW_ACCESS = {
    "dlpack": lambda t: t.__dlpack__(max_version=(1, 3)),
    "dlpack copy": lambda t: t.__dlpack__(copy=True),
    "from_dlpack": np.from_dlpack,
    "memoryview": memoryview,
    "memoryview of the buffer": lambda t: memoryview(t.buffer),
    "tobytes": lambda t: t.tobytes(),
    "data_ptr": lambda t: t.data_ptr,
    "view": lambda t: t.view("int64"),
    "view as": lambda t: interop.zeros(2, "int64").view(t.dtype),
    "bitcast": lambda t: t.bitcast("uint8", (16,)),
    "bitcast to": lambda t: interop.zeros(2, "int64").bitcast(t.dtype),
    "from its buffer": lambda t: Tensor.from_buffer(t.buffer, "uint8", (0,)),
    "from_buffer as": lambda t: Tensor.from_buffer(interop.zeros(2, "int64").buffer, t.dtype, (2,)),
    "cast": lambda t: t.astype("uint64"),
    "copy out": lambda t: interop.copy(np.zeros(2, np.uint64), t),
    "copy in": lambda t: interop.copy(t, np.zeros(2, np.uint64)),
    "torch": lambda t: interop.convert(t, "torch"),
    "jax": lambda t: interop.explain(t, "jax"),
}


@pytest.mark.parametrize("dtype", OBJECTS)
@pytest.mark.parametrize("access", RAW_ACCESS)
def test_raw_bytes_are_refused_by_name(dtype, access):
    with pytest.raises(InteropError, match=dtype):
        RAW_ACCESS[access](interop.zeros(2, dtype))


@pytest.mark.parametrize("dtype", OBJECTS)
def test_no_address_is_given_out(dtype):
    tensor = interop.zeros(2, dtype)
    assert (tensor.buffer.ptr, tensor.buffer.nbytes) == (0, 0)
    assert not hasattr(tensor, "__array_interface__")
    assert not hasattr(tensor, "__cuda_array_interface__")
    before, array = tensor.tolist(), np.asarray(tensor)
    array[0] = 1
    assert tensor.tolist() == before
    assert f"dtype={dtype}" in repr(tensor)


@pytest.mark.parametrize("dtype", [object, "S3", "U3", ">U3", np.dtypes.StringDType()])
def test_numpy_string_types(dtype):
    array = np.array([["a\0b", ""], ["c", "dd"]], dtype)
    assert interop.asarray(array.T).tolist() == [[b"a\0b", b"c"], [b"", b"dd"]]
    assert interop.convert(array, "numpy") is array
    with pytest.raises(interop.CopyRequiredError):
        interop.asarray(array, copy=False)


@pytest.mark.parametrize("target", ["numpy", "tensorflow", "pyarrow"])
@pytest.mark.parametrize("index", [np.s_[:], np.s_[0], np.s_[:, ::-2], np.s_[:0], np.s_[:, :0]])
def test_strings_go_out_and_back(target, index):
    tensor = interop.asarray(STRINGS)[index]
    assert interop.explain(tensor, target).copies
    back = interop.asarray(interop.convert(tensor, target))
    assert (back.dtype, back.shape, back.tolist()) == ("string", tensor.shape, tensor.tolist())


def test_tensorflow_sees_the_same_strings():
    assert interop.convert(interop.asarray(STRINGS), "tensorflow").numpy().tolist() == STRINGS
    assert interop.asarray(tf.constant(b"a\0")).tolist() == b"a\0"
    assert interop.convert(interop.asarray(STRINGS)[0, 1], "tensorflow").numpy() == b"a\0"


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.binary(2)]
)
def test_arrow_string_types(kind):
    array = pa.array(["zz", "a\0", "é"], kind)
    assert interop.asarray(array[1:]).tolist() == [b"a\0", "é".encode()]
    assert interop.asarray(pa.chunked_array([array, array])).shape == (6,)
    with pytest.raises(InteropError, match="nulls"):
        interop.asarray(pa.array([None], kind))


def test_arrow_permutes_strings_as_it_does_numbers():
    def tensor_array(values):
        kind = pa.fixed_shape_tensor(values.type, [2, 3, 4], permutation=[2, 0, 1])
        return pa.ExtensionArray.from_storage(kind, pa.FixedSizeListArray.from_arrays(values, 24))

    numbers = pa.array(range(48))
    expected = np.arange(48).reshape(2, 2, 3, 4).transpose(0, 3, 1, 2)
    assert interop.asarray(tensor_array(numbers)).tolist() == expected.tolist()
    expected = expected.astype("S").tolist()
    assert interop.asarray(tensor_array(numbers.cast(pa.string()))).tolist() == expected
    assert interop.convert(interop.asarray(STRINGS[0]), "pyarrow").to_pylist() == STRINGS[0]
    with pytest.raises(InteropError, match="first axis"):
        interop.explain(interop.zeros((), "string"), "pyarrow")


@pytest.mark.parametrize("name", QUANTIZED)
def test_quantized_types_are_shared_with_tensorflow(name):
    limits = np.iinfo(name[1:])
    values = [limits.min, 1, limits.max]
    tensor = interop.asarray(values, dtype=name)
    theirs = interop.convert(tensor, "tensorflow", copy=False)
    assert theirs.dtype.name == name
    assert tf.bitcast(theirs, name[1:]).numpy().tolist() == values
    back = interop.asarray(theirs)
    assert (back.dtype, back.data_ptr, back.tolist()) == (name, tensor.data_ptr, values)
    record = np.array(values, name[1:]).view(theirs.dtype.as_numpy_dtype)
    assert (interop.asarray(record).dtype, interop.asarray(record).tolist()) == (name, values)
    assert interop.convert(theirs, "numpy", dtype=name[1:]).tolist() == values
    for target in ("numpy", "torch"):
        with pytest.raises(InteropError, match=f"{target} cannot hold {name}"):
            interop.convert(tensor, target)
