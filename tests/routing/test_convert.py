from collections.abc import Mapping
from functools import partial

import numpy as np
import pytest

import interop


def test_copy_true_never_aliases_and_copy_false_gives_the_reason():
    array = np.arange(4.0)
    assert interop.convert(array, "numpy") is array
    assert not np.shares_memory(interop.convert(array, "numpy", copy=True), array)
    with pytest.raises(interop.CopyRequiredError, match="float64 is cast to int8") as caught:
        interop.convert(array, "numpy", dtype="int8", copy=False)
    assert isinstance(caught.value, BufferError) and isinstance(caught.value, ValueError)


def test_a_route_reads_well():
    route = interop.explain(np.zeros(2, ">f4"), "numpy")
    assert route.copies and str(route) == "copied: the source has foreign byte order"


def test_explain_moves_no_data():
    vast = np.broadcast_to(np.float32(1), (2**25, 2**25))
    assert interop.explain(vast, "numpy", dtype="float64").copies
    with pytest.raises(MemoryError, match="9,007,199,254,740,992 bytes"):
        interop.convert(vast, "numpy", dtype="float64")


def test_a_dtype_mapping_leaves_other_types_alone():
    tree = [np.ones(2, np.float32), np.ones(2, np.int64)]
    weights, counts = interop.convert(tree, "numpy", dtype={np.float32: "bfloat16"})
    assert weights.dtype.name == "bfloat16" and counts is tree[1]


@pytest.mark.parametrize("function", [interop.convert, interop.explain])
@pytest.mark.parametrize(
    ("to", "keywords", "kind", "cause"),
    [
        ("pandas", {}, ValueError, "cannot convert to 'pandas'"),
        (None, {}, ValueError, "no target was given"),
        ("numpy", {"dtype": "float31"}, TypeError, "unknown dtype"),
        ("numpy", {"dtype": {"float31": "int8"}}, TypeError, "unknown dtype"),
        ("numpy", {"device": "gpu"}, ValueError, "unknown device"),
        ("numpy", {"device": "metal"}, RuntimeError, "cannot hold memory on metal"),
        ("numpy", {"device": "cpu:99"}, ValueError, "there is no cpu:99"),
        ("numpy", {"stream": "banana"}, TypeError, "a stream is"),
        ("numpy", {"copy": "yes"}, TypeError, "copy must be"),
    ],
)
def test_bad_arguments(function, to, keywords, kind, cause):
    with pytest.raises(kind, match=cause) as caught:
        function(np.ones(2), to, **keywords)
    assert isinstance(caught.value, interop.InteropError)


def test_asarray_copies_python_numbers():
    assert interop.asarray([[1, 2]], dtype="float16").tolist() == [[1.0, 2.0]]
    with pytest.raises(interop.CopyRequiredError):
        interop.asarray([1, 2], copy=False)


@pytest.mark.parametrize("values", [[2**63 + 1, 1], [[2**64 - 1], [0]], [-(2**63), 2**53 + 1]])
def test_wide_python_integers_are_never_rounded(values):
    tensor = interop.asarray(values)
    destination = interop.empty(tensor.shape, tensor.dtype)
    interop.copy(destination, values)
    assert tensor.tolist() == destination.tolist() == values
    assert interop.asarray([2**70, 0.5], dtype="float64").tolist() == [2.0**70, 0.5]
    assert interop.asarray([2**70, 1j]).tolist() == [2.0**70, 1j]


@pytest.mark.parametrize(
    ("values", "dtype", "cause"),
    [
        ([2**53 + 1, 1.0], "int64", "would round"),
        ([2**53 + 1, 1.0], None, "would round"),
        ([2**70, None], "float64", "None is mixed with numbers"),
        ([2**70, 1j], "float64", "imaginary"),
        ([2**63, -1], None, "cannot make a tensor"),
        ([2**40 + 5], "int32", "does not fit in int32"),
        ([[1], [-1]], "uint64", "does not fit"),
        ([np.int64(8)], "int4", "does not fit"),
        ([256.0], "uint8", "does not fit"),
        ([1.0, float("nan")], "int8", "does not fit"),
        (2**70, None, "cannot make a tensor"),
        ([np.ma.array([1, 2], mask=[0, 1])], None, "masked"),
    ],
)
def test_a_list_that_would_lose_something_is_refused(values, dtype, cause):
    with pytest.raises(interop.InteropError, match=cause):
        interop.asarray(values, dtype=dtype)


def test_a_number_that_does_not_fit_is_written_only_with_saturate():
    destination = np.zeros(2, np.int8)
    with pytest.raises(ValueError, match="300 does not fit"):
        interop.copy(destination, [1, 300])
    assert not destination.any()
    interop.copy(destination, [1, 300], saturate=True)
    assert destination.tolist() == [1, 127]


@pytest.mark.parametrize(
    "call",
    [
        lambda **stream: interop.empty(1, "int8", **stream),
        lambda **stream: interop.zeros(1, "int8", **stream),
        lambda **stream: interop.asarray(np.ones(1), **stream),
        lambda **stream: interop.copy(np.ones(1), np.ones(1), **stream),
        lambda **stream: interop.copy_many([], [], **stream),
        lambda **stream: interop.zeros(1, "int8").contiguous(**stream),
        lambda **stream: interop.zeros(1, "int8").bitcast("uint8", **stream),
    ],
)
def test_what_is_no_stream_is_refused_even_where_none_is_needed(call):
    with pytest.raises(TypeError, match="a stream is"):
        call(stream="banana")


@pytest.mark.parametrize(
    "take", [interop.from_dlpack, interop.asarray, partial(interop.convert, to="numpy")]
)
def test_a_producer_is_told_not_to_copy(take):
    class Copier:
        def __dlpack_device__(self):
            return 1, 0

        def __dlpack__(self, *, copy=None, **keywords):
            if copy is False:
                raise BufferError("this producer can only copy")
            return np.ones(1).__dlpack__()

    assert take(Copier()).tolist() == [1]
    with pytest.raises(BufferError, match="can only copy"):
        take(Copier(), copy=False)


def test_ctrl_c_inside_a_check_of_an_abstract_class_reaches_the_caller():
    class Bytes(bytearray):
        pass

    class Trap(Mapping):
        @classmethod
        def __subclasshook__(cls, other):
            if other is Bytes:
                raise KeyboardInterrupt
            return NotImplemented

    with pytest.raises(KeyboardInterrupt):
        interop.asarray(Bytes(4))
