"""Objects in torch's files that only their own code could rebuild."""

import collections
import copy
import datetime
import enum
import io
import os
import pathlib
import pickle
import re

import numpy as np
import omegaconf
import pytest
import torch

import interop
from interop import checkpoint, errors
from interop.__main__ import main
from tests.checkpoint.support import assert_equal, write_index

pytestmark = pytest.mark.filterwarnings("ignore")
WEIGHTS = {"a": torch.arange(5.0), "b": torch.nn.Parameter(torch.ones(2, 3))}


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


class Callback:
    def __init__(self):
        self.best, self.itself = torch.tensor(0.5), self


class WithKeywords:
    def __getnewargs_ex__(self):
        return (), {"a": 1}


class Settings(dict): ...


class Steps(list): ...


class Tagged(torch.Tensor): ...


class Stage(enum.Enum):
    FIT = 1


def used_optimizer():
    (weight := torch.nn.Parameter(torch.ones(2))).sum().backward()
    (optimizer := torch.optim.Adam([weight])).step()
    return optimizer


def foreign_objects():
    """By a pattern for the name that each placeholder must have."""
    return {
        r"posix\.mkdir": MakesAFolder(),
        "PosixPath": pathlib.Path("runs/1"),
        r"datetime\.date": datetime.date(2026, 1, 1),
        "TorchVersion": torch.__version__,
        "DictConfig": omegaconf.OmegaConf.create({"lr": 0.1, "layers": [1, {"a": 2}]}),
        "Callback": Callback(),
        "Settings": Settings(a=torch.ones(1), b=2),
        "Steps": Steps([1, 2, 3]),
        "Stage": Stage.FIT,
        "deque": collections.deque([1]),
        "Adam": used_optimizer(),
        "Linear": torch.nn.Linear(1, 1),
        "Tagged": torch.ones(2).as_subclass(Tagged),
        "_rebuild_sparse_tensor": torch.eye(2).to_sparse(),
        "sparse": torch.nn.Parameter(torch.eye(2).to_sparse()),
        "_rebuild_qtensor": torch.quantize_per_tensor(torch.ones(2), 1.0, 0, torch.qint8),
        "qtensor": torch.quantize_per_tensor(torch.ones(3), 1.0, 0, torch.qint32),
        "_rebuild_meta_tensor": torch.empty(2, device="meta"),
        "bits8": torch.zeros(2, dtype=torch.uint8).view(torch.bits8),
        "NumPy value of type O": np.array([MakesAFolder()]),
        "NumPy value of type M8": np.datetime64("2026-01-01"),
        "mareconstruct": np.ma.masked_array([1, 2], [True, False]),
        "OrderedDict": collections.OrderedDict,
    }


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("is_zip", [True, False])
def test_each_is_named_and_never_run_and_the_rest_loads(is_zip, protocol):
    others = foreign_objects()
    if protocol == 5:
        others["WithKeywords"] = WithKeywords()
    state = {"others": others, "state_dict": WEIGHTS, "epoch": 3}
    torch.save(state, "a.ckpt", pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    loaded = checkpoint.load("a.ckpt", "torch")
    assert_equal(loaded["state_dict"], WEIGHTS)
    assert loaded["epoch"] == 3 and list(loaded["others"]) == list(others)
    for pattern, value in loaded["others"].items():
        assert type(value) is checkpoint.Placeholder and re.search(pattern, value.class_name)
    assert list(checkpoint.load("a.ckpt", keys=["state_dict"])) == ["state_dict"]
    with checkpoint.open("a.ckpt") as opened:
        assert list(opened) == ["state_dict", "epoch"]
        assert_equal(opened["state_dict"], WEIGHTS)
        with pytest.raises(errors.MissingKeyError, match="its own code"):
            opened["others"]
    assert not pathlib.Path("ran").exists()


def test_foreign_keys_and_factories_leave_the_values():
    by_key = {Callback: 1, Stage.FIT: 2, int: 3, torch.ones(1): 4, (Stage.FIT, 1): 5}
    counts = collections.defaultdict(Callback, a=1)
    torch.save({"by_key": by_key, "counts": counts, "set": {Stage.FIT}}, "a.pt")
    loaded = checkpoint.load("a.pt")
    assert list(loaded["by_key"].values()) == [1, 2, 3, 4, 5] and loaded["counts"] == {"a": 1}
    assert "Stage" in loaded["set"].pop().class_name


def test_keys_that_are_sets_or_hold_classes_leave_the_values():
    table = {frozenset("ab"): 1, (int, "a"): 2, "c": 3}
    torch.save({"w": torch.ones(2), "table": table}, file := io.BytesIO())
    loaded = checkpoint.load(file, "numpy")
    assert loaded["w"].tolist() == [1, 1]
    assert {repr(key): value for key, value in loaded["table"].items()} == {
        "<placeholder for builtins.frozenset>": 1,
        "<placeholder for builtins.tuple>": 2,
        "'c'": 3,
    }


def test_any_use_of_a_placeholder_raises():
    torch.save({"w": torch.ones(1), "root": pathlib.Path("a")}, "a.pt")
    loaded = checkpoint.load("a.pt")
    uses = [bool, len, list, float, os.fspath, pickle.dumps, lambda p: getattr(p, "name", "")]
    uses += [lambda p: p == "a", lambda p: p != "a", lambda p: p / "b", lambda p: 2 * p]
    uses += [lambda p: p["a"], lambda p: p(), lambda p: p >= "2.0", lambda p: "a" in p]
    for use in uses:
        with pytest.raises(errors.FormatError, match=r"placeholder for a pathlib\S*PosixPath"):
            use(loaded["root"])
    assert copy.deepcopy(loaded["root"]) is loaded["root"]
    assert interop.convert(loaded, "numpy")["root"] is loaded["root"]
    with pytest.raises(errors.InteropError, match="root"):
        checkpoint.save("b.safetensors", loaded)
    with pytest.raises(errors.InteropError, match="root"):
        interop.copy({"w": np.ones(1), "root": np.ones(1)}, loaded)


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_file_that_is_one_object_is_refused(is_zip):
    for name, value in {"Linear": torch.nn.Linear(1, 1), "mkdir": MakesAFolder()}.items():
        torch.save(value, "a.pt", _use_new_zipfile_serialization=is_zip)
        for read in (checkpoint.load, checkpoint.open):
            with pytest.raises(errors.FormatError, match=rf"a\.pt: it is nothing but .*{name}"):
                read("a.pt")
    assert not pathlib.Path("ran").exists()


def test_a_sparse_tensor_in_a_shard(tmp_path):
    torch.save({"w": torch.ones(1), "s": torch.eye(2).to_sparse()}, "one.bin")
    write_index(tmp_path, {"w": "one.bin", "s": "one.bin"}, "pytorch_model.bin")
    assert "sparse" in checkpoint.load(tmp_path)["s"].class_name


def test_the_commands_say_what_they_pass_over(capsys):
    torch.save({"model": WEIGHTS, "day": datetime.date.min}, "a.pt")
    main(["inspect", "a.pt"])
    assert "day (datetime.date) is passed over" in capsys.readouterr().out
    main(["convert", "a.pt", "a.safetensors"])
    assert "could rebuild: day (datetime.date)" in capsys.readouterr().err
    assert list(checkpoint.open("a.safetensors")) == ["model.a", "model.b"]
    torch.save({"model": torch.nn.Linear(1, 1), "epoch": 1}, "b.pt")
    with pytest.raises(SystemExit):
        main(["convert", "b.pt", "b.safetensors"])
    printed = capsys.readouterr().err
    assert "no tensors that can be read" in printed and "rebuild: model (torch.nn" in printed
