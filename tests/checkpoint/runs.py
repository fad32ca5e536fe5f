"""Real models that are restored, and real runs that are killed. `make test-models` runs them."""

import signal
import subprocess
import sys
import time

import pytest
import torch
import transformers

from interop import checkpoint, errors
from tests.checkpoint.hub import download
from tests.checkpoint.models import DISTILBERT, GPT2, TOKENS, assert_same_logits, untrained
from tests.support import ROOT, run_python

FLAN_T5 = "google/flan-t5-small"


def on_meta(cls, folder):
    with torch.device("meta"):
        return untrained(cls, folder)


def test_gpt2_on_the_meta_device():
    cls, folder = transformers.AutoModelForCausalLM, download(GPT2)
    with checkpoint.open(folder) as opened:
        model = checkpoint.restore(on_meta(cls, folder), {"transformer": opened}, strict=False)
    assert model.lm_head.weight is model.transformer.wte.weight
    assert_same_logits(model, cls.from_pretrained(folder))


def test_flan_t5_whose_class_ties_what_its_checkpoint_does_not():
    cls, folder = transformers.AutoModelForSeq2SeqLM, download(FLAN_T5)
    model = on_meta(cls, folder)
    with pytest.warns(UserWarning, match="lm_head.weight.*no longer tied"):
        model.load_state_dict(checkpoint.restore(model.state_dict(), folder), assign=True)
    assert model.encoder.embed_tokens.weight is model.shared.weight
    assert_same_logits(model, cls.from_pretrained(folder), decoder_input_ids=TOKENS)


def test_distilbert_which_computes_its_positions_when_it_is_built():
    cls, folder = transformers.AutoModelForMaskedLM, download(DISTILBERT)
    model = on_meta(cls, folder)
    with pytest.raises(errors.MismatchError, match=r"No state_dict has \S*position_ids"):
        checkpoint.restore(model, folder)
    model.distilbert.embeddings.position_ids = torch.arange(512)[None]
    assert_same_logits(checkpoint.restore(model, folder), cls.from_pretrained(folder))


@pytest.mark.parametrize("example", ["resume_torch.py", "resume_flax.py"])
def test_a_run_that_is_killed_while_it_saves_resumes_to_the_same_losses(example, tmp_path):
    """Each saves after steps 3 and 6."""
    path = tmp_path / "run.safetensors"
    arguments = [f"examples/{example}", "LICENSE", str(path)]
    command = [sys.executable, *arguments, "6"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as run:
        try:
            lines = [run.stdout.readline().strip() for _ in range(6)]
            while not (path.exists() and any(map(is_half_written, tmp_path.glob(".*/0.part")))):
                assert run.poll() is None
                time.sleep(0.005)
        finally:
            run.kill()
    assert run.returncode == -signal.SIGKILL and checkpoint.load(path, keys="step") == {"step": 3}
    assert all(1 < float(line.split()[1]) < 8 for line in lines)  # An untrained one gives 11.
    assert run_python(*arguments, "5").splitlines() == lines[3:5]


def is_half_written(part):
    try:
        with part.open("rb") as file:
            file.seek(100 << 20)
            return any(file.read(4096))
    except FileNotFoundError:  # That was the first save's.
        return False
