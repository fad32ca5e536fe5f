"""`copy` between two trees."""

import collections
import dataclasses
import os
from argparse import Namespace
from types import MappingProxyType

import jax
import numpy as np
import pytest
import safetensors.torch
import tensordict
import torch

import interop
from interop import checkpoint, errors
from interop.api import ties
from tests.checkpoint.support import assert_equal, flip_a_bit, random_array, recorded_reads
from tests.support import assert_same


def tied_model(seed):
    torch.manual_seed(seed)
    layers = torch.nn.Embedding(50, 8), torch.nn.LayerNorm(8), torch.nn.Linear(8, 50)
    layers[2].weight = layers[0].weight
    return torch.nn.Sequential(*layers)


@pytest.fixture(params=["in memory", "from a file"])
def as_source(request, tmp_path, small_pieces):
    def through_a_file(tree):
        checkpoint.save(tmp_path, tree, fsync=False)
        return checkpoint.open(tmp_path)

    return through_a_file if request.param == "from a file" else lambda tree: tree


def test_a_model_is_filled_in_place_from_a_file_that_omits_a_tied_name(tmp_path, any_pieces):
    trained, model, tokens = tied_model(0), tied_model(1), torch.arange(50)
    safetensors.torch.save_model(trained, tmp_path / "model.safetensors")
    with checkpoint.open(tmp_path) as opened:
        assert len(opened) == len(model.state_dict()) - 1
        assert interop.copy(model.state_dict(), opened) is None
    assert torch.equal(model(tokens), trained(tokens))


def test_nested_and_dotted_names_match_across_frameworks_types_and_layouts(as_source):
    values = random_array((30, 20))
    dst = {"a": [{"w": torch.zeros(20, 30).T}, np.zeros((30, 40))[:, ::2]], "n": np.zeros((), "i1")}
    src = {"a.0.w": jax.numpy.asarray(values), "a": {1: values}, "n": np.int64(300)}
    interop.copy(dst, as_source(src), saturate=True)
    assert_same(dst["a"][0]["w"].numpy(), values)
    assert_same(dst["a"][1], values.astype("f8"))
    assert dst["n"] == 127


def test_every_difference_is_reported_before_the_first_write(as_source):
    dst = {name: np.zeros((2, 3)) for name in ("fine", "absent", "turned", "row")}
    src = {
        "fine": np.ones((2, 3)),
        "turned": np.ones((3, 2)),
        "row": np.ones(3),
        "more": np.ones(1),
    }
    for strict in (True, False):
        with pytest.raises(errors.MismatchError, match=r"(?s)absent.*more.*turned.*row") as caught:
            interop.copy(dst, as_source(src), strict=strict)
    assert (caught.value.missing, caught.value.unexpected) == (["absent"], ["more"])
    assert caught.value.wrong_shapes[1] == "row is (3,), and must be (2, 3)"
    del src["turned"], src["row"]
    with pytest.raises(errors.MismatchError, match="strict=False"):
        interop.copy(dst, as_source(src))
    assert not dst["fine"].any()
    missing, unexpected = interop.copy(dst, as_source(src), strict=False)
    assert (missing, unexpected) == (["absent", "turned", "row"], ["more"])
    assert dst["fine"].all() and not dst["absent"].any()


@pytest.mark.parametrize(
    ("last", "error"),
    [
        (jax.numpy.zeros(2), errors.ReadOnlyError),
        (torch.zeros(2, requires_grad=True), errors.ReadOnlyError),
        (torch.zeros(1).expand(2), errors.LayoutError),
        (torch.empty(2, device="meta"), errors.UnsupportedSourceError),
    ],
)
def test_a_leaf_that_cannot_be_written_is_named_before_the_first_write(last, error, as_source):
    dst = {"first": np.zeros(2), "last": last}
    with pytest.raises(error, match="at 'last'"):
        interop.copy(dst, as_source(dict.fromkeys(dst, np.ones(2))))
    assert not dst["first"].any()


