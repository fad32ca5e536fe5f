"""Producers of Arrow's C interface: Polars, and pyarrow behind nothing but that interface."""

import datetime
import gc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import interop
from interop import convert, explain
from interop.errors import ArgumentError, ReadOnlyError, UnsupportedSourceError
from tests.support import aligned, run_script


class AsArray:
    def __init__(self, array):
        self.array = array

    def __len__(self):
        return len(self.array)

    def __arrow_c_array__(self, requested_schema=None):
        return self.array.__arrow_c_array__()


class AsStream:
    def __init__(self, array):
        self.chunks = pa.chunked_array([array[:1], array[:0], array[1:]], array.type)

    def __len__(self):
        return len(self.chunks)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.chunks.__arrow_c_stream__()


PERMUTED = pa.fixed_shape_tensor(pa.int64(), (2, 3, 4), permutation=(2, 0, 1))
WORDS = ["é", "", "longer than twelve bytes", "a\0"] * 3
COLUMNS = [
    *(pa.array(np.arange(12).astype(code)) for code in "bBhHiIlLefd"),
    pa.array([True, False, True] * 4),
    pa.array([None, 1, 2, *range(9)]),
    pa.array([[1, 2], [3, 4]] * 6),
    pa.array([[[True], [False]]] * 12, pa.large_list(pa.list_(pa.bool_(), 1))),
    pa.ExtensionArray.from_storage(PERMUTED, pa.FixedSizeListArray.from_arrays(np.arange(288), 24)),
    *(pa.array(WORDS, kind) for kind in (pa.string(), pa.large_binary(), pa.string_view())),
]


@pytest.mark.parametrize("produce", [AsArray, AsStream])
@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.type))
@pytest.mark.parametrize("rows", [slice(1, None), slice(3, 11), slice(9, 9)])
def test_a_column_reads_as_pyarrows_own_does(produce, column, rows):
    ours, theirs = interop.asarray(produce(column[rows])), interop.asarray(column[rows])
    assert (ours.dtype, ours.shape, ours.tolist()) == (theirs.dtype, theirs.shape, theirs.tolist())


def test_the_producers_memory_lives_as_long_as_the_result():
    gc.collect()
    before = pa.total_allocated_bytes()
    for produce in (AsArray, lambda array: AsStream(array[:1])):
        result = convert(produce(pa.array(range(10_000))), "numpy", copy=False)
        assert pa.total_allocated_bytes() >= before + 80_000 and result[0] == 0
        del result
        assert pa.total_allocated_bytes() == before


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pl.Series("id", [3, None]), "'id' has 1 nulls"),
        (pl.Series([0.5, None]), "1 nulls"),
        (pl.Series([[1], [None]]), "1 nulls"),
        (pl.Series([[1], [2, 3]]), "ragged"),
        (pl.concat([pl.Series([[1]]), pl.Series([[2, 3]])], rechunk=False), "ragged"),
        (pl.Series([2**70], dtype=pl.Int128), "which is not a tensor type"),
        (pl.Series([1]).cast(pl.Decimal(10, 2)), "decimals"),
        (pl.DataFrame({"x": [0.5, 1.5], "id": [3, None]}), "'id' has 1 nulls"),
        (pl.DataFrame({"x": [0.5], "id": [2**53 + 1]}), "'id' has integers that float64"),
        (pl.DataFrame({"x": [0.5], "name": ["a"]}), "'name' holds"),
        (pl.DataFrame({"x": [1], "day": [datetime.date(2020, 1, 1)]}), "'day' holds dates"),
        (pl.DataFrame({"x": [1], "row": [[1, 2]]}), "'row' holds lists"),
    ],
)
def test_what_polars_would_change_is_refused(source, message):
    for given in (source, {"x": source}):
        with pytest.raises(UnsupportedSourceError, match=message):
            convert(given, "torch", dtype={"float64": "int64"})


def test_polars_values_are_exact():
    assert convert(pl.Series([3, None, 2**53 + 1])[2:], "torch").tolist() == [2**53 + 1]
    frame = pl.DataFrame({"a": [2**53 + 1, 2], "b": pl.Series([3, 4], dtype=pl.Int8)})
    assert convert(frame, "torch").tolist() == [[2**53 + 1, 3], [2, 4]]
    assert convert(pl.concat([frame, frame], rechunk=False)[1:3], "numpy")[:, 1].tolist() == [4, 3]
    assert convert(frame[:0], "numpy").shape == (0, 2)
    rows = pl.Series([[1, 2], [3, 4]], dtype=pl.Array(pl.Int32, 2))
    assert convert(rows[1:], "jax").tolist() == [[3, 4]]
    assert interop.asarray(pl.Series(["b", "a"], dtype=pl.Categorical)).tolist() == [b"b", b"a"]


def test_polars_text_and_dates_pass_through_a_tree():
    tree = [pl.Series(["a", None]), pl.Series([datetime.date(2020, 1, 1)])]
    assert all(a is b for a, b in zip(convert(tree, "torch"), tree, strict=True))


def test_a_polars_column_is_shared_only_where_nothing_can_break():
    array = aligned(np.ones(16, "f4"))
    series = pl.Series(array)
    assert np.shares_memory(convert(series, "numpy"), array) and not explain(series, "numpy").copies
    in_jax = convert(series, "jax")
    convert(series, "torch").zero_()
    with pytest.raises(ReadOnlyError):
        interop.copy(series, 0)
    array += 1
    assert (in_jax.tolist(), series.to_list()) == ([1] * 16, [2] * 16)


@pytest.mark.parametrize("second", [pl.DataFrame, pd.DataFrame])
@pytest.mark.parametrize("first", [pl.DataFrame, pd.DataFrame])
def test_frames_with_reordered_columns_are_not_joined(first, second):
    frame = first({"a": [1], "b": [2]})
    assert interop.concat([frame, second({"a": [3], "b": [4]})]).tolist() == [[1, 2], [3, 4]]
    with pytest.raises(ArgumentError, match="another order"):
        interop.concat([frame, second({"b": [4], "a": [3]})])


def test_polars_needs_no_pyarrow():
    script = """
        import sys
        sys.modules["pyarrow"] = None
        import interop, polars
        kept = interop.convert(polars.Series([2**53 + 1]), "numpy")
        print(kept.tolist())
    """
    assert run_script(script, no_stderr=True) == f"[{2**53 + 1}]\n"
