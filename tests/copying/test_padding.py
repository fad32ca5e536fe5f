"""`pad_to`, `pad_multiple` and `pad_side`, and the rows of Arrow's columns of lists."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import interop
from interop import concat, errors, stack, take
from tests.support import assert_same

QUICK = settings(max_examples=150, derandomize=True, deadline=None)
SIDES = st.sampled_from(["left", "right"])


def padded(item, shape, left_axis=None):
    widths = [(0, new - old) for old, new in zip(item.shape, shape, strict=True)]
    if left_axis is not None:
        widths[left_axis] = widths[left_axis][::-1]
    return np.pad(item, widths, constant_values=-1)


@QUICK
@given(st.data(), st.integers(1, 3), st.booleans(), SIDES, st.sampled_from("- to shape by".split()))  # noqa: SIM905
def test_any_items_axis_and_options(data, ndim, is_stack, side, option):
    ndim += not is_stack
    shapes = data.draw(st.lists(st.tuples(*[st.integers(0, 3)] * ndim), min_size=1, max_size=4))
    items = [np.arange(np.prod(s), dtype="i2").reshape(s) + 9 * i for i, s in enumerate(shapes)]
    axis = data.draw(st.integers(0, ndim - 1 + is_stack))
    first, shape = int(not is_stack and axis == 0), np.max(shapes, 0).tolist()
    options = {"pad": -1, "pad_side": side}
    if option == "to":
        options["pad_to"] = shape[first] = shape[first] + data.draw(st.integers(0, 2))
    elif option == "by":
        options["pad_multiple"], shape[first] = 2, shape[first] + shape[first] % 2
    elif option == "shape":
        shape = [size + 1 for size in shape]
        options["pad_to"] = [n if is_stack or k != axis else None for k, n in enumerate(shape)]
    expected = []
    for item in items:
        own = [n if is_stack or k != axis else item.shape[k] for k, n in enumerate(shape)]
        expected.append(padded(item, own, first if side == "left" else None))
    join, reference = (stack, np.stack) if is_stack else (concat, np.concatenate)
    assert_same(join(items, axis=axis, **options), expected := reference(expected, axis))
    assert_same(join(items, axis=axis, out=np.full_like(expected, 7), **options), expected)


def test_options_by_key():
    items = [
        {"ids": [5, 6, 7], "text": {"words": np.array(["a"])}, "image": np.ones((3, 2)), "y": 1},
        {"ids": [8], "text": {"words": np.array(["b", "c"])}, "image": np.ones((3, 2)), "y": 0},
    ]
    batch = stack(
        items, pad={"ids": 0, "text": "-"}, pad_to={"text": 4}, pad_multiple=2, pad_side="left"
    )
    assert batch["ids"].tolist() == [[0, 5, 6, 7], [0, 0, 0, 8]]
    assert batch["text"]["words"].tolist() == [list("---a"), list("--bc")]
    assert batch["image"].shape == (2, 3, 2) and batch["y"].tolist() == [1, 0]
    joined = concat([batch, batch], pad={"ids": -1}, pad_to=5)
    assert joined["ids"].tolist()[3] == [0, 0, 0, 8, -1] and joined["y"].shape == (4,)


def test_gradients_find_their_items_behind_the_padding():
    items = [torch.ones(n, requires_grad=True) for n in (1, 2)]
    stack(items, pad=0, pad_to=3, pad_side="left").backward(torch.arange(6.0).view(2, 3))
    assert [item.grad.tolist() for item in items] == [[2], [4, 5]]


def test_items_in_large_chunks_and_packed_results():
    values = np.arange(20_000)
    column = pa.chunked_array([values[:9000], values[9000:]])
    result = stack([column, column[:19_000]], to="numpy", pad=-1, pad_to=20_001, pad_side="left")
    assert_same(result, np.stack([padded(v, [20_001], 0) for v in (values, values[:19_000])]))
    options = {"pad": 0, "pad_to": 4, "pad_side": "left", "dtype": "float4_e2m1fn", "to": "torch"}
    for items in ([np.ones(1), np.ones(2)], pa.array([[1.0], [1.0, 1.0]])):
        assert stack(items, **options).view(torch.uint8).tolist() == [[0, 0x20], [0, 0x22]]


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"pad_to": 2}, r"\['ids'\]: items\[1\] has shape \(3,\), but pad_to is 2"),
        ({"pad_to": (4, 4)}, "the items have 1 axes"),
        ({"pad_to": 4.0}, "takes integers"),
        ({"pad_to": -1}, "cannot be -1"),
        ({"pad_to": 2**61, "to": "numpy"}, "64 bits|overflow|too large"),
        ({"pad_multiple": 0}, "cannot be 0"),
        ({"pad_to": 5, "pad_multiple": 2}, "not a multiple"),
        ({"pad_side": "both"}, "'left' or 'right'"),
        ({"pad_to": {"idz": 4}}, "pad_to has the key 'idz'"),
        ({"pad_to": {"y": 4}}, r"pad_to\['y'\] applies to nothing"),
        ({"pad": {"y": 0}, "pad_multiple": 4}, "pass pad=|ragged"),
        ({"pad": None, "pad_side": "left"}, "pad_side= needs pad="),
    ],
)
def test_bad_options(options, why):
    items = [{"ids": np.ones(1), "y": 1}, {"ids": np.ones(3), "y": 0}]
    for source in (items, pa.Table.from_pylist(items)):
        with pytest.raises(interop.InteropError, match=why):
            stack(source, **{"pad": 0} | options)


def test_concat_does_not_pad_the_joined_axis():
    with pytest.raises(errors.ArgumentError, match="pad_to applies to nothing"):
        concat([np.ones(2)], pad=0, pad_to=4)
    with pytest.raises(errors.LayoutError, match="put None there"):
        concat([np.ones((2, 2))], pad=0, pad_to=(4, 4))


ROWS = st.lists(st.lists(st.integers(0, 99), max_size=4), max_size=4)


@QUICK
@given(st.data(), st.lists(ROWS, max_size=3), st.sampled_from([pa.list_, pa.large_list]), SIDES)
def test_any_rows_of_any_chunks(data, chunks, kind, side):
    kind = kind(pa.int32())
    column = pa.chunked_array([pa.array([[7], *rows], kind)[1:] for rows in chunks], kind)
    rows = column.to_pylist()
    index = data.draw(st.lists(st.integers(-len(rows), len(rows) - 1), max_size=5)) if rows else []

    def expected(rows):
        width = -(-max(map(len, rows), default=0) // 3) * 3
        left = 0 if side == "left" else None
        batch = [padded(np.array(row, "i4"), [width], left) for row in rows]
        return np.array(batch, "i4").reshape(len(rows), width)

    options = {"to": "numpy", "pad": -1, "pad_multiple": 3, "pad_side": side}
    assert_same(take(column, index, **options), expected([rows[i] for i in index]))
    assert_same(stack(column, **options), expected(rows))


TABLE = pa.table(
    {
        "ids": [[5, 6, 7], None, [8], [None]],
        "mask": [[True] * 3, [], [True], []],
        "boxes": [[[1.0, 2.0]], [], [[3.0, 4.0], [5.0, 6.0]], [[0.0]]],
        "words": [["a"], [], ["b", "c"], []],
        "label": [0, 1, 2, 3],
    }
)


def test_a_table_of_every_kind_of_column():
    batch = take(TABLE, [2, 0], to="torch", dtype="int16", pad=0)
    assert batch.pop("words").to_pylist() == [["b", "c"], ["a"]]
    assert {name: column.tolist() for name, column in batch.items()} == {
        "ids": [[8, 0, 0], [5, 6, 7]],
        "mask": [[True, False, False], [True] * 3],
        "boxes": [[[3, 4], [5, 6]], [[1, 2], [0, 0]]],
        "label": [2, 0],
    }
    assert [each.dtype for each in batch.values()][:3] == [torch.int16, torch.bool, torch.float64]
    stacked = stack(TABLE.select(["mask", "label"]), pad=0, pad_to=3)
    assert stacked["mask"][2].as_py() == [True, False, False] and isinstance(stacked, pa.Table)
    assert take(TABLE["ids"], [2], to="jax", pad=0, pad_to=2).tolist() == [[8, 0]]


def test_out_is_written_only_once_every_column_has_been_checked():
    table = TABLE.select(["label", "mask", "ids"])
    out = {"label": np.full(1, 9), "mask": np.zeros((1, 2), bool), "ids": np.zeros((1, 2), "f4")}
    for row in (1, 3):
        with pytest.raises(errors.UnsupportedSourceError, match=rf"'ids'\]: row {row} .* null"):
            take(table, [row], out=out, pad=0, pad_to=2)
    assert out["label"] == 9 and take(table, [2], out=out, pad=0, pad_to=2) is out
    assert [each.tolist() for each in out.values()] == [[2], [[True, False]], [[8, 0]]]


@pytest.mark.parametrize(
    ("call", "why"),
    [
        (lambda: take(TABLE["mask"], [0]), "ragged.*pad="),
        (lambda: take(TABLE["mask"], [4], pad=0), "out of range"),
        (lambda: take(TABLE["mask"], [[0]], pad=0), "index of one axis"),
        (lambda: take(TABLE["mask"], [0], axis=1, pad=0), "axis 0"),
        (lambda: stack(TABLE["mask"], axis=1, pad=0), "axis 0"),
        (lambda: take([TABLE["mask"], np.ones(5)], [0], pad=0), "has 4 rows"),
        (lambda: take(np.ones((2, 2)), [0], pad=0, pad_to=4), "applies to nothing"),
    ],
)
def test_what_take_refuses(call, why):
    with pytest.raises(interop.InteropError, match=why):
        call()


def test_no_python_object_is_made_for_a_row():
    count = 50_000
    column = pa.ListArray.from_arrays(np.arange(count + 1, dtype="i4"), np.ones(count, "i1"))
    out = np.empty((count, 2), "i1")
    tracemalloc.start()
    try:
        stack(column, out=out, pad=0, pad_to=2)
        assert tracemalloc.get_traced_memory()[1] < 150 * count  # NumPy's arrays of positions.
    finally:
        tracemalloc.stop()
    assert (out == [1, 0]).all()
