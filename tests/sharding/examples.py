"""The two sharded examples on a real model, against that model's own file. `make test-models`."""

import os

import safetensors.torch
import torch
from huggingface_hub import hf_hub_download

from tests.support import run_python


def test_from_the_hub_through_fsdp2_to_a_jax_mesh(tmp_path):
    original = hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--master-addr",
        "127.0.0.1",
    ]
    printed = run_python(
        *torchrun,
        "examples/sharded_torch.py",
        str(tmp_path),
        environment=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert "2 ranks give the logits of the unsharded model" in printed
    expected = safetensors.torch.load_file(original)
    saved = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert len(saved) == 76
    for name, tensor in saved.items():
        stored = expected[f"transformer.{name}"]
        assert torch.equal(tensor, stored.t() if ".c_" in name else stored), name
    assert "76 tensors have equal bits" in run_python("examples/sharded_jax.py", str(tmp_path))
