"""What `save` writes, as each format's own reader sees it."""

import json
import tracemalloc

import jax
import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.torch
import tensorflow as tf
import torch

import interop
from interop import checkpoint, errors
from tests.checkpoint import support
from tests.checkpoint.support import assert_equal, random_array, weights
from tests.checkpoint.test_loading import resident_kilobytes
from tests.support import assert_same

READERS = {"safetensors": safetensors.torch.load_file, "npz": lambda path: dict(np.load(path))}


@pytest.mark.parametrize("suffix", READERS)
@pytest.mark.parametrize("dtype", [None, "float16"])
def test_any_framework_and_layout_comes_out_row_major(suffix, dtype, tmp_path, any_pieces):
    values = random_array((12, 10, 9))
    tied = torch.nn.Parameter(torch.from_numpy(values))
    records = np.zeros(300, [("flag", "u1"), ("value", "f4")])
    records["value"] = random_array(300)
    tree = weights() | {
        "tied": tied,
        "tied again": tied,
        "transposed": tied.permute(2, 0, 1),
        "fortran": np.asfortranarray(values),
        "reversed": values[::-1, ::2, ::-1],
        "broadcast": np.broadcast_to(values[0, 0], (70, 9)),
        "big-endian": values.astype(">f4"),
        "field": records["value"],
        "conjugate": torch.from_numpy(values + 1j).conj(),
        "jax": jax.numpy.asarray(values),
        "tensorflow": tf.Variable(values),
        "größe/1": np.float32(2),
    }
    checkpoint.save(path := tmp_path / f"w.{suffix}", tree, dtype=dtype)
    expected = {}
    for name, value in tree.items():
        array = support.to_numpy(value)
        is_cast = dtype and array.dtype.kind == "f" and array.ndim  # A scalar keeps its 32 bits.
        expected[name] = array.astype(dtype if is_cast else array.dtype.name)
    assert_equal(READERS[suffix](path), expected)
    assert list(checkpoint.open(path)) == list(tree)
    assert [file.name for file in tmp_path.iterdir()] == [path.name]


def test_every_type_of_safetensors_each_at_its_own_alignment(tmp_path, any_pieces):
    arrays = {name: random_array((7, 51), name) for name in support.SAFETENSORS_TYPES}
    checkpoint.save(tmp_path, arrays)
    assert_equal(safetensors.torch.load_file(tmp_path / "model.safetensors"), arrays)
    opened = checkpoint.open(tmp_path).values()
    assert all(tensor.is_aligned(tensor.dtype.itemsize) for tensor in opened)
    assert min(tensor.data_ptr for tensor in opened) % 64 == 0


def test_float4_is_packed(tmp_path, any_pieces):
    codes = random_array((30, 50), "uint8") & 15
    values = codes.view(ml_dtypes.float4_e2m1fn)
    pairs = torch.from_numpy(codes[:, ::2] | codes[:, 1::2] << 4)
    tree = {"padded": values, "strided": np.asfortranarray(values), "cast": values.astype("f4")}
    tree["packed"] = pairs.view(torch.float4_e2m1fn_x2)
    checkpoint.save(tmp_path, tree, dtype="float4_e2m1fn")
    loaded = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert_equal({k: v.view(torch.uint8) for k, v in loaded.items()}, dict.fromkeys(tree, pairs))


def test_npy_holds_one_tensor_which_is_cast_whatever_its_kind(tmp_path, any_pieces):
    values = torch.arange(600).reshape(20, 30).T
    checkpoint.save(path := tmp_path / "w.npy", values, dtype="float32")
    assert_same(np.load(path), values.numpy().astype("f4"))
    checkpoint.save(path, {"only": np.array(True)})
    assert_same(np.load(path), np.array(True))


def test_nested_keys_are_joined_and_metadata_is_kept(tmp_path):
    one = np.ones(1)
    tree = {"blocks": [{"w": one, "bias": None}, (one,)], 3: one}
    checkpoint.save(f"{(folder := tmp_path / 'new/model-1.5')}/", tree, metadata={"step": "7"})
    with safetensors.safe_open(folder / "model.safetensors", "np") as file:
        assert file.keys() == ["3", "blocks.0.w", "blocks.1.0"]
        assert file.metadata().keys() == {"format", "step", "interop.tree"}
    assert checkpoint.open(folder).metadata == {"format": "pt", "step": "7"}


def test_shards_and_their_index(tmp_path):
    arrays = {
        name: random_array(size, seed=size)
        for name, size in zip("abcde", [9, 60, 5, 20, 1], strict=True)
    }
    checkpoint.save(tmp_path, arrays, max_shard_bytes=100)
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    names = [f"model-0000{number}-of-00004.safetensors" for number in (1, 2, 3, 3, 4)]
    assert index == {
        "metadata": {"total_size": 380},
        "weight_map": dict(zip(arrays, names, strict=True)),
    }
    shards = [safetensors.torch.load_file(file) for file in tmp_path.glob("*.safetensors")]
    assert_equal({name: tensor for shard in shards for name, tensor in shard.items()}, arrays)
    assert checkpoint.open(tmp_path).metadata == {"format": "pt"}