def test_autograd_is_told_of_the_write(as_source):
    weight = torch.ones(3000, requires_grad=True)
    loss = (weight * weight).sum()
    with torch.no_grad():
        interop.copy({"w": weight}, as_source({"w": np.zeros(3000, "f2")}))
    assert not weight.any()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_only_a_destination_over_the_same_elements_counts_as_filled(as_source):
    whole, empty = np.zeros((4, 6)), np.zeros(0)
    dst = {"w": whole[:2], "t": whole[:2].T, "flat": whole[:2].ravel(), "rest": whole[2:]}
    dst |= {"all": whole, "empty": empty, "empty too": empty[:]}
    result = interop.copy(dst, as_source({"w": np.ones((2, 6)), "empty": empty}), strict=False)
    assert result.missing == ["rest", "all", "empty too"]


VIEWS = {
    "itself": lambda w: w,
    "transposed": lambda w: w.T,
    "flat": lambda w: w.reshape(-1),
    "reversed": lambda w: w[::-1],
    "last rows": lambda w: w[20:],
    "last column": lambda w: w[:, -1],
    "last element": lambda w: w[-1, -1, ...],
    "as integers": lambda w: w.view("i4"),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_destinations_that_share_memory_need_sources_that_agree(view, as_source, monkeypatch):
    monkeypatch.setattr(ties, "_COMPARED_BYTES", 1000)
    values, weight = np.arange(1500, dtype="f4").reshape(30, 50), np.zeros((30, 50), "f4")
    values[0, 0] = np.nan
    (other := values.copy())[-1, -1] += 1
    dst = {"first": np.zeros(1), "emb": weight, "head": view(weight)}
    src = {"first": np.ones(1), "emb": values.astype("f8")}
    for strict in (True, False):
        with pytest.raises(errors.MismatchError, match=r"different values.*: emb and head"):
            interop.copy(dst, as_source(src | {"head": view(other)}), strict=strict)
    assert not weight.any() and not dst["first"].any()
    interop.copy(dst, as_source(src | {"head": view(values).copy()}))
    assert_same(weight, values)


def test_an_untied_checkpoint_does_not_fill_a_tied_model(as_source):
    state = {name: value.clone() for name, value in tied_model(0).state_dict().items()}
    interop.copy((model := tied_model(1)).state_dict(), as_source(state))
    assert model[2].weight.equal(state["0.weight"])
    state["2.weight"] += 1
    with pytest.raises(errors.MismatchError, match=r"0\.weight and 2\.weight"):
        interop.copy(model.state_dict(), as_source(state))


def test_interleaved_destinations_are_not_tied(as_source):
    matrix = np.zeros((3, 2))
    interop.copy(list(matrix.T), as_source({"0": np.ones(3), "1": np.full(3, 2)}))
    assert matrix.tolist() == [[1, 2]] * 3


def test_scaled_sources_of_tied_destinations_are_compared_as_decoded(monkeypatch):
    monkeypatch.setattr(ties, "_COMPARED_BYTES", 16)
    weight, codes = np.zeros((4, 2)), np.arange(8, dtype="i1").reshape(4, 2)
    scale = np.array([[1], [2]], "f4")
    dst, first = {"a": weight, "b": weight.T}, interop.scaled(codes, scale, block=(2, 2))
    with pytest.raises(errors.MismatchError, match="a and b"):
        interop.copy(dst, {"a": first, "b": interop.scaled(codes.T, 1)})
    with pytest.raises(errors.MismatchError, match="a and b"):
        interop.copy({"a": weight, "b": weight}, {"a": first, "b": interop.scaled(codes, 1)})
    interop.copy(dst, {"a": first, "b": interop.scaled(codes.T, scale.T, block=(2, 2))})
    assert weight.tolist() == [[0, 1], [2, 3], [8, 10], [12, 14]]


@pytest.mark.parametrize("strict", [True, False])
def test_trees_with_no_name_in_common_are_refused(strict, as_source):
    with pytest.raises(errors.MismatchError, match="No name is in both") as caught:
        interop.copy({"w": np.zeros(1)}, as_source({"module.w": np.ones(1)}), strict=strict)
    assert (caught.value.missing, caught.value.unexpected) == (["w"], ["module.w"])
    with pytest.raises(errors.MismatchError, match="No name is in both"):
        interop.copy({"w": np.zeros(1), "b": None}, {"b": None}, strict=strict)
    assert not any(interop.copy({}, {}, strict=strict) or ())


@pytest.mark.parametrize("from_a_file", [False, True])
def test_plain_values_are_filled(from_a_file, tmp_path):
    def state(step):
        weight = torch.nn.Parameter(torch.ones(2))
        optimizer = torch.optim.Adam([weight], lr=0.1 + step, betas=(0.5, step / 10))
        return {
            "w": torch.full((2,), step),
            "groups": optimizer.state_dict()["param_groups"],
            "args": Namespace(step=step, name=f"run {step}"),
            "losses": [0.5] * step,
            "best": step or None,
        }

    torch.save(state(3), tmp_path / "last.pt")
    with checkpoint.open(tmp_path / "last.pt") as stored:
        src = stored if from_a_file else state(3)
        assert interop.copy(dst := state(0), src) is None
        assert dst["losses"] is not src["losses"]
    assert dst.pop("w").tolist() == [3, 3]
    assert dst == {name: value for name, value in state(3).items() if name != "w"}


def test_numbers_and_tensors_of_no_axes_fill_each_other(as_source):
    dst = {"step": 0, "loss": np.float32(0), "sizes": [0, 0]}
    src = {"step": torch.tensor(2**60 + 1), "loss": np.array(0.5, "f4")}
    src["sizes"] = [np.array(1), np.array(2)]
    interop.copy(dst, as_source(src))
    assert dst == {"step": 2**60 + 1, "loss": 0.5, "sizes": [1, 2]}
    assert (type(dst["step"]), type(dst["loss"])) == (int, np.float32)
    interop.copy({"sizes": (sizes := [np.zeros(()), np.zeros(())])}, {"sizes": [3, 4]})
    assert sizes == [3, 4]
    with pytest.raises(errors.MismatchError, match=r"step is \(2,\), and must be \(\)"):
        interop.copy({"step": 0}, as_source({"step": np.ones(2)}))


@pytest.mark.parametrize(
    "make",
    [
        collections.namedtuple("State", "w step"),
        dataclasses.make_dataclass("State", ["w", "step"], frozen=True),
        lambda w, step: MappingProxyType({"w": w, "step": step}),
    ],
)
def test_a_plain_value_that_cannot_be_changed_is_unmatched(make):
    dst = make(np.zeros(1), 0)
    with pytest.raises(errors.MismatchError, match=r"step, as its \w+ cannot be changed"):
        interop.copy(dst, make(np.ones(1), 3))
    assert interop.copy(dst, make(np.ones(1), 3), strict=False) == (["step"], [])
    assert interop.copy(dst, make(np.ones(1), 0)) is None


def test_a_plain_value_in_a_container_that_is_made_anew_is_unmatched():
    class Trainer:
        step = 0

    interop.register_container(Trainer, lambda t: ({"state": {"step": t.step}}, None), max)
    with pytest.raises(errors.MismatchError, match=r"state\.step"):
        interop.copy(Trainer(), {"state.step": 3})


def test_plain_values_are_written_only_if_all_is_well():
    shared = dataclasses.make_dataclass("Counter", ["step"])(0)
    with pytest.raises(errors.MismatchError, match=r"a\.step and b\.step"):
        interop.copy({"a": shared, "b": shared}, {"a.step": 1, "b.step": 2})
    with pytest.raises(errors.ReadOnlyError):
        interop.copy({"a": shared, "w": jax.numpy.ones(1)}, {"a.step": 1, "w": np.ones(1)})
    assert shared.step == 0
    interop.copy({"a": shared, "b": shared}, {"a.step": 1, "b.step": 1})
    assert shared.step == 1


def test_an_object_that_is_not_walked_is_unmatched():
    dst = {"w": np.zeros(1), "model": (model := torch.nn.Linear(1, 1))}
    src = {"w": np.ones(1), "model": torch.nn.Linear(1, 1)}
    with pytest.raises(errors.MismatchError, match=r"(?s)model, as a Linear.*state_dict"):
        interop.copy(dst, src)
    assert interop.copy(dst, src, strict=False) == (["model"], []) and dst["model"] is model
    assert interop.copy(dst, {"w": np.ones(1)}, strict=False) == (["model"], [])
    assert interop.copy({"w": np.zeros(1)}, src, strict=False) == ([], ["model"])
    assert interop.copy(dst, src | {"model": model}) is None


def test_leaves_that_are_no_tensors():
    dst = {"step": np.zeros((), int), "name": "kept", "w": np.zeros(1), "bias": None}
    result = interop.copy(dst, {"step": 3, "w": None, "lr": 0.1, "mask": None}, strict=False)
    assert result == (["name", "w"], ["lr"]) and (dst["step"], dst["name"]) == (3, "kept")
    with pytest.raises(errors.ArgumentTypeError, match="source must be a container"):
        interop.copy(dst, np.ones(1))
    with pytest.raises(errors.ArgumentTypeError, match="list is not a tensor"):
        interop.copy([1.0], [np.ones(())])


def test_renamed_and_sliced_views_of_a_file_are_read_and_not_faulted_in(tmp_path, monkeypatch):
    checkpoint.save(path := tmp_path / "w.safetensors", {"w": (values := random_array((100, 50)))})
    dst = {"part": np.zeros((50, 10), "f4"), "other": np.zeros(1)}
    with checkpoint.open(path) as opened:
        src = {"part": opened["w"][20:30].T, "other": np.ones(1)}
    with recorded_reads(monkeypatch) as reads:
        interop.copy(dst, src)
    assert [size for _, size in reads] == [2000]
    assert_equal(dst, expected := {"part": values[20:30].T, "other": np.ones(1)})

    os.link(path, old := tmp_path / "old")
    checkpoint.save(path, {"w": np.zeros((100, 50), "f4")}, fsync=False)
    dst["part"][:] = 0
    interop.copy(dst, src)  # Only the map still has the old values.
    assert_equal(dst, expected)
    with checkpoint.open(old) as opened, pytest.raises(errors.FormatError, match="shrank"):
        src = dict(opened)
        os.truncate(old, 100)
        interop.copy({"w": np.zeros((100, 50))}, src)


@pytest.mark.parametrize("make", [np.array, torch.tensor, interop.asarray])
def test_leaves_can_change_places(make):
    layers = [make([float(i)]) for i in range(3)]
    interop.copy(layers, [layers[2], layers[0], layers[1]])
    assert [layer.tolist() for layer in layers] == [[2], [0], [1]]


def test_a_container_that_makes_its_values_anew_is_no_destination(tmp_path):
    np.savez(tmp_path / "w.npz", a=np.zeros((2, 2)))
    lazy = tensordict.lazy_stack([tensordict.TensorDict({"a": torch.zeros(2)}) for _ in range(2)])
    with np.load(tmp_path / "w.npz") as file:
        for destination in (file, lazy):
            with pytest.raises(errors.ReadOnlyError, match="only a copy"):
                interop.copy(destination, {"a": np.ones((2, 2))})


def test_a_damaged_npz_does_not_fill_a_model_in_silence(tmp_path):
    np.savez(path := tmp_path / "w.npz", a=np.arange(100_000, dtype="f4"))
    flip_a_bit(path, 5003)
    with checkpoint.open(path) as stored, pytest.raises(errors.FormatError, match="checksum"):
        interop.copy({"a": torch.zeros(100_000)}, stored)


def test_destinations_that_overlap_and_cannot_be_compared_are_refused():
    whole = np.zeros(4, ">i2")
    with pytest.raises(ValueError, match="'whole' shares part of its memory"):
        interop.copy(
            {"whole": whole, "half": whole[:2]}, {"whole": np.ones(4), "half": np.zeros(2)}
        )
    assert not whole.any()
    interop.copy({"even": whole[::2], "odd": whole[1::2]}, {"even": np.ones(2), "odd": np.zeros(2)})
    assert whole.tolist() == [1, 0, 1, 0]
