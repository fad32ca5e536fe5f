"""`scaled` as a source for each public function. tests/kernels has the random layouts."""

import pickle

import jax
import numpy as np
import pytest
import torch

import interop
from interop.api.native import source_view
from interop.errors import CopyRequiredError, DTypeError, LayoutError, ReadOnlyError
from interop.formats import from_tensor_proto, tflite, to_tensor_proto
from interop.memory import Statistics, use
from tests.fused import decoded

RNG = np.random.default_rng(0)
VALUES = RNG.integers(-128, 128, (5, 40), np.int8)
SCALE = RNG.random((3, 3), np.float32)
EXPECTED = decoded(VALUES, SCALE, 0.1, (2, 16))[0]
E2M1 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def source(**options):
    return interop.scaled(VALUES, SCALE, 0.1, block=(2, 16), **options)


def same_bits(found, expected):
    found = interop.convert(found, "numpy")
    return found.dtype == expected.dtype and found.tobytes() == expected.tobytes()


def test_it_is_a_source_for_every_function():
    assert (source().shape, source(dtype="bfloat16").dtype) == ((5, 40), "bfloat16")
    for target in ("numpy", "torch", "jax"):
        assert same_bits(interop.convert(source(), target), EXPECTED)
    assert same_bits(interop.asarray(source()), EXPECTED)
    assert same_bits(np.asarray(source()), EXPECTED)
    assert same_bits(interop.take(source(), [4, 1], axis=1), EXPECTED[:, [4, 1]])
    assert same_bits(interop.stack([source(), EXPECTED], axis=1), np.stack([EXPECTED] * 2, 1))
    assert same_bits(interop.concat([source(), source()], axis=1), np.hstack([EXPECTED] * 2))
    assert same_bits(pickle.loads(pickle.dumps(source())), EXPECTED)
    dsts = np.zeros((3, 2, 5, 40), np.float32)
    interop.copy(dsts[0], source())
    interop.copy_many(list(dsts[1:]), [source(), EXPECTED])
    assert same_bits(dsts, np.broadcast_to(EXPECTED, dsts.shape))
    with interop.borrow(source()) as tensor:
        assert same_bits(tensor, EXPECTED)


@pytest.mark.parametrize("shape", [(), (7,), (5, 40)])
def test_it_is_decoded_as_it_is_serialised(shape, tmp_path):
    values = np.resize(VALUES, shape)
    lazy, expected = interop.scaled(values, 0.1), np.asarray(values * np.float32(0.1))
    assert same_bits(from_tensor_proto(to_tensor_proto(lazy)), expected)
    assert bytes(tflite.to_bytes(lazy)) == expected.tobytes()
    for name in ("a.safetensors", "a.npz"):
        interop.checkpoint.save(tmp_path / name, {"w": lazy})
        assert same_bits(interop.checkpoint.load(tmp_path / name)["w"], expected)


def test_a_large_one_is_saved_in_pieces_that_cut_its_blocks(tmp_path):
    values, scale = np.resize(VALUES, (3, 700, 3001)), RNG.random((3, 6, 24), np.float32)
    lazy = interop.scaled(values, scale, block=(128, 128))
    interop.checkpoint.save(tmp_path / "a.safetensors", {"w": lazy})
    expected = values * scale.repeat(128, 1)[:, :700].repeat(128, 2)[..., :3001]
    assert same_bits(interop.checkpoint.load(tmp_path / "a.safetensors")["w"], expected)


def test_leaves_of_one_shape_keep_their_own_values():
    found = interop.convert([interop.scaled(VALUES, n) for n in (1, 2)], "torch")
    assert same_bits(found[1], VALUES * np.float32(2))


def test_results_are_in_the_framework_of_the_values():
    values = interop.scaled(torch.tensor(VALUES), jax.numpy.float32(2))
    assert interop.framework_of(values) == "torch"
    assert isinstance(interop.take(values, [0]), torch.Tensor)
    assert isinstance(interop.stack([values]), torch.Tensor)


def test_there_is_one_cast_to_the_type_asked_for():
    narrow = source(dtype="bfloat16")
    assert same_bits(narrow, EXPECTED.astype("bfloat16"))
    assert same_bits(interop.asarray(narrow, dtype="float16"), EXPECTED.astype(np.float16))
    huge = interop.scaled(np.float32([1e30] * 20), 10)
    assert interop.convert(huge, "numpy", dtype="float16", saturate=True)[0] == 65504


