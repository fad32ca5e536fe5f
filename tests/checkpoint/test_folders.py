"""Which files of a folder make the checkpoint."""

import json

import numpy as np
import pytest

from interop import checkpoint, errors
from tests.checkpoint import support
from tests.checkpoint.support import WRITERS, assert_equal, weights, write_index, write_shards

INDEX = "model.safetensors.index.json"


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("safetensors", "model.safetensors"),
        ("torch", "pytorch_model.bin"),
        ("legacy torch", "other.pth"),
    ],
)
def test_shards_by_their_folder_their_index_or_their_name(kind, name, tmp_path):
    write_shards(tmp_path, expected := weights(), WRITERS[kind], name)
    for path in (tmp_path, tmp_path / name, str(tmp_path / f"{name}.index.json")):
        assert list(checkpoint.load(path)) == list(expected)
        assert_equal(checkpoint.load(path), expected)
        assert_equal(checkpoint.open(path), expected)


def test_the_index_decides_each_name_and_a_stray_file_is_ignored(tmp_path):
    one, two = np.ones(2), np.full(2, 2.0)
    support.write_safetensors(tmp_path / "x.safetensors", {"a": one, "b": one, "unlisted": one})
    support.write_safetensors(tmp_path / "y.safetensors", {"a": two, "b": two})
    support.write_safetensors(tmp_path / "stray.safetensors", {"a": two, "c": two})
    write_index(tmp_path, {"a": "x.safetensors", "b": "./y.safetensors"})
    assert_equal(checkpoint.load(tmp_path), {"a": one, "b": two})


def folder_of(folder, names):
    for name in names.split():
        support.write_safetensors(folder / name, {name: np.ones(1)})
    return folder


@pytest.mark.parametrize(
    "names",
    [
        "model.safetensors pytorch_model.bin consolidated.safetensors model.fp16.safetensors",
        "pytorch_model.bin optimizer.safetensors training_args.bin",
        "diffusion_pytorch_model.safetensors diffusion_pytorch_model.bin",
        "adapter_model.safetensors optimizer.pt",
        "adapter_model.bin optimizer.safetensors",
        "a.safetensors a.pt a.npz",
        "A.PT notes.txt ._A.PT",
    ],
)
def test_the_first_of_these_files_is_the_folders_checkpoint(names, tmp_path):
    assert list(checkpoint.load(folder_of(tmp_path, names))) == names.split()[:1]


@pytest.mark.parametrize(
    "names",
    [
        "model.pt optimizer.safetensors",
        "model.npz optimizer.pt",
        "a.pt a.npz",
        "consolidated.safetensors model.fp16.safetensors",
        "model.safetensors adapter_model.safetensors",
        "pytorch_model.bin diffusion_pytorch_model.safetensors",
        "model-00001-of-00002.bin optimizer.safetensors",
    ],
)
def test_an_ambiguous_folder_names_its_candidates(names, tmp_path):
    with pytest.raises(errors.ArgumentError, match="name one of them") as caught:
        checkpoint.open(folder_of(tmp_path, names))
    assert all(name in str(caught.value) for name in names.split())


def test_a_file_beside_an_index_of_its_name(tmp_path):
    with pytest.raises(errors.MissingFileError, match="No checkpoint in the folder"):
        checkpoint.load(tmp_path)
    places = write_shards(folder_of(tmp_path, "model.safetensors"), {"sharded": np.ones(1)})
    with pytest.raises(errors.ArgumentError, match=f"model.safetensors, {INDEX}; name one"):
        checkpoint.load(tmp_path)
    assert list(checkpoint.load(tmp_path / INDEX)) == ["sharded"]
    assert list(checkpoint.load(tmp_path / "model.safetensors")) == ["model.safetensors"]
    write_index(tmp_path, both := places | {"model.safetensors": "model.safetensors"})
    assert list(checkpoint.load(tmp_path)) == list(both)
    write_index(tmp_path, places)
    (tmp_path / places["sharded"]).unlink()  # An index with no shards left is no checkpoint.
    assert list(checkpoint.load(tmp_path)) == ["model.safetensors"]


def test_shards_of_any_name_are_no_candidates(tmp_path):
    places = {name: name for name in ("x.pt", "y.pt")}
    write_index(folder_of(tmp_path, "x.pt y.pt"), places, "weights.pt")
    assert list(checkpoint.load(tmp_path)) == list(places)


def test_the_hubs_cache_of_links(tmp_path):
    (snapshot := tmp_path / "snapshots/main").mkdir(parents=True)
    (tmp_path / "blobs").mkdir()
    write_shards(snapshot, expected := weights())
    for number, file in enumerate(list(snapshot.iterdir())):
        file.rename(tmp_path / f"blobs/{number}")
        file.symlink_to(f"../../blobs/{number}")
    blobs = {blob: blob.read_bytes() for blob in (tmp_path / "blobs").iterdir()}
    assert_equal(checkpoint.load(snapshot), expected)
    checkpoint.save(snapshot, weights(1), max_shard_bytes=500)
    assert_equal(checkpoint.load(snapshot), weights(1))
    assert {blob: blob.read_bytes() for blob in blobs} == blobs
    assert not any(file.is_symlink() for file in snapshot.iterdir())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_an_index_that_an_editor_saved(encoding, tmp_path):
    places = write_shards(tmp_path, expected := {"größe": np.ones(2)})
    text = "\n " + json.dumps({"weight_map": places}, indent=2, ensure_ascii=False)
    (tmp_path / INDEX).write_text(text, encoding, newline="\r\n")
    assert_equal(checkpoint.load(tmp_path), expected)


def test_a_missing_shard_is_named_unless_nothing_in_it_is_wanted(tmp_path):
    places = write_shards(tmp_path, weights())
    (tmp_path / places["steps"]).unlink()
    with pytest.raises(errors.MissingFileError, match=f"{INDEX} names a shard.*{places['steps']}"):
        checkpoint.open(tmp_path)
    assert list(checkpoint.load(tmp_path, keys=["embed"])) == ["embed"]
    (tmp_path / INDEX).unlink()
    with pytest.raises(errors.MissingFileError, match="index file of shard model-00001"):
        checkpoint.open(tmp_path)


@pytest.mark.parametrize("shard", ["../x", "a/../../x", "{outside}", "", ".", "x\0"])
def test_an_index_cannot_name_a_file_outside_its_folder(shard, tmp_path):
    support.write_safetensors(tmp_path / "x", {"w": np.ones(1)})
    (tmp_path / "model/a").mkdir(parents=True)
    write_index(tmp_path / "model", {"w": shard.format(outside=tmp_path / "x")})
    with pytest.raises(errors.FormatError, match=f"{INDEX}: .*not a file in its folder"):
        checkpoint.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ('{"weight_map": {"other": "x"}}', "/x: it lacks 'other'"),
        (f'{{"weight_map": {{"w": "{INDEX}"}}}}', "as a shard, but it is another index"),
        ('// A comment\n{"weight_map": {}}', "not valid JSON for an index.*// A comment"),
        ('{"weight_map": {"w": 1}}', "not an index"),
        ('{"error": "Invalid password."}', "not an index.*Invalid password"),
        ('{"weight_map": {"w": "x", "w": "y"}}', "'w' is given twice"),
        ('{"weight_map": {"w": "x"', "not valid JSON"),
    ],
)
def test_a_bad_index(text, why, tmp_path):
    support.write_safetensors(tmp_path / "x", {"w": np.ones(1)})
    (tmp_path / INDEX).write_text(text)
    with pytest.raises(errors.FormatError, match=why):
        checkpoint.load(tmp_path)
