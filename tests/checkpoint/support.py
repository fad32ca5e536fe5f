"""Checkpoints made by their formats' own writers, and comparisons that do not use interop."""

import contextlib
import json
import os
import zipfile

import numpy as np
import safetensors.torch
import torch

from tests.support import assert_same, numpy_dtype

SAFETENSORS_TYPES = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16
    float32 float64 complex64 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz
    float8_e8m0fnu""".split()  # noqa: SIM905


def random_array(shape, dtype="float32", seed=0):
    """Floats are ordinary numbers, so that casts can be compared. Other types are random bits."""
    rng, dtype = np.random.default_rng(seed), numpy_dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.normal(size=shape) > 0)
    if dtype.kind in "fc" and dtype.itemsize > 1:
        return np.asarray(rng.normal(size=shape), dtype)
    data = rng.bytes(int(np.prod(shape)) * dtype.itemsize)
    return np.frombuffer(data, dtype).reshape(shape).copy()


def to_torch(array):
    raw = torch.from_numpy(np.frombuffer(array.tobytes() + bytes(16), np.uint8).copy())
    return raw[: array.nbytes].view(getattr(torch, array.dtype.name)).reshape(array.shape).clone()


def to_numpy(tensor):
    if not isinstance(tensor, torch.Tensor):
        return np.asarray(tensor)
    dense = (
        tensor.detach().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
    )
    raw = dense.reshape(-1).view(torch.uint8).numpy()
    return raw.view(numpy_dtype(str(tensor.dtype).removeprefix("torch."))).reshape(tensor.shape)


def assert_equal(actual, expected):
    """Two dicts have the same names, and tensors of the same types, shapes and bits."""
    assert sorted(actual) == sorted(expected)
    for name in expected:
        assert_same(to_numpy(actual[name]), to_numpy(expected[name]))


def weights(seed=0):
    return {
        "embed": random_array((37, 20), seed=seed),
        "layer.0.bias": random_array(5, "float16", seed),
        "layer.0.weight": random_array((3, 4, 5), "float64", seed),
        "steps": np.array(2**40 + 1 + seed),
        "nothing": np.zeros((0, 3), np.float32),
        "mask": random_array((9, 33), "bool", seed),
    }


def write_safetensors(path, arrays, metadata=None):
    safetensors.torch.save_file({k: to_torch(v) for k, v in arrays.items()}, path, metadata)


def write_torch(path, arrays, **options):
    with path.open("wb") as file:
        torch.save({name: to_torch(array) for name, array in arrays.items()}, file, **options)


def write_npz(path, arrays, save=np.savez):
    with path.open("wb") as file:
        save(file, **arrays)


def rezip(path, change=lambda name, data: data, compression=zipfile.ZIP_STORED):
    """Writes a zip file again. A member that becomes None is left out."""
    with zipfile.ZipFile(path) as old:
        members = {name: change(name, old.read(name)) for name in old.namelist()}
    with zipfile.ZipFile(path, "w", compression) as new:
        for name, data in members.items():
            if data is not None:
                new.writestr(name, data)


WRITERS = {
    "safetensors": write_safetensors,
    "npz": write_npz,
    "compressed npz": lambda path, arrays: write_npz(path, arrays, np.savez_compressed),
    "torch": write_torch,
    "compressed torch": lambda path, arrays: (
        write_torch(path, arrays),
        rezip(path, compression=zipfile.ZIP_DEFLATED),
    ),
    "legacy torch": lambda path, arrays: write_torch(
        path, arrays, _use_new_zipfile_serialization=False
    ),
}


def write_shards(folder, arrays, write=write_safetensors, name="model.safetensors"):
    stem, suffix = name.split(".")
    places = {
        key: f"{stem}-{i + 1:05}-of-{len(arrays):05}.{suffix}" for i, key in enumerate(arrays)
    }
    for key, shard in places.items():
        write(folder / shard, {key: arrays[key]})
    write_index(folder, places, name)
    return places


def write_index(folder, places, name="model.safetensors"):
    (folder / f"{name}.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))


def raw_safetensors(header, data=b"", padding=b""):
    text = (header if isinstance(header, bytes) else json.dumps(header).encode()) + padding
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


@contextlib.contextmanager
def recorded_reads(monkeypatch, before=lambda offset: None):
    """The offset and size of each read from a file."""
    reads, preadv = [], os.preadv

    def record(descriptor, buffers, offset):
        before(offset)
        reads.append((offset, len(buffers[0])))
        return preadv(descriptor, buffers, offset)

    with monkeypatch.context() as patch:
        patch.setattr(os, "preadv", record)
        yield reads


def flip_a_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)
