"""torch.distributed.checkpoint's folders. tests/sharding has those that several ranks write."""

import dataclasses
import pathlib
import pickle
import random

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp

from interop import checkpoint, errors
from interop.__main__ import main
from interop.checkpoint.tiles import Tile, Tiled
from tests.checkpoint import servers, support
from tests.checkpoint.support import assert_equal
from tests.support import run_script

pytestmark = pytest.mark.filterwarnings("ignore")
MODEL = {name: support.to_torch(array) for name, array in support.weights().items()}
MODEL["transposed"] = torch.arange(12.0).view(3, 4).T


def save(folder, state, **options):
    dcp.save(state, storage_writer=dcp.FileSystemWriter(folder, **options), no_dist=True)
    return folder


def edit_metadata(folder, change):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    change(metadata)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))


def test_nesting_plain_values_and_selection(tmp_path, any_pieces):
    state = {"model": MODEL, "groups": [{"betas": (0.9, 0.99)}, {"pair": (torch.ones(2), 1)}]}
    save(tmp_path, state | {"root": pathlib.Path("a")}, single_file_per_rank=False)
    for path in (tmp_path, tmp_path / ".metadata"):
        loaded = checkpoint.load(path, "torch", copy=None)
        assert_equal(loaded["model"], MODEL)
        assert loaded["groups"][0] == {"betas": (0.9, 0.99)}
        assert loaded["groups"][1]["pair"][0].tolist() == [1, 1]
        assert "PosixPath" in loaded["root"].class_name
    with checkpoint.open(tmp_path) as opened:
        assert list(opened) == ["model", "groups"]
        assert_equal(opened["model"], MODEL)
    template = {"model": {name: tensor.to("meta") for name, tensor in MODEL.items()}}
    assert_equal(checkpoint.restore(template, tmp_path, strict=False)["model"], MODEL)
    with pytest.raises(errors.InteropError, match="root"):
        checkpoint.restore({"root": torch.zeros(1)}, tmp_path, strict=False)
    places = pickle.loads((tmp_path / ".metadata").read_bytes()).storage_data
    for index, place in places.items():
        if index.fqn != "model.embed":
            (tmp_path / place.relative_path).unlink()
    assert_equal(checkpoint.load(tmp_path, keys="model.embed")["model"], {"embed": MODEL["embed"]})
    with pytest.raises(errors.MissingFileError, match="distcp"):
        checkpoint.load(tmp_path)


def test_from_s3(s3, tmp_path):
    client, options = s3
    servers.upload(client, save(tmp_path, {"model": MODEL, "step": 3}), "epoch=1.ckpt")
    loaded = checkpoint.load("s3://models/epoch=1.ckpt", storage_options=options)
    assert_equal(loaded["model"], MODEL)
    assert loaded["step"] == 3


def test_convert_needs_no_torch_and_little_memory(tmp_path):
    large = torch.arange(1 << 25, dtype=torch.int32)
    save(tmp_path / "run", {"w": large, "model": MODEL, "step": 3})
    printed = run_script(f"""
        import re, sys
        sys.modules["torch"] = None
        from interop.__main__ import main
        import interop.checkpoint.commands
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        before = peak()
        main(["convert", "{tmp_path}/run", "{tmp_path}/out", "--max-shard-bytes=1e6"])
        print(peak() - before)
    """)
    assert int(printed) << 10 < large.nbytes // 2
    expected = {"w": large} | {f"model.{name}": tensor for name, tensor in MODEL.items()}
    assert_equal(checkpoint.open(tmp_path / "out"), expected)


def test_a_damaged_piece_is_found_and_nothing_is_written(tmp_path, capsys):
    save(folder := tmp_path / "run", {"w": torch.ones(5000)})
    support.flip_a_bit(folder / "__0_0.distcp", 10_000)
    with pytest.raises(errors.FormatError, match=r"distcp.*checksum is wrong"):
        checkpoint.load(folder)
    with pytest.raises(errors.FormatError, match="checksum is wrong"):
        checkpoint.restore({"w": torch.zeros(5000)}, folder)
    assert (checkpoint.load(folder, "numpy", verify=False)["w"] != 1).sum() == 1
    with pytest.raises(SystemExit):
        main(["convert", str(folder), str(tmp_path / "out.safetensors")])
    assert "checksum" in capsys.readouterr().err and list(tmp_path.iterdir()) == [folder]


def in_storage(**fields):
    def change(metadata):
        for index, place in metadata.storage_data.items():
            metadata.storage_data[index] = dataclasses.replace(place, **fields)

    return change


def in_tensor(change):
    return lambda metadata: change(metadata.state_dict_metadata["w"])


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (in_storage(transform_descriptors=["stream.zstd/1"]), "stream.zstd"),
        (in_storage(relative_path="../w.distcp"), "not a file in its folder"),
        (in_storage(relative_path="/w.distcp"), "not a file in its folder"),
        (in_storage(length=10**6), "cut off"),
        (in_storage(offset=-1), "not a list of integers"),
        (in_tensor(lambda w: setattr(w, "size", torch.Size([4, 2]))), "leave out a part"),
        (in_tensor(lambda w: w.chunks.clear()), "leave out a part"),
        (in_tensor(lambda w: w.chunks.append(w.chunks[0])), "one place"),
        (in_tensor(lambda w: setattr(w.properties, "dtype", torch.int32)), "is not the dense"),
        (lambda metadata: metadata.storage_data.clear(), "no file is listed"),
        (lambda metadata: metadata.planner_data.update(w=("a", 10**12)), "limit"),
        (lambda metadata: setattr(metadata, "storage_data", None), "damaged"),
    ],
)
def test_bad_metadata_is_named(change, why, tmp_path):
    edit_metadata(save(tmp_path, {"w": torch.ones(3, 2)}), change)
    with pytest.raises(errors.FormatError, match=why):
        checkpoint.load(tmp_path)


def test_parts_and_unfinished_folders_are_named(tmp_path):
    save(tmp_path, {"w": torch.ones(2)})
    with pytest.raises(errors.FormatError, match="name the folder"):
        checkpoint.load(tmp_path / "__0_0.distcp")
    (tmp_path / ".metadata").rename(tmp_path / "__0.metadata")
    with pytest.raises(errors.FormatError, match="use_collectives=False"):
        checkpoint.load(tmp_path)
    (tmp_path / "__0.metadata").unlink()
    with pytest.raises(errors.FormatError, match="did not finish"):
        checkpoint.load(tmp_path)


def test_a_save_over_an_open_one_is_an_error(tmp_path):
    with checkpoint.open(save(tmp_path, {"w": torch.ones(2)})) as opened:
        save(tmp_path, {"w": torch.zeros(200)})
        with pytest.raises(errors.FormatError, match="changed while it was in use"):
            opened["w"]


def test_tiles_are_taken_only_if_they_hold_each_value_once():
    rng, outcomes = random.Random(0), set()
    for _ in range(3000):
        counts, tiles = np.zeros((3, 3), int), [Tile() for _ in range(rng.randint(1, 3))]
        for tile in tiles:
            tile.box = tuple(range(*rng.choice([(0, 1), (0, 2), (1, 2), (1, 3)])) for _ in "xy")
            counts[np.ix_(*tile.box)] += 1
        try:
            is_taken = bool(Tiled((2, 2), tiles, False))
        except errors.FormatError:
            is_taken = False
        assert is_taken == (counts.tolist() == [[1, 1, 0], [1, 1, 0], [0, 0, 0]])
        outcomes.add((is_taken, len(tiles)))
    assert len(outcomes) == 6
