"""A flipped bit in a zip file is an error, by whichever route its values are read."""

import zipfile

import numpy as np
import pytest
import torch

import interop
from interop import checkpoint, errors
from tests.checkpoint.support import (
    WRITERS,
    assert_equal,
    flip_a_bit,
    random_array,
    recorded_reads,
    rezip,
)

VALUES = {"a": random_array(30), "w": random_array(3000, seed=1), "z": random_array(7, seed=2)}
ROUTES = {
    "load": lambda path: checkpoint.load(path),
    "cast": lambda path: checkpoint.load(path, dtype="float64"),
    "map": lambda path: checkpoint.load(path, copy=False),
    "convert": lambda path: interop.convert(checkpoint.open(path), "torch"),
    "slice": lambda path: checkpoint.open(path)["w"][:3],
    "save": lambda path: checkpoint.save(path.with_name("out"), checkpoint.open(path)),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt"


def damage(path, values, at):
    flip_a_bit(path, path.read_bytes().index(values.tobytes()) + at)


@pytest.mark.parametrize("kind", ["torch", "npz"])
@pytest.mark.parametrize("route", ROUTES)
def test_every_route_checks(kind, route, path, any_pieces):
    for at in (0, 7001, 11_999):
        WRITERS[kind](path, VALUES)
        ROUTES[route](path)
        damage(path, VALUES["w"], at)
        with pytest.raises(errors.FormatError, match=r"model\.pt: member .* checksum is wrong"):
            ROUTES[route](path)


def test_a_model_is_left_alone_and_what_is_whole_can_still_be_read(path):
    WRITERS["torch"](path, VALUES)
    damage(path, VALUES["w"], 5)
    model = {name: np.zeros_like(array) for name, array in VALUES.items()}
    with pytest.raises(errors.FormatError, match="verify=False"):
        interop.copy(model, checkpoint.open(path))
    assert not any(array.any() for array in model.values())
    assert_equal(checkpoint.load(path, keys=["a", "z"]), {name: VALUES[name] for name in "az"})
    for read in (checkpoint.load, checkpoint.open):
        assert_equal(read(path, verify=False), torch.load(path))


def test_views_that_overlap_and_leave_gaps_in_their_storage(path, any_pieces):
    base = torch.from_numpy(VALUES["w"])
    torch.save(views := {"a": base[100:900], "b": base[500:2000:3], "c": base[2500:2501]}, path)
    whole = path.read_bytes()
    assert_equal(checkpoint.load(path), views)
    for at in (0, 2400, 9000, 11_999):
        path.write_bytes(whole)
        damage(path, VALUES["w"], at)
        with pytest.raises(errors.FormatError, match="checksum"):
            checkpoint.load(path)


def test_the_start_of_a_compressed_storage(path):
    torch.save({"w": torch.from_numpy(values := random_array(50_000, "uint8"))[:10]}, path)
    rezip(path, compression=zipfile.ZIP_DEFLATED)
    assert checkpoint.load(path)["w"].tolist() == values[:10].tolist()
    damage(path, values[:10], 3)  # Deflate stores random bytes as they are.
    for route in ("load", "slice"):
        with pytest.raises(errors.FormatError, match="is damaged"):
            ROUTES[route](path)


def test_a_flipped_bit_in_the_pickle_or_an_arrays_header(path):
    torch.save({"epoch": 0x12345678}, path)
    damage(path, np.int32(0x12345678), 0)
    with pytest.raises(errors.FormatError, match=r"data\.pkl' is damaged"):
        checkpoint.open(path)
    WRITERS["npz"](path, VALUES)
    path.write_bytes(path.read_bytes().replace(b"(3000,)", b"(2000,)"))
    with pytest.raises(errors.FormatError, match=r"w\.npy' is damaged"):
        checkpoint.load(path)


def test_no_byte_is_read_twice_for_its_checksum(path, monkeypatch):
    WRITERS["torch"](path, {"w": (values := random_array(1 << 18))})
    opened = checkpoint.open(path)
    for read in (lambda: checkpoint.load(path), lambda: (opened["w"], opened["w"])):
        with recorded_reads(monkeypatch) as reads:
            read()
        assert sum(size for _, size in reads) // values.nbytes == 1
