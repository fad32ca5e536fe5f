"""`copy` between two trees."""

import os

import jax
import numpy as np
import pytest
import safetensors.torch
import tensordict
import torch

import interop
from interop import checkpoint, errors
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


@pytest.mark.parametrize("second", [slice(None), slice(1000, None)])
def test_destinations_that_overlap_are_written_in_order(second, as_source):
    memory = np.zeros(3000)
    dst = {"b": memory, "a": memory[second]}
    interop.copy(dst, as_source({"a": np.ones_like(dst["a"]), "b": np.full(3000, 2.0)}))
    assert set(memory[second]) == {1} and set(memory[: second.start or 0]) <= {2}


def test_leaves_that_are_no_tensors():
    dst = {"step": np.zeros((), int), "name": "kept", "w": np.zeros(1)}
    assert interop.copy(dst, {"step": 3, "w": None, "lr": 0.1}, strict=False) == (["w"], [])
    assert (dst["step"], dst["name"]) == (3, "kept")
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
        os.truncate(old, 100)
        interop.copy({"w": np.zeros((100, 50))}, opened)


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
