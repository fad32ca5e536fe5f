"""Random copies against NumPy. Every byte around and between the destination's is checked."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import interop
from interop.backends.cpu import native
from tests.kernels.support import Layout, each_instruction_set, fenced, layouts, noise, shapes
from tests.support import assert_same, numpy_dtype

GUARD = 192
WIDTHS = ["uint8", "float16", "float32", "float64", "complex128"]
# Every bit pattern of these sources has just one right result.
CASTS = [
    ("uint8", "float32"),
    ("int8", "bfloat16"),
    ("uint8", "complex128"),
    ("int16", "float8_e5m2"),
    ("int32", "int16"),
    ("int32", "float64"),
    ("int64", "uint8"),
    (">i4", "int32"),
    (">i2", "float64"),
]
PAIRS = st.sampled_from(WIDTHS).map(lambda name: (name, name)) | st.sampled_from(CASTS)
# Bytes read plus written, and examples.
SIZES = {
    "walked": (2, 8 << 10, 200),
    "tiled": (8 << 10, 512 << 10, 400),
    "threaded": (1 << 20, 8 << 20, 80),
    "streamed if transposed": (17 << 20, 19 << 20, 20),
    "streamed": (33 << 20, 36 << 20, 12),
}


def check_copy(dst_layout, dst_dtype, src_layout, src_dtype, offset, at_end):
    stored = fenced(src_layout.span(src_dtype), at_end)
    stored[:] = noise(stored.size)
    src = src_layout.view(stored, src_dtype)
    memory = fenced(dst_layout.span(dst_dtype) + offset + 2 * GUARD, at_end=False)
    expected = np.full_like(memory, 0xA5)
    dst_layout.view(expected, dst_dtype, GUARD + offset)[...] = src
    for name in each_instruction_set():
        memory[:] = 0xA5
        interop.copy(dst_layout.view(memory, dst_dtype, GUARD + offset), src)
        assert np.array_equal(memory, expected), name
    # Two small NumPy arrays reach the engine by a shorter route than any other pair.
    memory[:] = 0xA5
    interop.copy(interop.asarray(dst_layout.view(memory, dst_dtype, GUARD + offset)), src)
    assert np.array_equal(memory, expected)


@pytest.mark.parametrize("size", SIZES)
def test_random_copies_match_numpy(size):
    least, most, examples = SIZES[size]

    @settings(max_examples=examples)
    @given(st.data(), PAIRS, st.sampled_from([0, 16, 1, 37]), st.booleans())
    def check(data, pair, offset, at_end):
        native.select_tuning(data.draw(st.sampled_from(native.tunings())))
        src_dtype, dst_dtype = map(numpy_dtype, pair)
        width = src_dtype.itemsize + dst_dtype.itemsize
        shape = data.draw(shapes(least / width, most / width))
        dst_layout = data.draw(layouts(shape))
        src_layout = data.draw(layouts(shape, broadcasts=True))
        check_copy(dst_layout, dst_dtype, src_layout, src_dtype, offset, at_end)

    check()


@pytest.mark.parametrize("name", WIDTHS)
@pytest.mark.parametrize("channels", [2, 3, 4, 5])
@pytest.mark.parametrize("to_planes", [False, True])
def test_channels_move_between_pixels_and_planes(name, channels, to_planes):
    dtype, pixels = numpy_dtype(name), 4099
    planar = Layout((2, channels, pixels), (channels * pixels, pixels, 1))
    interleaved = Layout((2, channels, pixels), (channels * pixels, 1, channels))
    dst, src = (planar, interleaved) if to_planes else (interleaved, planar)
    check_copy(dst, dtype, src, dtype, offset=16, at_end=True)


@pytest.mark.parametrize("name", WIDTHS)
@pytest.mark.parametrize("length", [7, 8, 64, 65, 333])
@pytest.mark.parametrize("offset", [0, 1, 37])
def test_each_row_is_filled_with_its_own_value(name, length, offset):
    dtype, shape = numpy_dtype(name), (5, length)
    check_copy(Layout(shape, (length + 1, 1)), dtype, Layout(shape, (1, 0)), dtype, offset, True)


@pytest.mark.parametrize("width", [3, 5, 6, 7, 12, 28])
@pytest.mark.parametrize(("rows", "columns"), [(67, 45), (9, 130), (131, 8)])
@pytest.mark.parametrize("step", [1, -1])
def test_pixels_of_any_width_rotate(width, rows, columns, step):
    shape, byte = (rows, columns, width), numpy_dtype("uint8")
    dst = Layout(shape, (columns * width, width, 1))
    src = Layout(shape, (step * width, -step * rows * width, 1))
    for at_end in (False, True):
        check_copy(dst, byte, src, byte, offset=1, at_end=at_end)


@pytest.mark.parametrize(
    ("name", "dst_strides", "src_strides", "offset"),
    [
        ("uint8", (1, 3), (2**22 + 1001, 1), 1),
        ("uint8", (1, 3), (-1, 3), 16),
        ("uint16", (2**22 + 1001, 1), (1, 3), 37),
        ("uint16", (2**22 + 1001, 1), (1, -3), 16),
    ],
)
def test_channels_stream_to_any_address(name, dst_strides, src_strides, offset):
    dtype, shape = numpy_dtype(name), (3, 2**22 + 1001)
    check_copy(Layout(shape, dst_strides), dtype, Layout(shape, src_strides), dtype, offset, True)


@pytest.mark.usefixtures("each_tuning")
@pytest.mark.parametrize(
    ("source", "target", "step"),
    [
        ("uint8", "uint8", 1),
        ("uint16", "float32", -1),
        ("uint32", "uint32", 2),
        ("uint64", "uint64", -1),
    ],
)
def test_transposes_whose_columns_collide_in_the_cache(source, target, step):
    source, target = numpy_dtype(source), numpy_dtype(target)
    pitch = 16384 // source.itemsize
    rows = pitch // abs(step) - 3
    columns = (17 << 20) // (rows * (source.itemsize + target.itemsize)) | 1
    dst, src = Layout((rows, columns), (columns, 1)), Layout((rows, columns), (step, pitch))
    check_copy(dst, target, src, source, offset=16, at_end=step > 0)


@pytest.mark.usefixtures("each_tuning")
@pytest.mark.parametrize("nbytes", [2049, 70_001, 600_001])
def test_plain_copies_at_each_distance_within_a_page(nbytes):
    for lead in (0, 1, 16, 31, 32, 4095):
        layout, byte = Layout((nbytes,), (1,)), numpy_dtype("uint8")
        check_copy(layout, byte, layout, byte, (lead - GUARD) % 4096, at_end=False)


@settings(max_examples=150)
@given(st.data(), PAIRS, shapes(2, 300_000), st.integers(0, 70), st.integers(0, 70))
def test_overlap_acts_as_if_through_a_temporary(data, pair, shape, dst_offset, src_offset):
    src_dtype, dst_dtype = map(numpy_dtype, pair)
    dst_layout = data.draw(layouts(shape))
    src_layout = data.draw(st.just(dst_layout) | layouts(shape, broadcasts=True))
    before = noise(max(dst_layout.span(dst_dtype), src_layout.span(src_dtype)) + 70)
    expected = before.copy()
    values = src_layout.view(before, src_dtype, src_offset)
    dst_layout.view(expected, dst_dtype, dst_offset)[...] = values
    for name in each_instruction_set():
        memory = before.copy()
        src = src_layout.view(memory, src_dtype, src_offset)
        interop.copy(dst_layout.view(memory, dst_dtype, dst_offset), src)
        assert np.array_equal(memory, expected), name


@settings(max_examples=150)
@given(st.data(), st.sampled_from(WIDTHS), st.sampled_from(WIDTHS), shapes(2, 50_000))
def test_bitcasts_of_random_views_keep_the_bytes(data, source, target, shape):
    source, target = numpy_dtype(source), numpy_dtype(target)
    if target.itemsize > source.itemsize:
        shape += (target.itemsize // source.itemsize,)
    layout = data.draw(layouts(shape, broadcasts=True))
    array = layout.view(noise(layout.span(source)), source)
    for name in each_instruction_set():
        result = interop.asarray(array).bitcast(target)
        assert result.dtype == target
        assert result.tobytes() == array.tobytes(), name


@pytest.mark.parametrize("count", [7, 5000])
def test_strides_need_not_be_whole_elements(count):
    record = np.dtype([("tag", "u1"), ("value", "<i4")])
    src, dst = (noise(3 * count * 5, seed).view(record).reshape(3, count) for seed in (1, 2))
    expected = dst.copy()
    expected["value"] = src.reshape(count, 3)["value"].T
    for _ in each_instruction_set():
        result = dst.copy()
        interop.copy(result["value"], src.reshape(count, 3)["value"].T)
        assert_same(result, expected)


@pytest.mark.parametrize("strides", [(0, 4), (4, 4), (8, 2)])
def test_a_small_destination_that_overlaps_itself_is_refused(strides):
    memory = np.zeros(64, np.uint8)
    with pytest.raises(interop.InteropError, match="overlaps itself"):
        interop.copy(np.ndarray((2, 2), np.int32, memory, 0, strides), np.ones((2, 2), np.int32))
    assert not memory.any()


def test_many_tiny_axes():
    src = noise(1 << 18).reshape((2,) * 18).transpose(np.random.default_rng(1).permutation(18))
    for _ in each_instruction_set():
        assert_same(interop.asarray(src).contiguous().numpy(), src)
