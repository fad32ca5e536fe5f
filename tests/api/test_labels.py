"""The rows of labels, text and dates stay beside the rows of a batch's tensors."""

import collections
import enum
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensordict
import torch
from torch.utils.data import default_collate

import interop
from interop import concat, stack, take
from interop.errors import (
    ArgumentError,
    ArgumentTypeError,
    IndexingError,
    LayoutError,
    ReadOnlyError,
)
from interop.routing.labels import as_python_list
from interop.transfer import prefetch

WORDS = ["a", "bé", "c"]
DAYS = pd.date_range("2024-01-01", periods=3)
TEXT = {
    "NumPy": np.array(WORDS),
    "NumPy objects": np.array(WORDS, object),
    "NumPy StringDType": np.array(WORDS, "T"),
    "Arrow": pa.array(WORDS),
}
COLUMNS = TEXT | {
    "list": WORDS,
    "tuple": tuple(WORDS),
    "numbers": [7, 8.5, None],
    "NumPy's scalars": list(np.arange(3)),
    "paths": [Path(word) for word in WORDS],
    "ragged": [["a"], [], ["b", "c"]],
    "square": [[1, 2, 3], [4, 5, 6], [7, 8, 9]],
    "records": [{"id": 1}, {"id": 2}, {"id": 3}],
    "range": range(3),
    "deque": collections.deque(WORDS),
    "NumPy bytes": np.array([b"a", b"b", b"c"]),
    "NumPy gaps": np.array(["a", None, "c"], object),
    "NumPy matrix": np.array([WORDS, WORDS[::-1]]).T,
    "NumPy dates": DAYS.to_numpy(),
    "Arrow chunks": pa.chunked_array([WORDS[:1], WORDS[1:]]),
    "Arrow nulls": pa.array(["a", None, "c"]),
    "Arrow ragged": pa.array([["a"], [], ["b", "c"]]),
    "Arrow dictionary": pa.array(WORDS).dictionary_encode(),
    "Arrow dates": pa.array(DAYS),
    "pandas strings": pd.Series(WORDS, index=[2, 1, 0], dtype="string"),
    "pandas objects": pd.Series(WORDS, dtype=object),
    "pandas categories": pd.Series(WORDS, dtype="category"),
    "pandas dates": pd.Series(DAYS),
    "pandas index": pd.Index(WORDS),
    "pandas array": pd.Categorical(WORDS),
    "pandas frame": pd.DataFrame({"word": WORDS, "other": WORDS[::-1]}),
    "Polars strings": pl.Series(["a", None, "c"]),
    "Polars dates": pl.Series(DAYS.to_numpy()),
    "Tensor": interop.asarray(WORDS),
}


def listed(column):
    is_python = isinstance(column, collections.abc.Sequence)
    return list(column) if is_python else as_python_list(column)


