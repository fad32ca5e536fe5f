"""One small real model. `make test-models` has more."""

import safetensors.torch
import torch

from interop import checkpoint
from tests.checkpoint.hub import assert_loads_bit_for_bit, download
from tests.checkpoint.support import assert_equal


def test_resnet18_whose_floats_are_unaligned_and_whose_counters_are_integers(tmp_path):
    folder = download("timm/resnet18.a1_in1k")
    weights = assert_loads_bit_for_bit(folder)
    halved = {k: v.to(torch.bfloat16) if v.is_floating_point() else v for k, v in weights.items()}
    assert halved["bn1.num_batches_tracked"].dtype == torch.int64
    assert_equal(checkpoint.load(folder, "torch", dtype="bfloat16"), halved)
    checkpoint.save(tmp_path, checkpoint.open(folder), dtype="bfloat16")
    assert_equal(safetensors.torch.load_file(tmp_path / "model.safetensors"), halved)
