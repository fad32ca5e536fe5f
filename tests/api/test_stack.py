"""stack and concat on tensors: shapes, padding, types, memory and `out`."""

import numpy as np
import pytest

import interop
from interop import concat, stack
from interop.errors import ArgumentError, ArgumentTypeError, DTypeError, LayoutError, ReadOnlyError
from tests.copying.test_sub_byte import packed_and_padded
from tests.stacking import expected, random_case, scrambled
from tests.support import assert_same, numpy_dtype

joins = pytest.mark.parametrize("join", [stack, concat], ids=["stack", "concat"])


@pytest.mark.parametrize("first_seed", range(0, 600, 100))
def test_random_items_agree_with_numpy(first_seed):
    for seed in range(first_seed, first_seed + 100):
        new_axis, items, options, wanted = random_case(seed)
        join = stack if new_axis else concat
        result = join(items, **options)
        assert_same(result, wanted)
        assert result.flags.c_contiguous and result.flags.writeable
        out = scrambled(np.random.default_rng(seed), np.full_like(wanted, 77))
        assert join(items, axis=options["axis"], pad=options["pad"], out=out) is out
        assert_same(out, wanted)


@joins
def test_the_result_is_the_only_allocation_and_is_never_a_view(join):
    item, tracker = np.ones((300, 400), np.float32), interop.memory.Tracker("aligned")
    result = join([item], allocator=tracker)
    assert not np.shares_memory(result, item)
    assert result.base.buffer.describe().label == join.__name__
    before = interop.memory.stats()["cpu"].total_count
    join([item, item.T.copy().T, item], dtype="float16", axis=1)
    assert interop.memory.stats()["cpu"].total_count == before + 1


def test_shared_memory_can_be_asked_for():
    result = stack([np.arange(3)] * 2, to="interop", allocator="shared")
    assert result.buffer.describe().allocator_name == "shared"
    assert result.tolist() == [[0, 1, 2]] * 2


def test_foreign_byte_order_and_odd_strides_on_both_sides():
    records = np.zeros((2, 5), [("gap", "u1"), ("value", ">i4")])["value"]
    records[:] = np.arange(10).reshape(2, 5)
    items = [records[0], records[1, :3]]
    wanted = expected(items, True, 1, np.int32, -1)
    assert_same(stack(items, axis=1, pad=-1), wanted)
    for code in ("<i4", ">i4"):
        out = np.zeros((5, 2), [("gap", "u1"), ("value", code)])
        stack(items, axis=1, pad=-1, out=out["value"])
        assert (out["value"] == wanted).all() and not out["gap"].any()


@pytest.mark.parametrize("length", [1023, 1024, 1025, 5000])
def test_padding_longer_than_the_run_that_it_is_copied_from(length):
    items = [np.ones((3, length), np.float32), np.ones((1, 0), np.float32)]
    assert_same(stack(items, pad=-np.inf), expected(items, True, 0, np.float32, -np.inf))


def test_out_may_be_where_the_items_are():
    matrix = np.arange(16).reshape(4, 4)
    wanted = np.stack(list(matrix[::-1]), axis=1)
    stack(list(matrix[::-1]), axis=1, out=matrix)
    assert_same(matrix, wanted)
    a, b = np.arange(4), np.arange(4, 8)
    concat([(b[:2], a[:1]), (b[2:], a[1:2])], pad=0, out=(a, b[:2]))
    assert (a.tolist(), b.tolist()) == ([4, 5, 6, 7], [0, 1, 6, 7])


def test_leaves_of_out_that_share_memory_are_written_in_order():
    out = np.zeros((2, 200_000), np.int32)
    items = [(np.full(200_000, 1, np.int32), np.full(100, 2, np.int32))] * 2
    stack(items, out=(out, out[:, 50:150]))
    assert out.sum() == 2 * 200_100 and (out[:, 50:150] == 2).all()


@pytest.mark.parametrize(("shape", "axis"), [((2, 4), 0), ((3, 3), 0), ((2, 4), 1), ((1,), 0)])
def test_packed_items_give_a_packed_result(shape, axis):
    packed, values = packed_and_padded("uint4", 24)
    size = np.prod(shape)
    packed = [packed[start:][:size].reshape(shape) for start in (0, 10, 4)]
    values = [values[start:][:size].reshape(shape) for start in (0, 10, 4)]
    result = concat(packed, axis=axis)
    assert result.is_packed
    assert_same(result.numpy(), np.concatenate(values, axis))
    assert_same(stack(packed, dtype="int8").numpy(), np.stack(values).astype(np.int8))


