"""Small models that transformers, diffusers and PEFT save, we save over, and they load again.

Nothing is downloaded, but the libraries are slow to import, so only `make test-models` runs this.
"""

import diffusers
import peft
import pytest
import torch
import transformers

from interop import checkpoint, errors
from tests.checkpoint.support import assert_equal

SHARD_BYTES = [None, 4000]


def language_model():
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config)


def autoencoder():
    return diffusers.AutoencoderKL(block_out_channels=(4,), norm_num_groups=2)


@torch.no_grad()
def train(model):
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter += 1


@pytest.mark.parametrize("new_bytes", SHARD_BYTES)
@pytest.mark.parametrize("old_bytes", SHARD_BYTES)
@pytest.mark.parametrize(
    ("make", "stem"), [(language_model, "model"), (autoencoder, "diffusion_pytorch_model")]
)
@pytest.mark.parametrize("variant", [None, "fp16"])
def test_from_pretrained_gives_the_new_weights(make, stem, variant, old_bytes, new_bytes, tmp_path):
    (model := make()).save_pretrained(tmp_path, variant=variant, max_shard_size=old_bytes or 10**9)
    path = tmp_path / f"{stem}.{variant}.safetensors" if variant else tmp_path
    saved = checkpoint.load(path, "torch")
    assert_equal(saved, {k: v for k, v in model.state_dict().items() if k != "lm_head.weight"})
    for _ in range(2):  # The second set of shards needs other names.
        train(model)
        checkpoint.save(path, model.state_dict(), max_shard_bytes=new_bytes, fsync=False)
        loaded = type(model).from_pretrained(tmp_path, variant=variant)
        assert_equal(loaded.state_dict(), model.state_dict())
    assert bool(list(tmp_path.glob("*-of-*"))) == bool(new_bytes)
    if make is language_model:
        assert loaded.lm_head.weight is loaded.transformer.wte.weight


@pytest.mark.parametrize("before", ["older format", "configuration"])
def test_a_diffusers_folder_with_no_safetensors_yet(before, tmp_path):
    model = autoencoder()
    if before == "configuration":
        model.save_config(tmp_path)
    else:
        model.save_pretrained(tmp_path, safe_serialization=False)
    train(model)
    checkpoint.save(tmp_path, model.state_dict())
    assert_equal(type(model).from_pretrained(tmp_path).state_dict(), model.state_dict())


@pytest.mark.parametrize("is_safetensors", [True, False])
def test_peft_gives_the_new_adapter(is_safetensors, tmp_path):
    config = peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True)
    model = peft.get_peft_model(language_model(), config)
    model.save_pretrained(tmp_path, safe_serialization=is_safetensors)
    assert_equal(checkpoint.load(tmp_path), peft.get_peft_model_state_dict(model))
    train(model)
    checkpoint.save(tmp_path, peft.get_peft_model_state_dict(model))
    loaded = peft.PeftModel.from_pretrained(language_model(), tmp_path)
    assert_equal(loaded.state_dict(), model.state_dict())
    # PEFT would find none of these names, and go on with an untrained adapter.
    for wrong in (model.state_dict(), model.merge_and_unload().state_dict()):
        with pytest.raises(errors.ArgumentError, match="none of the tensors being saved"):
            checkpoint.save(tmp_path, wrong)
