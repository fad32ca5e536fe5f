"""Sources that have only `__array__`."""

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import interop
from interop import CopyRequiredError, convert, explain


class Holder:
    def __init__(self, make):
        self.make = make

    def __array__(self, dtype=None, copy=None):  # It ignores copy, as many do.
        return self.make()


VALUES = np.arange(6.0).reshape(2, 3)
SHARED = {
    "frame": lambda: pd.DataFrame(VALUES.copy()),
    "series": lambda: pd.Series(VALUES[0].copy()),
    "xarray": lambda: xr.DataArray(VALUES.copy(), coords={"mask": 1}),
    "view": lambda: Holder(VALUES.copy().view),
}
COPIED = {
    "mixed frame": lambda: pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5]}),
    "fresh": lambda: Holder(lambda: VALUES.copy().T),
    "fresh bytes": lambda: Holder(lambda: np.frombuffer(VALUES.tobytes())),
}


@pytest.mark.parametrize("kind", [*SHARED, *COPIED])
def test_values_arrive_and_explain_is_truthful(kind):
    source = (SHARED | COPIED)[kind]()
    expected = np.asarray(source)
    for result in (convert(source, "torch"), convert({"x": source}, "torch")["x"]):
        assert torch.is_tensor(result) and result.tolist() == expected.tolist()
    assert explain(source, "numpy").copies == (kind in COPIED)
    assert not np.shares_memory(convert(source, "numpy", copy=True), expected)
    if kind in SHARED:
        assert np.shares_memory(convert(source, "numpy", copy=False), expected)
    else:
        with pytest.raises(CopyRequiredError):
            convert(source, "numpy", copy=False)
        with pytest.raises(ValueError, match=r"would be lost|read-only"):
            interop.copy(source, 0)


def test_neither_side_can_break_the_other():
    series = pd.Series(np.zeros(16, "f4"))
    in_jax = convert(series, "jax")
    convert(series, "torch").fill_(1)
    assert series.sum() == 0
    series[0] = 5
    assert in_jax.sum() == 0


def test_hdf5_datasets_and_groups(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["layer/w"] = VALUES
        assert explain(file["layer/w"], "torch").copies
        result = convert(file, "torch")
        assert file["layer/w"].shape == (2, 3)
    assert result["layer"]["w"].tolist() == VALUES.tolist()


def test_an_xarray_dataset_and_an_npz_file_are_dicts(tmp_path):
    np.savez(tmp_path / "data.npz", w=VALUES)
    with np.load(tmp_path / "data.npz") as archive:
        for source in (xr.Dataset({"w": (("y", "x"), VALUES)}), archive, archive):
            result = convert(source, "torch")
            assert type(result) is dict and result["w"].tolist() == VALUES.tolist()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pd.Series([1, None], dtype="Int64", name="id"), "'id' has 1 nulls"),
        (pd.DataFrame({"id": pd.array([1, None], "Int64")}), "'id' has 1 nulls"),
        (pd.DataFrame({"id": [2**53 + 1], "x": [0.5]}), "'id' has integers that float64"),
        (pd.DataFrame({"name": ["a"], "x": [0.5]}), "'name' holds"),
        (Holder(lambda: np.ma.array([1], mask=[True])), "masked"),
    ],
)
def test_what_would_change_is_refused(source, message):
    with pytest.raises(interop.errors.UnsupportedSourceError, match=message):
        convert(source, "numpy")


def test_nullable_columns_with_no_nulls_keep_their_values():
    frame = pd.DataFrame({"a": pd.array([2**60 + 1], "Int64"), "b": [True]})
    assert convert(frame, "numpy").tolist() == [[2**60 + 1, 1]]
    assert convert(frame["a"], "torch").tolist() == [2**60 + 1]


def test_what_is_not_numeric_passes_through_a_tree():
    others = [pd.Series(["a"]), pd.date_range("2020", periods=1), Holder(lambda: np.array([None]))]
    assert all(a is b for a, b in zip(convert(others, "torch"), others, strict=True))
