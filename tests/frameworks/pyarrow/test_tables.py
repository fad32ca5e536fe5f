"""Arrow's lists, tables and columns."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import interop
from interop import convert, explain
from interop.errors import LayoutError, UnsupportedSourceError

ROWS = [[0, 1], [2, 3], [4, 5]]
KINDS = [pa.list_(pa.int32(), 2), pa.list_(pa.int32()), pa.large_list(pa.int32())]


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_lists_of_equal_length_are_shared(kind):
    column = pa.array(ROWS, kind)
    result = convert(column[1:], "numpy", copy=False)
    assert result.tolist() == ROWS[1:] and not result.flags.writeable
    assert result.ctypes.data == column.values.buffers()[1].address + 8
    assert convert([column[2]], "torch")[0].tolist() == ROWS[2]
    assert convert(pa.chunked_array([column, column]), "torch").tolist() == ROWS * 2
    assert convert(column[:0], "numpy").size == 0
    assert convert(column, "pyarrow.Array").type == KINDS[0]


def test_nested_lists_and_lists_that_must_be_copied():
    assert convert(pa.array([ROWS, ROWS]), "numpy").tolist() == [ROWS, ROWS]
    for values in ([[True, False]], [[b"a", b""]]):
        assert convert(pa.array(values), "numpy").tolist() == values
        assert explain(pa.array(values), "numpy").copies


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([[1, 2], [3], [4, 5, 6]], "list 0 has 2 values, and list 1 has 1"),
        ([[1], None], "1 nulls"),
        ([[1], [None]], "1 nulls"),
        ([[{"a": 1}]], "not a tensor type"),
    ],
)
def test_ragged_lists_and_nulls_are_refused_with_their_column(values, message):
    with pytest.raises(UnsupportedSourceError, match=rf"at \['x'\]: .*{message}"):
        convert(pa.table({"x": values}), "numpy")


@pytest.mark.parametrize("make", [pa.table, pa.record_batch])
def test_a_table_is_a_dict_of_columns(make):
    table = make({"x": ROWS, "y": [0.5, 1.5, 2.5]})
    result = convert({"batch": table}, "torch", dtype="float16")["batch"]
    assert type(result) is dict and result["y"].dtype == torch.float16
    assert {name: column.tolist() for name, column in result.items()} == table.to_pydict()
    with pytest.raises(UnsupportedSourceError, match="several columns are named 'a'"):
        convert(make([pa.array([1]), pa.array([2])], names=["a", "a"]), "numpy")


def test_a_table_stays_one_when_its_columns_are_cast():
    table = pa.table({"text": ["é"], "tags": [["a", "b"]], "y": [0.5]}, metadata={"k": "v"})
    result = convert(table, "pyarrow.Array", dtype="float32")
    assert result.to_pydict() == table.to_pydict() and result["y"].type == pa.float32()
    assert result.schema.metadata == table.schema.metadata


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32"])
@pytest.mark.parametrize("shape", [(3,), (0,), (3, 2), (3, 0), (0, 2), (3, 2, 4)])
def test_any_tensor_becomes_a_column(shape, dtype):
    source = np.random.default_rng(0).integers(0, 2, shape[::-1]).astype(dtype).T
    column = convert(source, "pyarrow.Array")
    column.validate(full=True)
    assert isinstance(
        column, (pa.Array, pa.FixedSizeListArray, pa.FixedShapeTensorArray)[len(shape) - 1]
    )
    back = convert(pa.table({"x": column}), "numpy")["x"]
    assert (back.dtype, back.shape, back.tolist()) == (dtype, shape, source.tolist())
    assert convert(column, "pyarrow.Array") is column


def test_a_column_is_shared_only_if_that_is_safe():
    source = np.zeros((2, 2))
    safe, shared = convert(source, "pyarrow.Array"), convert(source, "pyarrow.Array", copy=False)
    source += 1
    assert (safe.to_pylist()[0], shared.to_pylist()[0]) == ([0, 0], [1, 1])
    with pytest.raises(LayoutError, match="needs a first axis"):
        convert(np.ones(()), "pyarrow.Array")


def test_embeddings_through_parquet(tmp_path):
    batch = {"id": torch.arange(100), "embedding": torch.randn(100, 48)}
    batch["patches"] = batch["embedding"].view(100, 4, 12)
    pq.write_table(pa.table(convert(batch, "pyarrow.Array")), tmp_path / "e", row_group_size=32)
    back = convert(pq.read_table(tmp_path / "e"), "torch")
    assert all(torch.equal(back[name], batch[name]) for name in batch)


def test_like_an_array_gives_an_array():
    assert interop.framework_of(pa.array([1])) == "pyarrow"
    assert isinstance(convert(np.ones(1), like=pa.chunked_array([[1]])), pa.Array)
    assert isinstance(convert(np.ones(1), like=pa.Tensor.from_numpy(np.ones(1))), pa.Tensor)
