"""Real models from the Hugging Face hub."""

from pathlib import Path

import jax
import safetensors.torch
from huggingface_hub import hf_hub_download

from interop import checkpoint
from tests.checkpoint.support import assert_equal


def download(model):
    """The model's folder."""
    hf_hub_download(model, "config.json")
    return Path(hf_hub_download(model, "model.safetensors")).parent


def assert_loads_bit_for_bit(folder):
    expected = safetensors.torch.load_file(folder / "model.safetensors")
    with jax.enable_x64():
        for to in ("torch", "jax", "numpy"):
            assert_equal(checkpoint.load(folder, to), expected)
    assert_equal(checkpoint.open(folder), expected)
    return expected
