"""Libraries that are only sources: zarr, awkward, Dask, MLX, Numba, Warp and OpenCV."""

import dataclasses

import awkward as ak
import cv2
import dask.array as da
import mlx.core as mx
import numba
import numpy as np
import pytest
import torch
import warp as wp
import xarray as xr
import zarr

import interop
from interop import convert, explain
from interop.errors import ArgumentError, ReadOnlyError, UnsupportedSourceError
from tests.support import run_script

VALUES = np.arange(6, dtype="f4").reshape(2, 3)


@dataclasses.dataclass
class Record:
    name: str

    def __array__(self, dtype=None, copy=None):
        return VALUES.copy()


class Rows(list):
    __array__ = Record.__array__


SOURCES = {
    "zarr": lambda: zarr.array(VALUES, chunks=(1, 2)),
    "awkward": lambda: ak.Array(VALUES.copy()),
    "awkward lists": lambda: ak.values_astype(ak.Array(VALUES.tolist()), "float32"),
    "dask": lambda: da.from_array(VALUES, chunks=1),
    "xarray over dask": lambda: xr.DataArray(da.from_array(VALUES, chunks=1)),
    "mlx": lambda: mx.array(VALUES),
    "mlx, lazy and transposed": lambda: (mx.array(VALUES.T.copy()) + 0).T,
    "warp": lambda: wp.array(VALUES, device="cpu"),
    "warp vectors": lambda: wp.array(VALUES, dtype=wp.vec3, device="cpu"),
    "opencv": lambda: cv2.Mat(VALUES.copy()),
    "opencv UMat": lambda: cv2.UMat(VALUES.copy()),
    "a dataclass": lambda: Record("x"),
    "a list": Rows,
}


@pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)
def test_values_arrive_alone_and_in_a_tree(make):
    source = make()
    for result in (convert(source, "torch"), convert({"x": source}, "torch")["x"]):
        assert torch.is_tensor(result) and result.dtype == torch.float32
        assert result.tolist() == VALUES.tolist()
    assert interop.take(source, [1]).tolist() == VALUES[1:].tolist()
    assert interop.stack([source, source]).tolist() == [VALUES.tolist()] * 2


@pytest.mark.parametrize("name", ["zarr", "dask", "mlx", "opencv UMat"])
def test_a_write_that_would_be_lost_or_do_harm_is_refused(name):
    with pytest.raises(ReadOnlyError):
        interop.copy(SOURCES[name](), 0)


def test_a_zarr_group_is_a_dict():
    group = zarr.group()
    group["layer/w"] = VALUES
    assert convert(group, "torch")["layer"]["w"].tolist() == VALUES.tolist()


MASKED = np.ma.array([1, 2], mask=[False, True])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (ak.Array([[1, 2], [3]]), "not regular"),
        (ak.Array([1, None]), "None"),
        (ak.Array([{"x": 1, "y": 2}]), "structured"),
        (da.from_array(MASKED, chunks=1), "masked"),
        (da.ones(2).map_blocks(lambda _: MASKED, meta=np.empty(0, int)), "masked"),
    ],
    ids=["ragged", "missing", "records", "masked chunks", "masked chunks that are not declared"],
)
def test_what_would_lose_its_meaning_is_refused(source, message):
    for given in (source, {"x": source}):
        with pytest.raises(UnsupportedSourceError, match=message):
            convert(given, "numpy")


def test_xarrays_with_reordered_axes_are_not_joined():
    square = xr.DataArray(np.eye(2), dims=("y", "x"))
    with pytest.raises(ArgumentError, match=r"items\[1\] has the axes \('x', 'y'\)"):
        interop.stack([square, square.T])


def test_mlx_arrays_are_values():
    array = mx.ones(1 << 16)
    alias, view = array.reshape(2, -1), convert(array, "numpy")
    assert not explain(array, "numpy").copies and not view.flags.writeable
    convert(array, "torch").zero_()
    assert array.min().item() == alias.min().item() == 1
    del alias
    array += 1  # MLX reuses the buffer of an operand that nothing else holds.
    mx.eval(array, mx.full(1 << 16, 7.0))
    assert (view == 1).all()
    assert convert(mx.array([1.5], mx.bfloat16), "torch").tolist() == [1.5]


def test_warp_shares_both_ways():
    array = wp.zeros(3, device="cpu")
    convert(array, "torch").add_(1)
    wp.from_dlpack(interop.asarray(array)[1:]).fill_(2)
    assert array.numpy().tolist() == [1, 2, 2]


def test_numba_writes_in_place_and_its_own_memory_is_held():
    @numba.njit
    def double(values):
        for i in range(len(values)):
            values[i] *= 2
        return np.ones(1000)

    tensor = torch.ones(2, dtype=torch.float64)
    with interop.borrow(tensor, dtype="float32", write=True) as lent:
        made = convert(double(lent.numpy()), "torch")
    np.zeros(1000)
    assert tensor.tolist() == [2, 2] and made.sum() == 1000


def test_opencv_draws_on_a_torch_image():
    image = torch.zeros(3, 4, 4, dtype=torch.uint8)
    with interop.borrow(image.permute(1, 2, 0), order="C", write=True) as lent:
        cv2.rectangle(lent.numpy(), (0, 0), (1, 0), (1, 2, 3), -1)
    assert image[:, 0, 1].tolist() == [1, 2, 3] and image.sum() == 12


def test_a_program_can_register_mlx_as_a_target():
    script = """
        import interop, mlx.core as mx, numpy as np
        wrap = lambda tensor: mx.array(tensor.numpy())
        interop.register_framework("mlx", mx.array, wrap=wrap, dtypes=["float32"])
        print(interop.framework_of(interop.convert(np.ones(1, "f4"), "mlx")))
    """
    assert run_script(script) == "mlx\n"
