import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interop
from tests.support import assert_same


@pytest.mark.parametrize("source", [7, [1, 2, 3], np.array([[[1, 2, 3]]]), np.array([[4], [5]])])
def test_the_source_broadcasts_and_is_cast(source):
    actual, expected = np.zeros((2, 2, 3), np.float32)
    interop.copy(actual, source)
    expected[...] = source
    assert_same(actual, expected)


@given(st.slices(12), st.integers(0, 11), st.booleans())
def test_overlap_acts_as_if_through_a_temporary(part, shift, transposed):
    actual = np.arange(24 * 24, dtype=np.int16).reshape(24, 24)
    expected = actual.copy()

    def operands(array):
        source = array[shift : shift + 12, :12][part, part]
        return array[:12, :12][part, part], source.T if transposed else source

    interop.copy(*operands(actual))
    destination, source = operands(expected)
    destination[...] = source.copy()
    assert_same(actual, expected)


def test_a_widening_cast_in_place():
    memory = np.zeros(100, np.int32)
    memory.view(np.int8)[:100] = range(100)
    interop.copy(memory, memory.view(np.int8)[:100])
    assert memory.tolist() == list(range(100))


def test_destinations_with_foreign_byte_order_or_odd_strides():
    records = np.zeros(3, [("pad", "u1"), ("value", ">f4")])
    interop.copy(records["value"], np.array([1, 2, 3], ">i2"))
    assert records.tolist() == [(0, 1.0), (0, 2.0), (0, 3.0)]


def test_a_bytearray_is_a_destination():
    destination = bytearray(3)
    interop.copy(destination, b"abc")
    assert destination == b"abc"


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def strided(array, strides):
    return np.lib.stride_tricks.as_strided(array, (2, 3), strides)


@pytest.mark.parametrize(
    ("view", "source", "kind", "cause"),
    [
        (read_only, 1, ValueError, "read-only"),
        (lambda a: interop.asarray(a[0]).broadcast_to((2, 3)), 1, ValueError, "broadcast"),
        (lambda a: strided(a, (4, 4)), 1, ValueError, "overlaps itself"),
        (lambda a: a, np.ones(2), ValueError, r"cannot broadcast shape \(2,\) to \(2, 3\)"),
        (lambda a: a, np.ones((2, 2, 3)), ValueError, "cannot broadcast"),
        (lambda a: a, np.ones(3, complex), TypeError, "imaginary"),
        (lambda a: a, [[1], [2, 3]], ValueError, "ragged at axis 1"),
        (lambda a: a, {"a": 1}, TypeError, "not a tensor"),
        (lambda a: a[0, 0], 1, ValueError, "would be lost"),
        (lambda a: a.tolist(), 1, TypeError, "not a tensor"),
    ],
)
def test_bad_operands_are_refused_with_nothing_written(view, source, kind, cause):
    memory = np.zeros((2, 3), np.float32)
    with pytest.raises(kind, match=cause) as caught:
        interop.copy(view(memory), source)
    assert isinstance(caught.value, interop.InteropError)
    assert not memory.any()


def test_saturate_clamps_what_would_overflow():
    destination = np.zeros(2, np.float16)
    interop.copy(destination, np.array([1e9, -1e9], np.float32), saturate=True)
    assert destination.tolist() == [65504, -65504]
