import operator

import numpy as np
import pytest

import interop


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
@pytest.mark.parametrize(
    ("value", "dtype"),
    [(55, "uint8"), (2**63 + 1, "uint64"), (-3, "int4"), (1.5, "bfloat16"), (True, "bool")],
)
def test_one_element_gives_its_value_to_every_conversion(value, dtype, shape):
    tensor = interop.asarray(value, dtype=dtype).reshape(shape)
    assert tensor.item() == value and type(tensor.item()) is type(value)
    for convert in (int, float, complex, bool, "{:.1f}".format):
        assert convert(tensor) == convert(value)


def test_only_a_0_d_integer_is_an_index():
    assert "abc"[interop.asarray(1)] == "b"
    for tensor in (interop.asarray(1.0), interop.asarray([5], dtype="uint8")):
        with pytest.raises(TypeError, match="index"):
            operator.index(tensor)
    assert bytearray(tensor) == bytes(tensor) == bytes(tensor[0]) == b"\5"


@pytest.mark.parametrize("convert", [int, float, complex, interop.Tensor.item])
@pytest.mark.parametrize("text", [b"12", b""])
def test_several_elements_are_not_parsed_as_text(convert, text):
    with pytest.raises(TypeError, match="not one value"):
        convert(interop.asarray(text))


def test_a_string_is_an_item_but_no_number():
    tensor = interop.asarray(["12", "a\0"])
    assert tensor[0].item() == b"12" and "a\0" in tensor and b"a" not in tensor
    with pytest.raises(TypeError, match="not a number"):
        int(tensor[0])


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
@pytest.mark.parametrize("other", [1, 0.5, np.int8(1), [2, 1, 0], np.array([2, 1, 0], ">i4")])
def test_comparisons_are_numpys(name, other):
    compare, values = getattr(operator, name), np.arange(3)
    tensor = interop.asarray(values)
    assert np.array_equal(compare(tensor, other), compare(values, other))
    assert np.array_equal(compare(other, tensor), compare(other, values))
    assert np.array_equal(compare(tensor, interop.asarray(other)), compare(values, other))


def test_membership_and_identity():
    tensor = interop.zeros((2, 2), "bfloat16")
    assert tensor[0, 0] == 0 and 0 in tensor and 1 not in tensor and None not in tensor
    assert tensor != "text" and {tensor: 1}[tensor] == 1
