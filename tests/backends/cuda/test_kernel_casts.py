"""Casts on the device give the same bits as the CPU engine, NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import interop
from tests.backends.cuda import support
from tests.backends.cuda.operands import Operand, copy_on_device
from tests.kernels import test_casts as on_cpu
from tests.support import numpy_dtype

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)]
FLOAT8 = ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
FLOATS = ["float4_e2m1fn", *(f"float8_{name}" for name in FLOAT8), "bfloat16"]
COMPLEX = ["complex32", "complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, *FLOATS, "float16", "float32", "float64", *COMPLEX]


def samples(name, count):
    """Random bits, led by every byte or by what lies at and beside rounding and range edges."""
    src = Operand(getattr(ml_dtypes, name, name), [count], seed=1)
    if src.dtype.itemsize == 1:
        src.memory[:256] = np.arange(256)
    elif src.dtype.itemsize == 2 and count >= 1 << 16:
        src.memory.view("u2")[: 1 << 16] = np.arange(1 << 16)
    else:
        powers = np.ldexp(1.0, [-149, -133, -127, -126, -24, -14, -9, -6, *range(-1, 65, 4), 127])
        factors = [1 + 2.0**-bit for bit in (2, 3, 4, 8, 11, 24)] + [1, 1.75, 1.8125, 2]
        edges = np.append(np.outer(powers, factors), [0, np.inf, np.nan])
        part = src.memory.view(f"f{src.dtype.itemsize // 2}") if name in COMPLEX else src.array
        with np.errstate(all="ignore"):
            bits = np.append(edges, -edges).astype(part.dtype).view(f"u{part.itemsize}")
        part.view(bits.dtype)[: 3 * bits.size] = np.concatenate([bits - 1, bits, bits + 1])
    return src


def assert_casts_as_the_cpu_does(src, destination, saturate):
    dst = Operand(getattr(ml_dtypes, destination, destination), src.shape)
    result = copy_on_device(dst, src, saturate=saturate)
    interop.copy(dst.array, src.array, saturate=saturate)
    np.testing.assert_array_equal(result, dst.memory, f"to {destination}, saturate={saturate}")
    return dst.array


@pytest.mark.parametrize("source", DTYPES)
def test_every_pair_in_the_shared_kernel(source):
    src = samples(source, 1792)
    for destination in COMPLEX if source in COMPLEX else DTYPES:
        for saturate in (False, True):
            assert_casts_as_the_cpu_does(src, destination, saturate)


@pytest.mark.parametrize(
    ("source", "destination"),
    [
        ("float32", "bfloat16"),
        ("float32", "float16"),
        ("float32", "float8_e4m3fn"),
        ("float16", "float32"),
        ("bfloat16", "float8_e5m2"),
        ("float64", "float32"),
        ("int64", "float32"),
        ("complex128", "complex64"),
    ],
)
def test_a_pair_with_its_own_kernel(source, destination):
    src = samples(source, 1 << 16)
    result = assert_casts_as_the_cpu_does(src, destination, False)
    with np.errstate(all="ignore"):
        expected = src.array.astype(result.dtype)
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.isnan(result), ~numbers)
    assert result[numbers].tobytes() == expected[numbers].tobytes()


NARROW = ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"]
IN_HARDWARE = [
    *(("float32", name, saturate) for name in NARROW for saturate in (False, True)),
    ("float16", "float32", False),
    ("float16", "int8", False),
    ("bfloat16", "float8_e5m2", False),
    ("float8_e4m3fn", "bfloat16", False),
    ("float8_e5m2", "float32", True),
    ("float4_e2m1fn", "float16", False),
    ("float64", "float16", False),
    ("float64", "bfloat16", True),
    ("int32", "bfloat16", False),
    ("uint16", "float16", True),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("source", "destination", "saturate"), IN_HARDWARE)
def test_the_gpus_own_conversions_give_the_cpus_bits(source, destination, saturate):
    """One NaN sends its whole vector to software, so each value also stands alone among ones."""
    values = on_cpu.samples(source)
    alone = np.ones((max(values.size, 1024), 9), values.dtype)  # Nine, to meet every lane.
    alone[: values.size, 0] = values
    src = Operand(values.dtype, [alone.size + max(values.size, 8192)])
    src.array[: alone.size + values.size] = np.concatenate([alone.ravel(), values])
    assert_casts_as_the_cpu_does(src, destination, saturate)


@pytest.mark.parametrize("layout", ["single", "transpose", "channels"])
def test_nan_keeps_its_sign_and_payload_in_every_family(layout):
    shape, strides = {
        "single": ((1 << 14, 1), (8, 4)),
        "transpose": ((128, 128), (4, 512)),
        "channels": ((2, 8192), (4, 8)),
    }[layout]
    src = Operand("f4", shape, strides, seed=1)
    src.array[::3, ::5].view("u4")[...] |= 0x7F800000
    dst = Operand(ml_dtypes.bfloat16, shape, (4, 2) if layout == "single" else None)
    result = copy_on_device(dst, src)
    interop.copy(dst.array, src.array)
    np.testing.assert_array_equal(result, dst.memory)


@pytest.mark.parametrize("destination", NARROW)
def test_a_sweep_of_float32(destination):
    """A GPU takes every bit pattern, and the simulator a sample."""
    step, count = (65521, 1 << 16) if support.simulated else (1, 1 << 26)
    expected = np.empty(count, numpy_dtype(destination))
    bits = np.arange(count, dtype=np.uint32) * np.uint32(step)
    for _ in range(2**32 // (step * count)):
        found = interop.asarray(bits.view("f4"), device="cuda").astype(destination)
        interop.copy(expected, bits.view("f4"))
        same = found.to("cpu").numpy().view("u8") == expected.view("u8")
        assert same.all(), f"near {bits[same.argmin() * 8 // expected.itemsize]:#x}"
        bits += np.uint32(count)


@pytest.mark.parametrize("name", ["int2", "uint2", "int4", "uint4", "float4_e2m1fn"])
@pytest.mark.parametrize("count", [3, 8, 16403])
def test_packed_values_unpack_cast_and_pack(name, count):
    dtype = np.dtype(getattr(ml_dtypes, name))
    bits = 2 if name.endswith("2") else 4
    codes = np.random.default_rng(count).integers(0, 1 << bits, count + 9, np.uint8)

    def pack(codes):
        stream = np.unpackbits(codes[:, None], axis=1, count=bits, bitorder="little")
        return np.packbits(stream.ravel(), bitorder="little")

    packed = interop.asarray(pack(codes), device="cuda").bitcast(name, codes.size)
    values = codes.view(dtype).astype("f4")
    padded = interop.asarray(np.zeros(count, dtype), device="cuda")
    interop.copy(padded, packed[:count])
    assert (packed.is_packed, padded.is_packed) == (True, False)
    assert padded.tobytes() == codes[:count].tobytes()
    assert packed[4::3].astype("float32").tobytes() == values[4::3].tobytes()

    interop.copy(packed[4 : 4 + count], interop.asarray(values[:count], device="cuda")[::-1])
    codes[4 : 4 + count] = codes[:count][::-1].copy()
    assert packed.tobytes() == pack(codes).tobytes()


@pytest.mark.parametrize("count", [5, 1 << 14])
@pytest.mark.parametrize(
    ("destination", "expected"),
    [(ml_dtypes.float8_e4m3fn, [448, -448, 448, np.nan, -2]), (np.int8, [127, -128, 127, 0, -2])],
)
def test_saturation(destination, expected, count):
    src, dst = Operand("f4", [count]), Operand(destination, [count])
    src.array[:5] = 1000, -1000, np.inf, np.nan, -2
    result = copy_on_device(dst, src, saturate=True).view(destination)
    np.testing.assert_array_equal(result[:5].astype(float), expected)


@pytest.mark.parametrize("count", [4, 1 << 14])
@pytest.mark.parametrize(
    ("source", "destination", "expected"),
    [("i4", "i1", [127, -128, -1, 5]), ("i2", "u2", [300, 0, 0, 5])],
)
def test_integers_saturate(source, destination, expected, count):
    src = Operand(source, [count])
    src.array[:4] = 300, -300, -1, 5
    assert assert_casts_as_the_cpu_does(src, destination, True)[:4].tolist() == expected
    for origin, to in [("cpu", "cuda"), ("cuda", "cpu")]:
        result = interop.empty(count, np.dtype(destination), device=to)
        interop.copy(result, interop.asarray(src.array, device=origin), saturate=True)
        assert result[:4].tolist() == expected
