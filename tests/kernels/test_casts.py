"""Cast values against NumPy and ml_dtypes, and the rules where this library is stricter."""

import ml_dtypes
import numpy as np
import pytest

import interop
from tests.kernels.support import each_instruction_set, noise
from tests.support import assert_same, numpy_dtype, run_script

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)]
FLOAT8 = ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
FLOATS = ["float4_e2m1fn", *(f"float8_{name}" for name in FLOAT8)]
FLOATS += ["float16", "bfloat16", "float32", "float64"]
REALS = ["bool", *INTEGERS, *FLOATS]


def with_neighbours(values):
    bits = values.view(f"u{values.itemsize}")
    return np.concatenate([bits - 1, bits, bits + 1]).view(values.dtype)


def samples(name):
    """Every value of a narrow type. Of a wide one: limits, ties, their neighbours, and noise."""
    dtype = numpy_dtype(name)
    if name == "bool":
        return np.array([False, True] * 50)
    bits = (ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo)(dtype).bits
    if bits <= 16:
        patterns = np.arange(2**bits, dtype=f"u{dtype.itemsize}")
        return np.resize(patterns, max(patterns.size, 259)).view(dtype)
    # Ten leading bits reach every tie of every narrow type but float16, which has its own.
    leads = np.arange(256, 512, dtype=np.uint64)
    if name in INTEGERS:
        edges = np.concatenate([leads << np.uint64(shift) for shift in range(bits - 8)])
        edges = np.concatenate([edges, -edges, np.arange(300, dtype=np.uint64)]).astype(dtype)
    else:
        edges = np.ldexp(leads[::8, None].astype(float), np.arange(-160, 125)).ravel()
        ties = np.ldexp(np.arange(2049.0, 4096, 62)[:, None], np.arange(-36, 6)).ravel()
        odd = np.ldexp(leads[1::14, None].astype(float), np.arange(-142, 120, 7)).ravel()
        edges = np.concatenate([edges, ties, odd, [0, 65520, 1e-310, 1e300, np.inf, np.nan]])
        edges = np.concatenate([edges, -edges]).astype(dtype)
    return np.concatenate([with_neighbours(edges), noise(4001 * dtype.itemsize).view(dtype)])


def truncated(values, dtype):
    """Float to integer: toward zero, saturating, and NaN as 0."""
    info = ml_dtypes.iinfo(dtype)
    wide = np.trunc(np.nan_to_num(values.astype(np.float64), nan=0))
    too_high = wide >= float(info.max + 1)
    result = np.where(too_high, 0, np.maximum(wide, info.min)).astype("i8" if info.min else "u8")
    result[too_high] = info.max
    return result.astype(dtype)


def exactly_in_numpy(values):
    """ml_dtypes lacks casts between some of its own types."""
    if values.dtype.name in INTEGERS[:2] + INTEGERS[6:8]:
        return values.astype(np.int8)
    return values.astype(np.float32) if values.dtype.name in FLOATS[:-2] else values


def expected_cast(values, target):
    dtype = numpy_dtype(target)
    if values.dtype.name in FLOATS and target in INTEGERS:
        return truncated(values, dtype)
    return exactly_in_numpy(values).astype(dtype)


def cast(values, target, **options):
    result = np.empty(values.shape, numpy_dtype(target))
    interop.copy(result, values, **options)
    return result


def check_cast(values, expected, **options):
    """NaN payloads may differ from NumPy's, but not between instruction sets."""
    target = expected.dtype.name
    first, *others = (cast(values, target, **options) for _ in each_instruction_set())
    bits = f"u{expected.itemsize}"
    wrong = first.view(bits) != expected.view(bits)
    if target in FLOATS:
        wrong &= ~(np.isnan(first) & np.isnan(expected))
    assert not wrong.any(), (target, values[wrong][:4], first[wrong][:4], expected[wrong][:4])
    for other in others:
        assert np.array_equal(other.view(bits), first.view(bits)), target


@pytest.mark.parametrize("source", REALS)
def test_every_real_cast(source):
    values = samples(source)
    for target in REALS:
        check_cast(values, values if target == source else expected_cast(values, target))


@pytest.mark.parametrize("source", ["int32", "uint64", *FLOATS])
def test_saturate_gives_the_largest_finite_value(source):
    values = samples(source)
    wide = values.astype(np.float64)
    for target in FLOATS:
        if target == source:
            continue
        largest = ml_dtypes.finfo(numpy_dtype(target)).max
        expected = expected_cast(values, target)
        expected[wide > float(largest)] = largest
        if target != "float8_e8m0fnu":
            expected[wide < -float(largest)] = -largest
        check_cast(values, expected, saturate=True)


