"""`python -m interop inspect` and `convert`."""

import json

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

from interop import checkpoint
from interop.__main__ import main
from tests.checkpoint import support


def test_inspect(tmp_path, capsys):
    arrays = {"embed": np.ones((100, 20), "f4"), "a\x1b[0m": np.array(1, "i1")}
    support.write_safetensors(tmp_path / "model.safetensors", arrays, {"format": "pt"})
    main(["inspect", str(tmp_path)])
    assert capsys.readouterr().out.splitlines() == [
        "name        shape      dtype      size",
        "embed       [100, 20]  float32  8.0 kB",
        "'a\\x1b[0m'  []         int8        1 B",
        "",
        "2 tensors, 8.0 kB",
        "format: pt",
    ]


def test_convert_casts_shards_and_says_what_it_left_out(tmp_path, capsys):
    state = {"w": torch.rand(5, 4).T, "count": torch.tensor(2**40)}
    torch.save({"model": state, "epoch": 3}, source := tmp_path / "last.ckpt")
    main(["convert", str(source), str(tmp_path / "out"), "--dtype=bfloat16", "--max-shard-bytes=9"])
    expected = {"model.w": state["w"].bfloat16(), "model.count": state["count"]}
    support.assert_equal(checkpoint.load(tmp_path / "out"), expected)
    assert len(list((tmp_path / "out").iterdir())) == 3
    assert "not tensors: epoch" in capsys.readouterr().err


def test_convert_in_place_keeps_the_metadata(tmp_path):
    support.write_safetensors(path := tmp_path / "w.safetensors", {"w": np.ones(2)}, {"a": "b"})
    main(["convert", str(path), str(path), "--dtype", "float16"])
    with safetensors.safe_open(path, "np") as file:
        assert (file.get_tensor("w").dtype, file.metadata()["a"]) == ("float16", "b")
    main(["convert", str(path), str(tmp_path / "w.npy")])
    assert np.load(tmp_path / "w.npy").tolist() == [1, 1]


def test_a_failure_is_one_line(tmp_path, capsys):
    np.save(source := tmp_path / "w.npy", np.ones(1))
    for arguments in (["inspect", tmp_path / "no"], ["convert", source, tmp_path / "no/w.npz"]):
        with pytest.raises(SystemExit, match="1"):
            main(list(map(str, arguments)))
        (line,) = capsys.readouterr().err.splitlines()
        assert "error" in line and str(tmp_path / "no") in line


def test_convert_does_not_hide_a_wrong_checksum(tmp_path, capsys):
    np.savez(source := tmp_path / "w.npz", a=np.arange(400_000, dtype="f4"))
    support.flip_a_bit(source, 1_500_000)
    with pytest.raises(SystemExit):
        main(["convert", str(source), str(tmp_path / "out.npz")])
    assert "checksum" in capsys.readouterr().err and not (tmp_path / "out.npz").exists()


def test_convert_leaves_out_what_it_cannot_read_but_never_destroys_it(tmp_path, capsys):
    odd = {"names": np.array(["a"]), "f8": np.ones(2, ml_dtypes.float8_e5m2)}
    np.savez(source := tmp_path / "w.npz", a=np.ones(2), **odd)
    main(["convert", str(source), str(tmp_path / "out")])
    assert list(checkpoint.load(tmp_path / "out")) == ["a"]
    assert "names, f8" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["convert", str(source), str(source)])
    assert "would lose names, f8" in capsys.readouterr().err


def test_convert_keeps_shards_that_hold_more_than_their_index_lists(tmp_path, capsys):
    shard = tmp_path / "model-00001-of-00001.safetensors"
    support.write_safetensors(shard, {"a": np.ones(2), "extra": np.ones(2)})
    index = json.dumps({"weight_map": {"a": shard.name}})
    (tmp_path / "model.safetensors.index.json").write_text(index)
    with pytest.raises(SystemExit):
        main(["convert", str(tmp_path), str(tmp_path)])
    assert "would lose extra" in capsys.readouterr().err and shard.exists()


def test_convert_names_the_metadata_that_numpys_files_cannot_hold(tmp_path, capsys):
    checkpoint.save(tmp_path, {"w": np.ones(2)}, metadata={"step": "7"})
    main(["convert", str(tmp_path), str(tmp_path / "W.NPZ")])
    assert np.load(tmp_path / "W.NPZ")["w"].tolist() == [1, 1]
    assert capsys.readouterr().err == "Left out the metadata: step\n"
