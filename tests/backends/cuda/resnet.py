"""The main job on its CUDA path, with real weights, which `make test-models` downloads."""

import cupy
import jax
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import interop
from tests.checkpoint.hub import download
from tests.support import assert_same


@pytest.mark.starts_jax
def test_resnet18_goes_from_a_file_to_torch_to_cupy_and_to_jax():
    path = download("timm/resnet18.a1_in1k") / "model.safetensors"
    expected = safetensors.numpy.load_file(path)

    in_torch = interop.checkpoint.load(path, "torch", device="cuda")
    in_cupy = interop.convert(in_torch, "cupy", copy=False)
    # torch keeps a kernel's output axis first, and Flax keeps it last.
    turned = {name: cupy.moveaxis(w, 0, -1) if w.ndim > 1 else w for name, w in in_cupy.items()}
    in_jax = interop.convert(turned, "jax", dtype={"float32": "bfloat16", "int64": "int32"})

    assert in_jax.keys() == expected.keys() and len(expected) == 122
    for name, values in expected.items():
        assert in_torch[name].is_cuda and in_cupy[name].data.ptr == in_torch[name].data_ptr()
        assert in_jax[name].device == jax.devices("gpu")[0]
        assert_same(in_torch[name].cpu().numpy(), values)
        assert_same(in_cupy[name].get(), values)
        values = np.moveaxis(values, 0, -1) if values.ndim > 1 else values
        cast = values.astype(ml_dtypes.bfloat16 if values.dtype == "f4" else "i4")
        assert_same(np.asarray(in_jax[name]), cast)
