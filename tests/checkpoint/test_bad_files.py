"""A bad file gets an error with its path and the cause."""

import gzip
import os
import random
import zipfile

import numpy as np
import pytest

from interop import checkpoint, errors
from tests.checkpoint import parsers, support
from tests.checkpoint.support import WRITERS, entry, raw_safetensors


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def assert_refused(path, why, error=errors.FormatError):
    for read in (checkpoint.load, checkpoint.open):
        with pytest.raises(error, match=f"^{path}: .*{why}"):
            read(path)


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><title>404</title>", "web page"),
        (b"<html><body>Forbidden", "web page"),
        (b"Entry not found", "starts with b'Entry not found'"),
        (b"GGUF\3\0\0\0" + bytes(16), "GGUF"),
        (gzip.compress(b"a"), "gzip"),
        (bytes(1000), "zeros"),
        (raw_safetensors(b"{"), "not valid JSON"),
        (raw_safetensors(b'{"\xff": 1}'), "not valid JSON"),
        (raw_safetensors(b" []"), "not a JSON object"),
        (raw_safetensors({"__metadata__": {"a": 1}}), "strings to strings"),
        (raw_safetensors({"w": []}), "'w': its entry"),
        (raw_safetensors({"w": entry("F33", [1], 0, 4)}, bytes(4)), "'F33' is unknown"),
        (raw_safetensors({"w": entry("U8", [-1], 0, 1)}, bytes(1)), "shape"),
        (raw_safetensors({"w": entry("U8", [True], 0, 1)}, bytes(1)), "shape"),
        (raw_safetensors({"w": entry("U8", [0, 2**62, 2], 0, 0)}), "overflows"),
        (raw_safetensors({"w": entry("F32", [2], 0, 4)}, bytes(4)), "takes 8 bytes"),
        (raw_safetensors({"w": entry("F4", [3], 0, 2)}, bytes(2)), "takes 1.5 bytes"),
        (raw_safetensors({"w": entry("U8", [1], -1, 0)}), "data_offsets"),
        (raw_safetensors({"w": entry("U8", [1], 1, 2)}, bytes(2)), "follows a gap"),
        (raw_safetensors(dict.fromkeys("ab", entry("U8", [1], 0, 1)), bytes(1)), "overlaps"),
        (raw_safetensors({"w": entry("U8", [1], 0, 1)}, bytes(3)), "2 bytes follow"),
        (raw_safetensors({"w": entry("U8", [2**50], 0, 2**50)}), "cut off"),
        (b"\x93NUMPY\x09\0" + bytes(99), "version"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_is_named(data, why, path):
    path.write_bytes(data)
    assert_refused(path, why)


@pytest.mark.parametrize("kind", [*WRITERS, "npy"])
def test_a_download_that_is_cut_off_anywhere(kind, path):
    if kind == "npy":
        support.write_npz(path, {"arr": np.ones(30)}, np.save)
    else:
        WRITERS[kind](path, {"a": np.ones(30), "b": np.ones(3)})
    size = path.stat().st_size
    for length in [size - 1, *range(size - 2, 0, -37), 1]:
        os.truncate(path, length)
        assert_refused(path, "cut off")


@pytest.mark.parametrize("kind", ["npz", "compressed npz"])
@pytest.mark.parametrize("dtype", [None, "float64"])
def test_a_flipped_bit_in_an_npz_file(kind, dtype, path, any_pieces):
    WRITERS[kind](path, {"w": support.random_array(9000)})
    data = bytearray(path.read_bytes())
    data[30_000] ^= 1
    path.write_bytes(data)
    with pytest.raises(errors.FormatError, match=rf"^{path}: member 'w\.npy' is damaged"):
        checkpoint.load(path, dtype=dtype)


@pytest.mark.parametrize("kind", ["npy", "npz", "torch", "legacy torch"])
def test_several_saves_in_one_file(kind, path):
    if kind == "npy":
        support.write_npz(path, {"arr": np.ones(3)}, np.save)
    else:
        WRITERS[kind](path, {"a": np.ones(3)})
    path.write_bytes((one := path.read_bytes()) * 2)
    assert_refused(path, "several saves")
    if kind in ("npy", "legacy torch"):
        path.write_bytes(one + np.ones(1).tobytes())
        assert_refused(path, "8 bytes follow")


def test_zip_files_that_are_no_checkpoints(path):
    support.write_npz(path, {})
    assert checkpoint.load(path) == {}
    support.write_npz(path, {"w": np.ones(2)})
    support.rezip(path, compression=zipfile.ZIP_BZIP2)
    assert_refused(path, "not by deflate")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("notes.txt", "hello")
    assert_refused(path, "neither")
    with zipfile.ZipFile(path, "w") as archive:
        for folder in ("best", "last"):
            archive.writestr(f"{folder}/data.pkl", b"\x80\2N.")
    assert_refused(path, "several of torch's archives: best, last")


def test_the_limits(path, monkeypatch):
    path.write_bytes((10**8 + 1).to_bytes(8, "little") + b"{")
    assert_refused(path, "over the limit of 100,000,000", errors.LimitError)
    path.write_bytes(raw_safetensors(b'{"w":' + b"[" * 100_000))
    assert_refused(path, "nests too deeply", errors.LimitError)
    path.write_bytes(raw_safetensors({"w": entry("U8", [1] * 65, 0, 1)}, b"a"))
    assert_refused(path, "65 axes", errors.LimitError)
    monkeypatch.setattr("interop.checkpoint.limits.MAX_TENSORS", 5)
    for write in WRITERS.values():
        write(path, support.weights())
        assert_refused(path, "more than 5 tensors", errors.LimitError)


def test_paths_that_are_not_files(path, tmp_path):
    with pytest.raises(errors.MissingFileError, match=str(path)):
        checkpoint.load(path)
    path.symlink_to("gone")
    with pytest.raises(errors.MissingFileError, match="link's target"):
        checkpoint.load(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert_refused(tmp_path / "pipe", "not a regular file")
    with pytest.raises(errors.ArgumentTypeError, match="not an int"):
        checkpoint.load(0)


def test_mutated_files_load_alike_by_both_routes_or_get_a_format_error(tmp_path):
    """A short, seeded run of what `make fuzz` does."""
    rng, seeds, outcomes = random.Random(0), list(parsers.seeds(tmp_path)), []
    assert all(parsers.check(seed, tmp_path) for seed in seeds)
    for seed in seeds * 60:
        data = bytearray(seed)
        for _ in range(rng.choice([1, 1, 3])):
            at = rng.randrange(1, len(data))
            data[at : at + 1] = rng.choice([b"", b"\0", b"\xff", b"9", rng.randbytes(1)])
        outcomes.append(parsers.check(bytes(data), tmp_path))
    assert 0.05 < sum(outcomes) / len(outcomes) < 0.9
