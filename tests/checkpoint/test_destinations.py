"""Which file a save writes. `libraries.py` checks these names against the libraries themselves."""

import json

import numpy as np
import pytest
import safetensors.numpy

from interop import checkpoint, errors
from tests.checkpoint.support import assert_equal, write_index, write_safetensors

OLD, NEW = ({name: np.full(4, value) for name in "ab"} for value in (1.0, 2.0))
DIFFUSERS, PEFT = "diffusion_pytorch_model.safetensors", "adapter_model.safetensors"
CONFIGS = {"config.json": {"_diffusers_version": "0.44.0"}}


def fill(folder, names, tensors=OLD):
    for name in names.split():
        if name.endswith(".json"):
            (folder / name).write_text(json.dumps(CONFIGS.get(name, {})))
        else:
            write_safetensors(folder / name, tensors)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(
    ("names", "written"),
    [
        (f"{PEFT} adapter_config.json", PEFT),
        ("adapter_model.bin", PEFT),
        ("adapter_config.json", PEFT),
        (f"{DIFFUSERS} diffusion_pytorch_model.fp16.safetensors", DIFFUSERS),
        ("diffusion_pytorch_model.bin", DIFFUSERS),
        ("config.json", DIFFUSERS),
        ("pytorch_model.bin", "model.safetensors"),
        ("model.safetensors ema.safetensors", "model.safetensors"),
    ],
)
def test_a_folder_gets_the_file_that_its_library_reads(names, written, tmp_path):
    fill(tmp_path, names)
    before = contents(tmp_path)
    checkpoint.save(tmp_path, NEW, fsync=False)
    assert_equal(safetensors.numpy.load_file(tmp_path / written), NEW)
    assert_equal(checkpoint.load(tmp_path), NEW)
    assert contents(tmp_path) | {written: None} == before | {written: None}


@pytest.mark.parametrize(
    ("names", "tree", "options", "why"),
    [
        (f"model.safetensors {PEFT}", NEW, {}, f"{PEFT} or model.safetensors"),
        ("model.safetensors adapter_config.json", NEW, {}, f"{PEFT} or model.safetensors"),
        ("consolidated.safetensors", NEW, {}, "these tensors in consolidated"),
        ("model.fp16.safetensors", NEW, {}, "these tensors in model.fp16"),
        ("model_index.json", NEW, {}, "diffusers pipeline"),
        (PEFT, {"merged": np.ones(1)}, {}, "none of the tensors being saved"),
        (PEFT, NEW, {"max_shard_bytes": 32}, "only as one file"),
    ],
)
def test_a_save_that_could_leave_old_weights_in_use_is_refused(names, tree, options, why, tmp_path):
    fill(tmp_path, names)
    before = contents(tmp_path)
    with pytest.raises(errors.ArgumentError, match=why):
        checkpoint.save(tmp_path, tree, **options)
    assert contents(tmp_path) == before


def test_an_optimizers_state_is_neither_replaced_nor_in_the_way(tmp_path):
    fill(tmp_path, "optimizer.safetensors", state := {"a.momentum": np.ones(4)})
    checkpoint.save(tmp_path, NEW)
    assert_equal(checkpoint.load(tmp_path), NEW)
    assert_equal(checkpoint.load(tmp_path / "optimizer.safetensors"), state)


@pytest.mark.parametrize("old_index", ["model.fp16.safetensors", "model.safetensors.fp16"])
def test_a_sharded_variant_is_read_and_replaced_under_each_name_of_its_index(old_index, tmp_path):
    fill(tmp_path, shard := "model.fp16-00001-of-00001.safetensors")
    write_index(tmp_path, dict.fromkeys(OLD, shard), old_index)
    assert_equal(checkpoint.load(path := tmp_path / "model.fp16.safetensors"), OLD)
    checkpoint.save(path, NEW, max_shard_bytes=32, fsync=False)
    shards = [f"model.fp16-0000{number}-of-00002.safetensors" for number in (1, 2)]
    assert set(contents(tmp_path)) == {*shards, "model.safetensors.index.fp16.json"}
    assert_equal(checkpoint.load(path), NEW)
    assert_equal(checkpoint.load(tmp_path), NEW)
    checkpoint.save(path, OLD, fsync=False)
    assert set(contents(tmp_path)) == {path.name}


@pytest.mark.parametrize("name", ["W.SAFETENSORS", "llama-3.1.SafeTensors", "W.NPZ"])
def test_an_extension_in_upper_case(name, tmp_path):
    is_npz = name.endswith("NPZ")
    checkpoint.save(path := tmp_path / name, OLD, max_shard_bytes=None if is_npz else 32)
    assert_equal(checkpoint.load(tmp_path), OLD)
    checkpoint.save(path, NEW, fsync=False)
    assert set(contents(tmp_path)) == {name}
    assert_equal(dict(np.load(path)) if is_npz else safetensors.numpy.load_file(path), NEW)


def test_a_tilde_is_the_home_folder_and_an_address_is_no_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    checkpoint.save("~/x", NEW)
    with pytest.raises(errors.ArgumentError, match="nowhere:// addresses"):
        checkpoint.save("nowhere://bucket/x", NEW)
    assert [entry.name for entry in tmp_path.iterdir()] == ["home"]
    checkpoint.save("./~/x", OLD)
    for path, expected in (("~/x", NEW), (tmp_path / "home/x", NEW), ("./~/x", OLD)):
        assert_equal(checkpoint.load(path), expected)