def test_a_step_that_is_none_is_left_out():
    values = np.float32([-0.0] * 20)
    assert np.signbit(interop.convert(interop.scaled(values, 2), "numpy")).all()
    assert not np.signbit(interop.convert(interop.scaled(values, 2, 0), "numpy")).any()


def test_it_computes_nothing_and_is_never_shared():
    values, scale = np.ones(3, np.float32), np.ones(3)
    lazy = interop.scaled(values, scale)
    values[0], scale[1] = 2, 3
    assert interop.asarray(lazy).tolist() == [2, 3, 1]
    assert interop.explain(lazy, "numpy").reason == "scaled values are decoded to float32"
    with pytest.raises(CopyRequiredError, match="decoded"):
        interop.convert(lazy, "numpy", copy=False)
    with pytest.raises(ReadOnlyError):
        interop.copy(lazy, values)


def test_a_destination_may_hold_any_operand():
    for write in (interop.copy, lambda dst, src: interop.concat([src], out=dst)):
        memory = np.arange(200, dtype=np.float32)
        expected = memory[:50].view(np.uint8) * memory[::-1] + memory[7]
        write(memory, interop.scaled(memory[:50].view(np.uint8), memory[::-1], memory[7:8]))
        assert same_bits(memory, expected)


def test_a_view_of_it_starts_inside_a_block():
    view = source_view(source())
    for part in (np.s_[1:4, 5:39], np.s_[3], np.s_[:, None, 17], np.s_[4, 33:]):
        assert same_bits(view[part].T, np.ascontiguousarray(EXPECTED[part].T))
    with pytest.raises(LayoutError, match="step"):
        interop.asarray(view[::2])


def test_mxfp4_and_nvfp4_are_read_in_place():
    stored = RNG.integers(0, 256, (6, 4, 16), np.uint8)
    numbers = E2M1[np.stack([stored & 15, stored >> 4], -1).reshape(6, 128)]
    codes = interop.asarray(stored).bitcast("float4_e2m1fn", (6, 128))
    exponents = RNG.integers(0, 250, (6, 4), np.uint8)
    scales = RNG.integers(0, 127, (6, 8), np.uint8).view("float8_e4m3fn")
    mx = interop.scaled(codes, interop.asarray(exponents).view("float8_e8m0fnu"), block=32)
    nv = interop.scaled(codes, interop.scaled(scales, np.float32(0.3)), block=16)
    dsts = np.zeros((2, 6, 128), np.float32)
    with use(Statistics("pool")) as tracked:
        interop.copy_many(list(dsts), [mx, nv])
    assert same_bits(dsts[0], np.ldexp(numbers, exponents.repeat(32, 1).astype(int) - 127))
    assert same_bits(dsts[1], numbers * (scales.astype("f4") * np.float32(0.3)).repeat(16, 1))
    assert tracked.peak_bytes <= 64


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1, 1)])
def test_shapes_with_one_value_or_none(shape):
    found = interop.asarray(interop.scaled(np.full(shape, 3, np.uint8), 2, 1))
    assert found.shape == shape and same_bits(found, np.full(shape, 7, np.float32))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"scale": SCALE}, LayoutError, r"scale has shape \(3, 3\).*\(5, 40\)"),
        ({"offset": SCALE, "block": (2, 20)}, LayoutError, r"offset .*\(3, 2\).*blocks"),
        ({"scale": np.ones((1, 5, 40))}, LayoutError, "does not broadcast"),
        ({"block": (0, 1)}, LayoutError, "positive"),
        ({"block": (1, 1, 1)}, LayoutError, "last axes"),
        ({"block": 1.5}, TypeError, "integers"),
        ({"scale": 1j}, DTypeError, "scale must be real"),
        ({"values": ["a"]}, DTypeError, "values must be real"),
        ({"values": source()}, DTypeError, "scaled already"),
        ({"offset": object()}, TypeError, "offset: .*not a tensor"),
        ({"dtype": "string"}, DTypeError, "cannot be cast"),
    ],
)
def test_bad_operands_are_refused_at_once(arguments, error, words):
    with pytest.raises(error, match=words):
        interop.scaled(**{"values": VALUES} | arguments)
