import numpy as np
import pytest

import interop
from tests.support import assert_same, numpy_dtype

KINDS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}
every_kind = pytest.mark.parametrize("dtype", KINDS)


def packed_and_padded(dtype, count):
    bits = KINDS[dtype]
    codes = np.random.default_rng(count).integers(0, 2**bits, count, np.uint8)
    number = sum(int(code) << bits * place for place, code in enumerate(codes))
    raw = bytearray(number.to_bytes((count * bits + 7) // 8, "little"))
    return interop.asarray(raw).bitcast(dtype, count), codes.view(numpy_dtype(dtype))


@every_kind
@pytest.mark.parametrize("count", [2, 3, 7, 8, 1001])
def test_any_length_unpacks_casts_and_packs(dtype, count):
    packed, padded = packed_and_padded(dtype, count)
    assert packed.is_packed
    assert_same(packed.numpy(), padded)
    assert_same(packed.astype("float32").numpy(), padded.astype(np.float32))
    repacked = interop.from_dlpack(interop.asarray(padded).__dlpack__())
    assert repacked.is_packed and repacked.tobytes() == packed.tobytes()


@every_kind
def test_views_of_packed_values_are_right_or_refused(dtype):
    packed, padded = packed_and_padded(dtype, 24)
    for start in range(24):
        for step in (1, 2, 3, -1, -5):
            if start * KINDS[dtype] % 8:
                with pytest.raises(ValueError, match="inside a byte"):
                    packed[start::step]
            else:
                assert_same(packed[start::step].numpy(), padded[start::step])
                assert_same(packed[start::step].contiguous().numpy(), padded[start::step])
    assert_same(packed.reshape((8, 3)).T.numpy(), padded.reshape(8, 3).T)


@every_kind
def test_writing_an_odd_length_keeps_the_rest_of_its_last_byte(dtype):
    packed, padded = packed_and_padded(dtype, 16)
    interop.copy(packed[:5], 1.0)
    padded[:5] = 1
    assert_same(packed.numpy(), padded)
    with pytest.raises(ValueError, match="must be contiguous"):
        interop.copy(packed[::2], 0.0)
    assert_same(packed.numpy(), padded)


@every_kind
def test_overlapping_packed_copies(dtype):
    packed, padded = packed_and_padded(dtype, 40)
    interop.copy(packed[4:35], packed[:31])
    padded[4:35] = padded[:31].copy()
    assert_same(packed.numpy(), padded)


def test_float6_only_passes_through():
    packed = interop.asarray(bytes(range(6))).bitcast("float6_e2m3fn", 8)
    again = interop.from_dlpack(packed.__dlpack__(max_version=(1, 3)), copy=True)
    assert (again.is_packed, again.shape, again.tobytes()) == (True, (8,), bytes(range(6)))
    for action in (packed.numpy, lambda: packed.astype("float32")):
        with pytest.raises(TypeError, match="float6_e2m3fn"):
            action()
