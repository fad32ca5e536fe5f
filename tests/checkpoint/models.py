"""Real models, beside transformers. They download 1.3 GB, so only `make test-models` runs them."""

import pytest
import safetensors.torch
import torch
import transformers

import interop
from interop import checkpoint, errors
from tests.checkpoint.hub import assert_loads_bit_for_bit, download
from tests.checkpoint.support import assert_equal

GPT2, T5 = "openai-community/gpt2", "google-t5/t5-small"
DISTILBERT = "distilbert/distilbert-base-uncased"
TOKENS = torch.tensor([[101, 2023, 2003, 1037, 3231, 102]])


@pytest.mark.parametrize(
    "model",
    [
        *(GPT2, T5, DISTILBERT),
        *("sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small"),
    ],
)
def test_it_loads_bit_for_bit(model):
    assert_loads_bit_for_bit(download(model))


def test_resnet18_whose_floats_are_unaligned_and_whose_counters_are_integers(tmp_path):
    folder = download("timm/resnet18.a1_in1k")
    weights = assert_loads_bit_for_bit(folder)
    halved = {k: v.to(torch.bfloat16) if v.is_floating_point() else v for k, v in weights.items()}
    assert halved["bn1.num_batches_tracked"].dtype == torch.int64
    assert_equal(checkpoint.load(folder, "torch", dtype="bfloat16"), halved)
    checkpoint.save(tmp_path, checkpoint.open(folder), dtype="bfloat16")
    assert_equal(safetensors.torch.load_file(tmp_path / "model.safetensors"), halved)


def untrained(cls, folder):
    return cls.from_config(transformers.AutoConfig.from_pretrained(folder)).eval()


@torch.no_grad()
def assert_same_logits(model, reference, **inputs):
    assert_equal(model.state_dict(), reference.state_dict())
    # transformers leaves weights unaligned in their map, which can change the order of a sum.
    for parameter in reference.parameters():
        parameter.data = parameter.data.clone()
    assert torch.equal(model(TOKENS, **inputs).logits, reference(TOKENS, **inputs).logits)


def test_t5_small_which_omits_its_tied_names():
    cls, folder = transformers.AutoModelForSeq2SeqLM, download(T5)
    model = untrained(cls, folder)
    with checkpoint.open(folder) as opened:
        assert "lm_head.weight" in model.state_dict() and "lm_head.weight" not in opened
        missing, unexpected = interop.copy(model.state_dict(), opened, strict=False)
    assert not missing and all("EncDecAttention.relative_attention_bias" in k for k in unexpected)
    assert_same_logits(model, cls.from_pretrained(folder), decoder_input_ids=TOKENS)


def test_gpt2_which_lacks_a_prefix_and_has_extra_keys():
    cls, folder = transformers.AutoModelForCausalLM, download(GPT2)
    model = untrained(cls, folder)
    with checkpoint.open(folder) as opened:
        with pytest.raises(errors.MismatchError, match=r"(?s)transformer\.wte.*unexpected"):
            interop.copy(model.state_dict(), opened)
        missing, unexpected = interop.copy(
            model.state_dict(), {"transformer": opened}, strict=False
        )
    assert not missing and set(unexpected) == {f"transformer.h.{i}.attn.bias" for i in range(12)}
    assert_same_logits(model, cls.from_pretrained(folder))


@pytest.mark.parametrize("shard_bytes", [None, 10**8])
def test_transformers_reads_what_we_save_and_we_read_what_it_saves(shard_bytes, tmp_path):
    cls = transformers.AutoModelForMaskedLM
    model = cls.from_pretrained(download(DISTILBERT))
    model.save_pretrained(tmp_path, max_shard_size=8 * 10**7)
    interop.copy((fresh := untrained(cls, tmp_path)).state_dict(), checkpoint.open(tmp_path))
    assert_same_logits(fresh, model)
    with torch.no_grad():
        model.vocab_transform.bias += 1
    checkpoint.save(tmp_path, model.state_dict(), max_shard_bytes=shard_bytes)
    assert_equal(cls.from_pretrained(tmp_path).state_dict(), model.state_dict())


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_real_state_dict_in_torchs_formats(is_zip, tmp_path):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(download(T5))
    path = tmp_path / "pytorch_model.bin"
    torch.save(model.state_dict(), path, _use_new_zipfile_serialization=is_zip)
    assert_equal(loaded := checkpoint.load(tmp_path, "torch"), torch.load(path))
    assert loaded["lm_head.weight"] is loaded["shared.weight"]


def test_an_address_on_the_hub_online_and_offline():
    expected = checkpoint.open(download(GPT2))
    assert_equal(checkpoint.load(f"hf://{GPT2}", "torch"), expected)
    offline = {"local_files_only": True}
    assert_equal(checkpoint.open(f"hf://{GPT2}@main", storage_options=offline), expected)