def clamped(values, target):
    """Clamps in the source's own type, to limits that both types hold."""
    wide = exactly_in_numpy(values)
    own, info = np.iinfo(wide.dtype), ml_dtypes.iinfo(numpy_dtype(target))
    return wide.clip(max(own.min, info.min), min(own.max, info.max)).astype(numpy_dtype(target))


@pytest.mark.parametrize("source", INTEGERS)
def test_saturate_clamps_between_integers(source):
    values = samples(source)
    for target in INTEGERS:
        check_cast(values, clamped(values, target), saturate=True)
    check_cast(values, expected_cast(values, "bool"), saturate=True)


@pytest.mark.parametrize(("source", "target"), [("i4", "i1"), (">i8", "u4"), ("i2", "u2")])
def test_saturate_clamps_integers_in_any_layout_and_in_batches(source, target):
    values = np.resize(samples(np.dtype(source).name), (300, 70)).astype(source)
    views = [values, values.T, values[::2, ::-3], values[:2, :3]]
    expected = [clamped(view, target) for view in views]
    for view, wanted in zip(views, expected, strict=True):
        assert_same(cast(view, target, saturate=True), wanted)
    converted = interop.convert(views, "numpy", dtype={values.dtype.name: target}, saturate=True)
    for found, wanted in zip(converted, expected, strict=True):
        assert_same(found, wanted)


def test_saturate_clamps_into_packed_values():
    packed = interop.zeros(2, "uint8").bitcast("int4", 4)
    interop.copy(packed, np.array([300, -9, 7, -8]), saturate=True)
    assert packed.is_packed and packed.astype("int8").tolist() == [7, -8, 7, -8]


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("int8", [0, 127, -128, 127, -128, 1, -1]),
        ("uint8", [0, 255, 0, 255, 0, 1, 0]),
        ("int32", [0, 2**31 - 1, -(2**31), 2**31 - 1, -(2**31), 1, -1]),
        ("int64", [0, 2**63 - 1, -(2**63), 2**40, -(2**40), 1, -1]),
        ("uint64", [0, 2**64 - 1, 0, 2**40, 0, 1, 0]),
    ],
)
def test_float_to_integer_truncates_and_saturates(target, expected):
    values = np.array([np.nan, np.inf, -np.inf, 2.0**40, -(2.0**40), 1.9, -1.9] * 20, np.float32)
    for _ in each_instruction_set():
        assert cast(values, target).tolist() == expected * 20


@pytest.mark.parametrize(
    "source", ["bool", "int16", "float16", "float64", "complex64", "complex128"]
)
@pytest.mark.parametrize("target", ["complex64", "complex128"])
def test_casts_to_complex(source, target):
    values = np.linspace(-300, 300, 1001) * (1 - 0.3j if "complex" in source else 1)
    values = values.astype(source)
    for _ in each_instruction_set():
        assert_same(cast(values, target), values.astype(target))


def test_complex_to_real_is_refused():
    dst = np.zeros(3)
    with pytest.raises(interop.InteropError, match="imaginary"):
        interop.copy(dst, np.ones(3, complex))
    assert not dst.any()


@pytest.mark.parametrize("name", ["i2", "u4", "f2", "f8", "c8", "c16"])
def test_foreign_byte_order(name):
    values = np.arange(1003).astype(name)
    for _ in each_instruction_set():
        assert_same(cast(values.astype(f">{name}"), name), values)


def test_any_nonzero_byte_is_true():
    values = np.arange(256, dtype=np.uint8)
    for _ in each_instruction_set():
        assert_same(cast(values.view(bool), "float32"), (values != 0).astype(np.float32))


def test_the_callers_float_mode_changes_nothing_and_is_kept():
    run_script("""
        import ctypes, platform
        import numpy as np
        import interop
        from tests.kernels.test_casts import cast, each_instruction_set, samples

        # Small, and large enough for the workers, which start after the mode is set.
        cases = [
            (np.resize(samples(source), size), target)
            for source, target in [("float32", "float64"), ("float64", "float32"),
                                   ("float32", "float16"), ("float32", "bfloat16"),
                                   ("float32", "float8_e4m3fn"), ("float32", "bool"),
                                   ("bfloat16", "float64"), ("int64", "float32")]
            for size in (100, 1 << 20)
        ]
        interop.set_num_threads(1)
        expected = [cast(*case).tobytes() for case in cases]

        # Flush subnormal operands and results to zero, and round toward zero.
        libm, mode = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        libm.fegetenv(mode)
        word, bits = (7, 0xE040) if platform.machine() == "x86_64" else (0, 0x1C00000)
        mode[word] |= bits
        tiny = np.array([1], np.uint32).view(np.float32)
        libm.fesetenv(mode)

        interop.set_num_threads(3)
        for _ in each_instruction_set():
            assert [cast(*case).tobytes() for case in cases] == expected
        assert not (tiny * 2).view(np.uint32).any()
    """)
