"""Tensors that every way of travelling is tried on, and the contents of the golden files."""

import numpy as np

import interop
from interop.core.native import all_dtypes, as_dtype
from interop.core.resource import ResourceHandle

OBJECTS = ("string", "variant", "resource")
FIXED_SIZE = [dtype.name for dtype in all_dtypes() if dtype.name not in OBJECTS]
SUB_BYTE = [name for name in FIXED_SIZE if as_dtype(name).bits < 8]

VIEWS = {
    "whole": lambda t: t,
    "transposed": lambda t: t.T,
    "permuted": lambda t: t.permute(1, 2, 0),
    "row": lambda t: t[1],
    "stepped": lambda t: t[:, ::2, 1:],
    "reversed": lambda t: t[::-1, :, ::-1],
    "broadcast": lambda t: t[0, 0].broadcast_to((5, 4)),
    "scalar": lambda t: t[1, 2, 3],
    "empty": lambda t: t[:, :0],
    "unit axes": lambda t: t[:1, None, :, 2:3].T,
}
DENSE_VIEWS = ("whole", "transposed", "permuted", "row", "scalar")


def pattern(nbytes, bits=8):
    values = ((np.arange(nbytes) * 37 + 11) % 251 % 2**bits).astype(np.uint8)
    return interop.asarray(values, copy=True)


def sample(name, shape=(2, 3, 4)):
    dtype = as_dtype(name)
    bits = 1 if name == "bool" else min(dtype.bits, 8)
    return pattern(int(np.prod(shape)) * dtype.itemsize, bits).view(name).reshape(shape)


def packed(name, count=24):
    return pattern(-(-count * as_dtype(name).bits // 8)).bitcast(name, (count,))


def frozen(tensor):
    array = tensor.numpy()
    array.flags.writeable = False
    return interop.asarray(array)


def object_samples():
    handle = ResourceHandle(name="v", hash_code=7, dtypes_and_shapes=((as_dtype("int8"), (2,)),))
    return {
        "string": interop.asarray([[b"a\0", b""], ["é".encode(), b"\xff"]]).T,
        "variant": interop.asarray([{"k": (1, 2.5)}, None], dtype="variant"),
        "resource": interop.asarray([handle], dtype="resource"),
    }


def golden():
    return {
        **{name: sample(name, (2, 2)) for name in FIXED_SIZE},
        **{name: view(sample("int16")) for name, view in VIEWS.items()},
        **{f"packed {name}": packed(name) for name in SUB_BYTE},
        "read-only": frozen(sample("float32", (3,))),
        **object_samples(),
    }


def assert_equal(actual, expected):
    """The same type, shape, packing and bits."""
    assert type(actual) is interop.Tensor
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.is_packed == expected.is_packed
    if expected.dtype in OBJECTS:
        assert actual.tolist() == expected.tolist()
    else:
        assert actual.tobytes() == expected.tobytes()