def plain(tree):
    if isinstance(tree, dict):
        return {key: plain(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)(map(plain, tree))
    return tree.tolist() if hasattr(tree, "tolist") else tree


@pytest.mark.parametrize("to", [None, "torch"])
@pytest.mark.parametrize("kind", COLUMNS)
def test_take_picks_the_rows_of_every_column(kind, to):
    column = COLUMNS[kind]
    found = take({"c": column, "x": torch.arange(3), "split": "train"}, [2, -3, 1, 1], to=to)
    assert found["x"].equal(torch.tensor([2, 0, 1, 1])) and found["split"] == "train"
    assert listed(found["c"]) == [listed(column)[i] for i in (2, 0, 1, 1)]
    assert getattr(found["c"], "dtype", None) == getattr(column, "dtype", None)
    with pytest.raises(LayoutError, match=r"at \['c'\]: it has 3 rows, but 'x' has 4"):
        take({"c": column, "x": torch.arange(4)}, [0])


@pytest.mark.parametrize("kind", ["list", *TEXT, "pandas strings"])
@pytest.mark.parametrize("index", [1, [], [[2, 0], [1, -1]]], ids=repr)
def test_an_index_of_any_shape_picks_text_as_str(kind, index):
    found = take({"x": np.arange(3), "c": COLUMNS[kind]}, index)["c"]
    found = found if isinstance(found, str | list) else as_python_list(found)
    assert found == np.array(WORDS, object)[np.array(index, int), ...].tolist()


def test_labels_alone_are_indexed_and_checked():
    assert take(WORDS, [2, 0]) == ["c", "a"] and take({"c": WORDS}, [1]) == {"c": ["bé"]}
    for column in (*TEXT.values(), COLUMNS["pandas strings"]):
        assert listed(take(column, [1, 0])) == ["bé", "a"]
    with pytest.raises(IndexingError, match=r"at \['c'\]: index\[0\] is 3"):
        take({"c": WORDS}, [3])
    with pytest.raises(LayoutError, match="it has 2 rows, but 'c' has 3"):
        take({"c": WORDS, "d": WORDS[:2]}, [0])


def test_an_arrow_table_stays_one():
    table = pa.table({"text": ["a", None, "c"], "day": DAYS, "y": [0.5, 1.5, 2.5]})
    assert take(table, [2, 1]).equals(table.take([2, 1]))


def sample(i):
    return {
        "x": np.full(2, i),
        "label": i,
        "file": f"{i}.png",
        "pair": (f"q{i}", Path(f"a{i}")),
        "captions": [f"first {i}", f"second {i}", f"third {i}"],
        "parts": [{"name": f"n{i}"}],
        "nothing": [None, None],
        "maybe": None if i else "zero",
        "empty": [],
    }


@pytest.mark.parametrize("options", [{}, {"pad": 0}, {"axis": 1}], ids=str)
def test_take_indexes_whatever_stack_makes(options):
    samples, index = [sample(i) for i in range(3)], [2, 0, 1, 0]
    found = take(stack(samples, **options), index, axis=options.get("axis", 0))
    assert plain(found) == plain(stack([samples[i] for i in index], **options))


def test_concat_joins_whatever_stack_makes():
    samples = [sample(i) | {"maybe": "text"} for i in range(6)]
    for each in samples:
        del each["empty"]
    assert plain(concat([stack(samples[:3]), stack(samples[3:])])) == plain(stack(samples))


def test_the_batches_of_default_collate():
    batch = default_collate([(torch.tensor(i), word) for i, word in enumerate(WORDS)])
    assert plain(take(batch, [2, 0])) == [[2, 0], ("c", "a")]
    assert plain(concat([batch, batch])) == [[0, 1, 2] * 2, WORDS * 2]


@pytest.mark.parametrize(
    "kind",
    [*TEXT, "records", "Tensor", *(kind for kind in COLUMNS if kind.startswith(("pandas", "Pol")))],
)
def test_concat_joins_the_rows_of_a_column(kind):
    batch = {"c": COLUMNS[kind], "x": torch.arange(3)}
    joined = concat([batch, batch])
    assert listed(joined["c"]) == listed(batch["c"]) * 2 and joined["x"].tolist() == [0, 1, 2] * 2


@pytest.mark.parametrize("to", [None, "numpy", "torch", "pyarrow.Array"])
def test_stacked_text_is_str(to):
    items = [{"x": np.ones(1), "c": np.array(words)} for words in (WORDS, ["d"])]
    assert listed(stack(items, to=to, pad={"c": ""})["c"]) == [WORDS, ["d", "", ""]]
    assert concat([np.array(WORDS), np.array([])]).tolist() == WORDS
    assert concat([np.array([b"a"]), np.array([b"b"])]).tolist() == [b"a", b"b"]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_frames_of_text_whose_columns_are_in_another_order_are_refused(make):
    first, second = make({"q": ["q"], "a": ["a"]}), make({"a": ["a"], "q": ["q"]})
    assert concat([{"c": first}] * 2) == {"c": [["q", "a"]] * 2}
    with pytest.raises(ArgumentError, match="another order"):
        concat([{"c": first}, {"c": second}])


def test_the_text_of_a_tensordict():
    members = [tensordict.TensorDict({"x": torch.tensor(i), "c": w}) for i, w in enumerate(WORDS)]
    assert stack(members)["c"] == WORDS
    batch = torch.stack(members)
    assert list(take(batch, [2, 0, 1])["c"]) == ["c", "a", "bé"]
    assert concat([batch, batch])["c"] == WORDS * 2


def test_out_gets_the_labels_too():
    batch = {"x": np.arange(3), "c": list(WORDS), "u": np.array(WORDS)}
    assert take(batch, [2, 0, 1], out=batch) is batch
    assert plain(batch) == {"x": [2, 0, 1], "c": ["c", "a", "bé"], "u": ["c", "a", "bé"]}
    out = (np.zeros(2, int), [])
    assert take((np.arange(3), WORDS), [1, 0], out=out) is out
    assert plain(out) == ([1, 0], ["bé", "a"])
    assert stack([(5, "p"), (6, "q")], out=out) is out and plain(out) == ([5, 6], ["p", "q"])


def test_an_out_that_cannot_take_the_labels_is_not_written():
    x = np.zeros(1, int)
    with pytest.raises(ArgumentError, match=r"at \['c'\]: out has no place"):
        take({"x": np.arange(3), "c": WORDS}, [1], out={"x": x})
    with pytest.raises(ReadOnlyError, match="holds <U2"):
        take((np.arange(3), np.array(WORDS)), [1], out=(x, np.array(["z"])))
    with pytest.raises(ReadOnlyError, match="cannot be changed"):
        stack([(1, "a")], out=(x, None))
    assert not x.any()


def test_take_refuses_an_object_whose_rows_it_cannot_reach():
    class Boxes:
        def __init__(self):
            self.parts = {"corners": torch.ones(3, 4)}

    class Names:
        __len__, __getitem__ = WORDS.__len__, WORDS.__getitem__

    for value, why in ((Boxes(), "holds tensors"), ({torch.ones(3)}, "holds"), (Names(), "has a")):
        with pytest.raises(ArgumentTypeError, match=rf"at \['c'\]: this \w+ {why}"):
            take({"x": np.arange(3), "c": value}, [0])
    single = [Path("a"), enum.Flag("Mode", "A B").A, {"a"}, len, b"ab", pa.scalar("a"), None]
    found = take([np.arange(3), *single], [0])[1:]
    assert all(a is b for a, b in zip(found, single, strict=True))


@pytest.mark.parametrize(
    "kind", [*TEXT, "NumPy bytes", "NumPy gaps", "Arrow nulls", "Arrow dictionary", "Tensor"]
)
def test_text_passes_through_to_a_framework_without_strings(kind):
    batch = {"x": np.arange(3), "c": COLUMNS[kind]}
    found = interop.convert(batch, "torch", dtype="int32")
    assert found["c"] is batch["c"] and found["x"].equal(torch.arange(3).int())
    assert interop.explain(batch, "torch")["c"] is batch["c"]
    with pytest.raises(interop.InteropError):
        interop.convert(batch["c"], "torch")


def test_a_table_with_text_goes_to_any_framework():
    table = pa.table({"text": WORDS, "gaps": ["a", None, "c"], "y": [0.5, 1.5, 2.5]})
    for to in ("torch", "numpy"):
        found = interop.convert(table, to)
        assert {name: listed(column) for name, column in found.items()} == table.to_pydict()
    assert interop.convert(table, "pyarrow.Array").equals(table)
    assert type(interop.convert(table.select(["text"]), "torch")) is dict


@pytest.mark.parametrize("to", ["numpy", "pyarrow.Array"])
@pytest.mark.parametrize("kind", [*TEXT, "NumPy bytes", "NumPy matrix"])
def test_str_stays_str_and_bytes_stay_bytes(kind, to):
    column = COLUMNS[kind]
    assert listed(interop.convert(column, to, copy=True)) == listed(column)
    assert listed(interop.convert([column], to, copy=True)[0]) == listed(column)
    assert listed(take([np.arange(3), column], [2, 0], to=to)[1]) == listed(column)[::-2]


@pytest.mark.parametrize("to", ["torch", "numpy"])
@pytest.mark.parametrize("make", [np.array, pd.Series, pl.Series])
def test_prefetch_keeps_the_text_of_a_batch_that_is_reused(make, to):
    def batches():
        batch = {"x": np.zeros(1), "c": make(["xx"])}
        for word in WORDS:
            batch["c"][0] = word
            yield batch

    assert [batch["c"][0] for batch in list(prefetch(batches(), to))] == WORDS