def test_string_tensors():
    items = [interop.asarray([b"a", b"b\0"]), np.array(["c"])]
    assert stack(items, pad="").tolist() == [[b"a", b"b\0"], [b"c", b""]]
    assert concat(items).tolist() == [b"a", b"b\0", b"c"]


def test_a_capsule_is_consumed_only_by_a_call_that_succeeds():
    capsule = np.arange(3).__dlpack__()
    with pytest.raises(LayoutError):
        stack([np.arange(2), capsule])
    assert stack([np.arange(3), capsule]).tolist() == [[0, 1, 2]] * 2
    assert "used" in repr(capsule)


ONES = np.ones((2, 3), np.uint8)
REFUSED = [
    (stack, [], {}, ArgumentError, "no items"),
    (stack, ONES, {}, ArgumentTypeError, "list of tensors"),
    (stack, {"a": ONES}, {}, ArgumentTypeError, "list of tensors"),
    (stack, [ONES, ONES, ONES.T], {}, LayoutError, r"items\[2\] has shape \(3, 2\).*pad="),
    (concat, [ONES, ONES.T], {}, LayoutError, r"items\[1\] has shape \(3, 2\)"),
    (stack, [ONES, ONES[0]], {"pad": 0}, LayoutError, r"items\[1\].*number of axes"),
    (stack, [ONES], {"axis": 3}, LayoutError, "axis 3"),
    (concat, [ONES], {"axis": -3}, LayoutError, "axis -3"),
    (stack, [1, 2], {"axis": 1}, LayoutError, "axis 1"),
    (stack, [ONES], {"axis": 0.0}, ArgumentTypeError, "axis"),
    (concat, [np.array(1)] * 2, {}, LayoutError, "0-d"),
    (stack, [np.ones((1,) * 64)], {}, LayoutError, "64 axes"),
    (concat, [np.broadcast_to(ONES[0, 0], 2**62)] * 2, {}, LayoutError, "overflow"),
    (stack, [ONES, ONES * 1.0], {}, DTypeError, r"items\[1\] has dtype float64.*uint8"),
    (stack, [ONES, ONES * 1j], {"dtype": "float32"}, DTypeError, r"items\[1\].*imaginary"),
    (stack, [ONES, None], {}, ArgumentTypeError, r"items\[1\]: None cannot"),
    (stack, [ONES, ONES[:1]], {"pad": -1}, ArgumentError, "pad=-1 does not fit in uint8"),
    (stack, [ONES, ONES[:1]], {"pad": 0.5}, ArgumentError, "does not fit"),
    (stack, [ONES, ONES[:1]], {"pad": np.nan}, ArgumentError, "does not fit"),
    (stack, [ONES > 0, ONES[:1] > 0], {"pad": 2}, ArgumentError, "does not fit in bool"),
    (stack, [ONES, ONES[:1]], {"pad": "0"}, ArgumentTypeError, "padded with a str"),
    (stack, [ONES], {"out": np.ones((1, 2, 3)), "to": "numpy"}, ArgumentError, "out="),
    (stack, [ONES], {"out": np.ones((2, 2, 3))}, LayoutError, r"result has \(1, 2, 3\)"),
    (stack, [ONES], {"out": np.broadcast_to(1, (1, 2, 3))}, ReadOnlyError, "read-only"),
    (stack, [ONES], {"out": [1]}, ArgumentTypeError, "out"),
]


@pytest.mark.parametrize(("join", "items", "options", "error", "message"), REFUSED)
def test_refusals(join, items, options, error, message):
    with pytest.raises(error, match=message):
        join(items, **options)


def test_a_refusal_at_the_last_leaf_leaves_all_of_out_unwritten():
    out = np.zeros((2, 3)), np.zeros(2, np.uint8)
    with pytest.raises(ArgumentError, match=r"at \[1\]: items\[1\]: 256 does not fit"):
        stack([(np.ones(3), 1), (np.ones(3), 256)], out=out)
    assert not out[0].any() and not out[1].any()


@pytest.mark.parametrize("axis", [0, 3])
def test_images_are_normalised_laid_out_and_padded_as_they_are_stacked(axis):
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 256, (*size, 3), np.uint8) for size in [(40, 50), (33, 64), (1, 1)]]
    planes = [image.transpose(2, 0, 1) for image in images]
    scale, offset = rng.random((2, 3, 1, 1), np.float32)
    items = [interop.scaled(each, scale, offset, dtype="bfloat16") for each in planes]
    values = [each * scale + offset for each in planes]
    wanted = expected(values, True, axis, numpy_dtype("bfloat16"), -1)
    assert_same(stack(items, axis=axis, pad=-1), wanted)
