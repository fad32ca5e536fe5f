"""What must hold for any file at all. The fuzzer and the seeded mutation test share it."""

import io
import math
import pickle
import warnings
import zipfile

import numpy as np

from interop import Tensor, checkpoint, errors
from interop.checkpoint.contents import leaves_of

MAX_INPUT = 4096
_STORAGE = bytes(range(24))


def _as_file(data):
    return data


def _as_torch_pickle(data):
    """Mutations of a whole zip file seldom get past its directory."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", data)
        for key in "012":
            archive.writestr(f"archive/data/{key}", _STORAGE)
    return file.getvalue()


def _as_safetensors_header(data):
    return len(data).to_bytes(8, "little") + data + _STORAGE


WRAPPERS = [_as_file, _as_torch_pickle, _as_safetensors_header]


def _described(tensors):
    return [(steps, t.dtype, t.shape, t.dtype == "bool" or t.tobytes()) for steps, t in tensors]


def _tensors(tree):
    return [(steps, leaf) for steps, leaf in leaves_of(tree) if isinstance(leaf, Tensor)]


def check(data, folder):
    """Whether the bytes loaded. The first chooses what they are a part of."""
    (path := folder / "input").write_bytes(WRAPPERS[sum(data[:1]) % len(WRAPPERS)](data[1:]))
    if not (shard := folder / "shard.npz").exists():
        np.savez(shard, w=np.ones(2))
    try:
        with warnings.catch_warnings(action="ignore"), checkpoint.open(path) as opened:
            mapped = _tensors(dict(opened))
            if sum(math.prod(tensor.shape) for _, tensor in mapped) > 1 << 20:
                return False
            read = _tensors(checkpoint.load(path, keys=lambda name: True))
    except (errors.FormatError, errors.MissingFileError) as error:
        assert str(folder) in str(error)
        return False
    assert repr(_described(read)) == repr(_described(mapped))  # A key may be NaN.
    return True


def seeds(folder):
    import argparse
    import collections
    import datetime

    import torch
    import torch.distributed.checkpoint as dcp

    from tests.checkpoint import support

    arrays = {"a": np.arange(3, dtype="f4"), "b": np.ones((2, 3), "i2")}
    for write in support.WRITERS.values():
        write(path := folder / "seed", arrays)
        yield b"\0" + path.read_bytes()
    for array in (np.ones((2, 3), ">f4", order="F"), np.array(True)):
        np.save(file := io.BytesIO(), array)
        yield b"\0" + file.getvalue()
    yield b'\0{"metadata": {}, "weight_map": {"w": "shard.npz"}}'
    with warnings.catch_warnings(action="ignore"):
        dcp.save({"a": [{"w": torch.ones(2, 3)}], "n": 1}, checkpoint_id=folder, no_dist=True)
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    metadata.storage_meta = None  # It has a random name.
    yield b"\0" + pickle.dumps(metadata)
    plain = [argparse.Namespace(a={1}), np.float32(2), np.ones(2), np.array(["a"]), b"a", 1j]
    tensors = [torch.ones(2, 3).T[1:], torch.ones(3, dtype=torch.complex64).conj()]
    tensors += [torch.zeros(24, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)]
    foreign = {datetime.date: collections.deque([datetime.date.min]), "a": np.array([None])}
    foreign |= {"meta": torch.nn.Parameter(torch.empty(1, device="meta")), "m": torch.nn.ReLU()}
    for protocol in (2, 5):
        for value in (tensors, foreign, {"w": torch.nn.Parameter(torch.ones(6)), (1, 2): plain}):
            torch.save(value, file := io.BytesIO(), pickle_protocol=protocol)
            yield b"\1" + zipfile.ZipFile(file).read("archive/data.pkl")
    header = {"__metadata__": {"a": "b"}, "a": support.entry("F4", [2, 4], 0, 4)}
    yield b"\2" + support.raw_safetensors(header | {"b": support.entry("F32", [5], 4, 24)})[8:]
