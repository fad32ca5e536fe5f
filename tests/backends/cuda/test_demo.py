"""The demo's part on the GPU, which `make demo` leaves out on a machine with none."""

import pytest
import torch

import interop
from tests.backends.cuda.operands import calls


@pytest.mark.starts_jax
def test_kernels_transpose_and_cast_and_wrong_bytes_are_caught(capsys, monkeypatch):
    from examples import checkpoint_demo

    values = torch.randn(128, 32, 2, 2, generator=torch.Generator().manual_seed(0))
    weights = {"conv": values, "bias": values[0, 0, 0].clone()}
    with calls(launches=5):  # A batch each way, the transpose, and copies to JAX and from it.
        checkpoint_demo.gpu_tour(weights)
    printed = capsys.readouterr().out
    assert "CuPy -> torch, on the GPU" in printed and "torch -> JAX, on the GPU" in printed

    def spoiled(tensors, to, **options):
        results = convert(tensors, to, **options)
        if options:
            interop.copy(results["conv"][-1, -1:], results["conv"][0, :1])
        return results

    convert = interop.convert
    monkeypatch.setattr(interop, "convert", spoiled)
    with pytest.raises(SystemExit, match="conv has wrong values"):
        checkpoint_demo.gpu_tour(weights)
