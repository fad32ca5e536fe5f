import numpy as np
import pytest

import interop
from tests.support import aligned


class Matrix:
    def __init__(self, values):
        self.values = values


interop.register_framework(
    "matrices",
    Matrix,
    wrap=lambda tensor: Matrix(tensor.numpy()),
    unwrap=lambda matrix: matrix.values,
    dtypes=["float32"],
    alignment=32,
)
VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (aligned(VALUES, 32), "shared"),
        (aligned(VALUES, 16), "32-byte alignment"),
        (aligned(VALUES).T, "row-major"),
        (np.broadcast_to(aligned(VALUES), (2, 3)), "read-only"),
    ],
)
def test_the_router_meets_what_a_framework_declares(array, reason):
    values = interop.convert(array, "matrices").values
    assert reason in str(interop.explain(array, "matrices"))
    assert np.shares_memory(values, array) == (reason == "shared")
    assert values.tolist() == array.tolist()
    assert values.flags.c_contiguous and values.flags.writeable and values.ctypes.data % 32 == 0


def test_it_is_a_source_and_a_destination():
    matrix = Matrix(np.zeros(2))
    interop.copy(matrix, [1, 2])
    assert interop.convert({"m": matrix}, "numpy")["m"].ctypes.data == matrix.values.ctypes.data
    assert matrix.values.tolist() == [1, 2]


def test_a_dtype_that_it_lacks_is_refused():
    with pytest.raises(TypeError, match="matrices cannot hold float64"):
        interop.convert(np.ones(1), "matrices")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"name": "numpy"}, "registered already"),
        ({"types": 3}, "must be classes"),
        ({"wrap": None}, "callable"),
        ({"dtypes": []}, "at least one dtype"),
        ({"dtypes": None}, "must be a list"),
        ({"dtypes": "f"}, "must be a list"),
        ({"dtypes": ["float31"]}, "unknown dtype"),
        ({"alignment": 24}, "power of two"),
        ({"strides": "odd"}, "expected one of"),
    ],
)
def test_a_bad_registration_registers_nothing(change, cause):
    good = {"name": "other", "types": Matrix, "wrap": Matrix, "dtypes": ["int8"]}
    with pytest.raises(interop.InteropError, match=cause):
        interop.register_framework(**good | change)
    with pytest.raises(ValueError, match="cannot convert to 'other'"):
        interop.convert(VALUES, "other")


def test_a_framework_that_forgets_the_flag_neither_drops_nor_adds_it():
    class Frozen(Matrix):
        pass

    interop.register_framework(
        "frozen",
        Frozen,
        wrap=Frozen,
        unwrap=lambda m: m.values,
        dtypes=["int8"],
        readonly="forgotten",
    )
    assert interop.asarray(Frozen(np.frombuffer(b"ab", np.int8))).readonly
    assert interop.explain(Frozen(np.frombuffer(bytes(aligned(VALUES)), "f4")), "torch").copies
    own = interop.zeros(2, "int8")
    interop.asarray(interop.convert(own, "frozen"))
    assert not own.buffer.readonly


def test_an_immutable_framework_shares_only_with_its_like():
    class Constant(Matrix):
        pass

    interop.register_framework(
        "constants",
        Constant,
        wrap=Constant,
        unwrap=lambda constant: constant.values,
        dtypes=["uint8"],
        immutable=True,
    )
    source = np.ones(2, np.uint8)
    constant = interop.convert(source, "constants")
    source[:] = 0
    assert constant.values.tolist() == [1, 1]
    assert not interop.convert(constant, "numpy").flags.writeable
    assert not interop.explain(b"ab", "constants").copies