ONE = np.ones(1)


@pytest.mark.parametrize(
    ("name", "tree", "options", "error", "why"),
    [
        ("w.pt", {"w": ONE}, {}, errors.ArgumentError, "cannot save as .pt"),
        ("w.safetensors", ONE, {}, errors.ArgumentTypeError, "needs a name"),
        ("w.npy", [ONE, ONE], {}, errors.ArgumentError, "one tensor, not 2"),
        ("w.npz", {"a": {"b": ONE}, "a.b": ONE}, {}, errors.ArgumentError, "name 'a.b'"),
        ("w.npz", {"a\0b": ONE}, {}, errors.ArgumentError, "printable"),
        ("w.npz", {"w": ONE, "step": 3}, {}, errors.ArgumentTypeError, "'step': an int is not"),
        ("w", {"__metadata__": ONE}, {}, errors.ArgumentError, "reserves this name"),
        ("w", {"w": np.ones(1, "c16")}, {}, errors.DTypeError, "hold complex128; cast"),
        ("w", {"w": np.array(["a"])}, {}, errors.DTypeError, "string; save .* as a list"),
        ("w", {"w": ONE}, {"dtype": "float4_e2m1fn"}, errors.LayoutError, "whole bytes"),
        ("w", {"w": ONE}, {"dtype": "int8"}, errors.DTypeError, "casts only integer"),
        ("w", {"w": ONE + 1j}, {"dtype": {"c16": "f4"}}, errors.DTypeError, "imaginary"),
        ("w.npz", {"w": ONE}, {"dtype": "bfloat16"}, errors.DTypeError, "cannot hold bfloat16"),
        ("w", {"w": ONE}, {"metadata": {"a": 1}}, errors.ArgumentTypeError, "strings"),
        ("w.npz", {"w": ONE}, {"metadata": {"a": "b"}}, errors.ArgumentError, "takes no metadata="),
        ("w", {"w": ONE}, {"max_shard_bytes": "5GB"}, errors.ArgumentError, "positive number"),
        ("w", {"w": torch.eye(2).to_sparse()}, {}, errors.UnsupportedSourceError, "'w'.*sparse"),
    ],
)
def test_what_cannot_be_saved_is_named_and_nothing_is_left(
    name, tree, options, error, why, tmp_path
):
    with pytest.raises(error, match=why):
        checkpoint.save(tmp_path / name, tree, **options)
    assert not list(tmp_path.iterdir())


def test_memory_is_bounded_even_for_a_source_that_is_a_mapped_file(tmp_path):
    tracemalloc.start()
    try:
        values = np.broadcast_to(np.arange(4096, dtype="f8"), (2048, 4096))
        checkpoint.save(first := tmp_path / "a.npy", values, dtype="float32")
        mapped, resident = checkpoint.open(first)["a"], []
        watch = lambda *_: resident.append(resident_kilobytes(first)) if len(resident) < 3 else 0  # noqa: E731
        checkpoint.save(tmp_path / "b.npy", mapped, dtype="float16", progress=watch)
        assert resident_kilobytes(first) < 4096 and max(resident) < 8192
        loaded = checkpoint.load(tmp_path / "b.npy", dtype="int8")
        assert tracemalloc.get_traced_memory()[1] < loaded.nbytes + (6 << 20)
    finally:
        tracemalloc.stop()
    assert interop.asarray(loaded)[-1, :3].tolist() == [0, 1, 2]


def test_scaled_values_are_decoded_as_they_are_written(tmp_path, any_pieces):
    codes, scales = random_array((50, 70), "int8"), random_array((4, 5))
    checkpoint.save(path := tmp_path / "w.safetensors", {"codes": codes, "scales": scales})
    with checkpoint.open(path) as opened:
        tree = {"w": interop.scaled(opened["codes"], opened["scales"], block=(16, 16))}
        checkpoint.save(path, tree, dtype="float16", fsync=False)
    expected = (codes.astype("f4") * scales.repeat(16, 0).repeat(16, 1)[:50, :70]).astype("f2")
    assert_equal(READERS["safetensors"](path), {"w": expected})
    interop.copy(filled := {"w": np.zeros((50, 70), "f2")}, tree)
    assert_equal(filled, {"w": expected})


def test_which_readers_take_a_tensor_under_each_of_its_names(tmp_path):
    def tied():
        model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5, bias=False))
        model[1].weight = model[0].weight
        return model

    checkpoint.save(path := tmp_path / "w.safetensors", state := tied().state_dict())
    by_copy, by_torch, lenient, by_one_name = models = [tied() for _ in range(4)]
    interop.copy(by_copy.state_dict(), checkpoint.open(path))
    by_torch.load_state_dict(safetensors.torch.load_file(path))
    with pytest.raises(RuntimeError, match=r"Unexpected key.*1\.weight"):
        safetensors.torch.load_model(tied(), path)
    safetensors.torch.load_model(lenient, path, strict=False)
    checkpoint.save(path, {"0.weight": state["0.weight"]}, fsync=False)
    safetensors.torch.load_model(by_one_name, path)
    for model in models:
        assert_equal(model.state_dict(), state)
