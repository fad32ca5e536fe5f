import ctypes

import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pytest
import torch

import interop
from interop import CopyRequiredError, borrow
from interop.errors import ReadOnlyError


def double(tensor):
    """As a C kernel would, through the pointer."""
    values = (ctypes.c_float * tensor.size).from_address(tensor.data_ptr)
    values[:] = [2 * value for value in values]


def numbers(dtype="f4"):
    return np.arange(6).astype(dtype).reshape(2, 3)


OUTPUTS = {
    "fitting": numbers,
    "transposed": lambda: numbers().T,
    "reversed": lambda: numbers()[::-1],
    "wider": lambda: numbers("f8"),
    "swapped": lambda: numbers(">f4"),
    "field": lambda: np.array([(1, 2.0)] * 3, "u1,f4")["f1"],
    "torch": lambda: torch.arange(6.0).view(2, 3).T,
    "negated": lambda: torch.tensor([1 + 2j, 3 + 4j]).conj().imag,
    "tensor": lambda: interop.asarray(numbers())[:, 1:],
    "empty": lambda: np.zeros((0, 3)),
}


@pytest.mark.parametrize("align", [None, 64, 4096])
@pytest.mark.parametrize("make", OUTPUTS.values(), ids=OUTPUTS)
def test_a_kernels_writes_reach_the_array(make, align):
    out = make()
    expected = (2 * np.array(out.tolist())).tolist()
    with borrow(out, dtype="float32", order="C", align=align, write=True) as tensor:
        assert tensor.is_contiguous and tensor.dtype == "float32"
        assert not tensor.size or tensor.data_ptr % (align or 4) == 0
        double(tensor)
    assert out.tolist() == expected and tensor.readonly


@pytest.mark.parametrize(
    "source", [numbers(), torch.ones(2, 3), jnp.ones((2, 3)), pa.array([[1.0] * 3])]
)
def test_what_fits_is_shared_and_read_only(source):
    with borrow(source, shape=(None, 3), order="C", copy=False) as tensor:
        assert tensor.data_ptr == interop.asarray(source).data_ptr and tensor.readonly
    with borrow(source, copy=True) as tensor:
        assert tensor.data_ptr != interop.asarray(source).data_ptr and tensor.readonly


def test_borrowing_a_tensor_leaves_it_writable():
    source = interop.zeros(1, "int8")
    for write in (False, True):
        with borrow(source, write=write):
            pass
    assert not source.readonly


def test_a_copy_is_not_written_back_after_an_error():
    out = numbers("f8")
    with pytest.raises(KeyError), borrow(out, dtype="float32", write=True) as tensor:
        double(tensor)
        raise KeyError
    assert out.tolist() == numbers().tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("saved_inside", [False, True])
def test_autograd_sees_the_write(dtype, saved_inside):
    w, x = torch.ones(1, dtype=dtype, requires_grad=True), torch.ones(1, dtype=dtype)
    loss = w * x
    with borrow(x, dtype="float32", write=True) as tensor:
        loss = w * x if saved_inside else loss
        double(tensor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    "source",
    [jnp.ones(2), pa.array([1.0]), b"ab", [1.0], np.float32(1), torch.ones(1, requires_grad=True)],
    ids=lambda source: type(source).__name__,
)
def test_a_write_that_would_be_lost_or_do_harm_is_refused(source):
    with pytest.raises((ReadOnlyError, TypeError)), borrow(source, write=True):
        pytest.fail("the block ran")


@pytest.mark.parametrize(
    ("needs", "error", "message"),
    [
        ({"shape": (None, 3)}, ValueError, r"\(None, 3\) is needed, but \(3, 2\) was given"),
        ({"shape": (3,)}, ValueError, r"\(3,\) is needed"),
        ({"shape": ("n", 2)}, TypeError, "sizes and None"),
        ({"order": "C", "copy": False}, CopyRequiredError, r"strides are \(1, 3\)"),
        ({"dtype": "int8", "copy": False}, CopyRequiredError, "float32 is cast to int8"),
        ({"align": 1 << 30, "copy": False}, CopyRequiredError, "alignment is needed"),
        ({"align": 48}, ValueError, "power of two"),
        ({"dtype": "complex64", "write": True}, TypeError, "imaginary part"),
    ],
)
def test_a_mismatch_names_what_was_wanted_and_what_was_given(needs, error, message):
    with pytest.raises(error, match=message), borrow(numbers().T, **needs):
        pytest.fail("the block ran")


def test_one_borrow_serves_one_block():
    borrowed = borrow(numbers())
    with borrowed, pytest.raises(ValueError, match="one with block"), borrowed:
        pass


def bits(array):
    return np.asarray(array).tobytes()


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[::-1], torch.from_numpy])
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1e300, 0.1, 1e-300, np.nan, -0.0], "float32"),
        ([1e300, 0.1, 3], "bfloat16"),
        ([2**53 + 1, -(2**62) - 1, 3], "float64"),
        ([0.5, 100.25, 3], "int8"),
        ([0, 100.25, 0], "bool"),
        ([0.1 + 1e300j, 0.1, 3], "complex64"),
        (np.array([0.1, 0.2, 0.3], ">f8"), "float16"),
    ],
)
def test_what_the_kernel_did_not_change_stays_exact(values, dtype, view):
    array = np.array(values)
    if view is torch.from_numpy and not array.dtype.isnative:
        array = array.astype("f8")
    expected = array.copy()
    with borrow(view(array), dtype=dtype, write=True):
        pass
    assert bits(array) == bits(expected)
    with borrow(view(array), dtype=dtype, write=True) as tensor:
        tensor.numpy()[-1] = 1
    view(expected)[-1] = 1
    assert bits(array) == bits(expected)


def test_a_scalar_is_written_back():
    array = np.array(0.1)
    with borrow(array, dtype="float32", write=True) as tensor:
        tensor.numpy()[...] = 2
    assert array == 2


@pytest.mark.parametrize("write", [False, True])
@pytest.mark.parametrize(
    ("value", "dtype"),
    [(2**40 + 5, "int32"), (-1, "uint64"), (8, "int4"), (1e10, "int32"), (np.nan, "int64")],
)
def test_a_value_that_the_kernels_integers_cannot_hold_is_refused(value, dtype, write):
    with (
        pytest.raises(ValueError, match=f"holds {value}, which does not fit in {dtype}"),
        borrow(np.array([1, value]), dtype=dtype, write=write),
    ):
        pytest.fail("the block ran")


@pytest.mark.parametrize("dtype", ["int32", "float32", "float16"])
def test_a_value_that_the_arrays_integers_cannot_hold_is_not_written_back(dtype):
    array = np.array([1, 2], np.uint8)
    with (
        pytest.raises(ValueError, match=r"the kernel wrote 300.*does not fit in uint8"),
        borrow(array, dtype=dtype, write=True) as tensor,
    ):
        tensor.numpy()[:] = 3, 300
    assert array.tolist() == [1, 2]
