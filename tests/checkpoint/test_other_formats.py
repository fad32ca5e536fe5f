"""Formats that we do not read are named, in files that their own libraries wrote."""

import io
import tarfile

import flax.serialization
import numpy as np
import onnx
import orbax.checkpoint
import pytest

from interop import checkpoint, errors


def assert_named(why, *paths):
    for path in paths:
        with pytest.raises(errors.FormatError, match=why):
            checkpoint.load(path)


@pytest.mark.parametrize("producer", ["", "pytorch"])
def test_onnx(producer, tmp_path):
    weights = [onnx.numpy_helper.from_array(np.ones(3), "w")]
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], weights))
    if producer:
        model.producer_name = producer
    onnx.save(model, file := tmp_path / "model.onnx")
    assert_named("ONNX", file, tmp_path)


@pytest.mark.parametrize("count", [1, 20])
def test_flax_msgpack(count, tmp_path):
    state = {f"layer_{i}": {"kernel": np.ones(2)} for i in range(count)}
    (file := tmp_path / "flax_model.msgpack").write_bytes(flax.serialization.to_bytes(state))
    assert_named("Flax's msgpack", file, tmp_path)


def test_orbax(tmp_path):
    with orbax.checkpoint.CheckpointManager(tmp_path) as manager:
        manager.save(7, args=orbax.checkpoint.args.StandardSave({"w": np.ones(2)}))
    item = tmp_path / "7" / "default"
    assert_named("Orbax", tmp_path, tmp_path / "7", item, item / "manifest.ocdbt")


@pytest.mark.parametrize(
    ("names", "why"), [("sys_info pickle tensors storages", "torch's oldest"), ("a.pt", "unpack")]
)
def test_tar_files(names, why, tmp_path):
    with tarfile.open(file := tmp_path / "resnet.pth", "w", format=tarfile.PAX_FORMAT) as archive:
        for name in names.split():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = 3, 0.5  # The fraction puts a PAX header first.
            archive.addfile(member, io.BytesIO(b"abc"))
    assert_named(why, file)
