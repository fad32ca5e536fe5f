"""torch.save's two formats, and the pickles in them."""

import argparse
import collections
import pickle
import zipfile

import numpy as np
import pytest
import torch

import interop
from interop import checkpoint, errors
from tests.checkpoint.support import assert_equal, rezip, to_numpy
from tests.support import assert_same


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt"


@pytest.fixture(params=["zip", "legacy"])
def save(request, path):
    return lambda value, **options: torch.save(
        value, path, _use_new_zipfile_serialization=request.param == "zip", **options
    )


def views():
    base = torch.randn(4, 6, 5, 7, generator=torch.Generator().manual_seed(0))
    numbers, tagged = torch.view_as_complex(base.reshape(-1, 2)), torch.ones(2)
    tagged.note = "an attribute"
    return {
        "channels last": base.contiguous(memory_format=torch.channels_last),
        "slice": base[1:, ::2, 3],
        "transpose": base[2].permute(2, 0, 1),
        "expanded": base[0, 0, :1].expand(30, 7),
        "windows": base.reshape(-1).unfold(0, 60, 25),
        "scalar": base[3, 2, 1, 0],
        "empty": base[4:],
        "conjugate": numbers.clone().conj(),
        "negative": numbers.clone().conj().imag,
        "parameter": torch.nn.Parameter(base[0].clone()),
        "tagged": tagged,
    }


def test_strides_offsets_and_lazy_bits_are_honoured(save, path, any_pieces):
    save(expected := views())
    assert_equal(checkpoint.load(path, "torch"), expected)
    assert_equal(checkpoint.open(path), expected)
    assert_equal(checkpoint.load(path, "torch", copy=None), expected)


def test_ties_are_kept_unless_the_target_is_immutable(save, path):
    weight = torch.ones(40)
    save({"a": weight, "b": weight.detach(), "c": weight.clone()})
    for to, tied in (("torch", True), ("numpy", True), ("jax", False)):
        a, b, c = (interop.asarray(x) for x in checkpoint.load(path, to, dtype="float16").values())
        assert (a.data_ptr == b.data_ptr, a.data_ptr == c.data_ptr) == (tied, False)


PLAIN = {
    "numbers": [1, 2**80, 0.5, 1 + 2j, None, True, "é", b"\xff\0", b"", bytearray(b"ab")],
    "sets": ({1, "a"}, frozenset([(1, 2)]), set()),
    "counts": collections.Counter({30: 1, 60: 2}),
    "args": argparse.Namespace(lr=0.1, sizes=[1, 2], inner=argparse.Namespace()),
    "scalars": [np.float64(0.25), np.int32(-3), np.bool_(True), np.str_("hi"), np.str_("")],
    "type": np.dtype(">f4"),
    "empty": [{}, [], ()],
    (1, "key"): 2,
}


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_training_checkpoint_keeps_its_nesting_and_plain_data(protocol, save, path):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    model(torch.randn(4, 3)).sum().backward()
    optimizer.step()
    array = np.asfortranarray(np.arange(6, dtype=">i4").reshape(2, 3))
    others = [torch.Size([2, 3]), torch.device("cuda:3"), torch.bfloat16, np.array(["a", "bc"])]
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "plain": PLAIN}
    inside = argparse.Namespace(weight=torch.ones(2), array=array)
    save(state | {"others": others, "inside": inside}, pickle_protocol=protocol)

    loaded = checkpoint.load(path, "torch")
    assert loaded["plain"] == PLAIN
    assert list(map(type, loaded["plain"]["scalars"])) == list(map(type, PLAIN["scalars"]))
    assert loaded["others"][:3] == [(2, 3), "cuda:3", torch.bfloat16]
    assert loaded["others"][3].tolist() == ["a", "bc"]
    assert torch.equal(loaded["inside"].weight, inside.weight)
    assert loaded["inside"].array.tolist() == array.tolist()
    assert_equal(loaded["model"], state["model"])
    assert_equal(loaded["optimizer"]["state"][1], state["optimizer"]["state"][1])
    model.load_state_dict(loaded["model"])
    optimizer.load_state_dict(loaded["optimizer"])
    assert_equal(checkpoint.open(path)["model"], state["model"])


def test_keys_select_by_dotted_name_and_keep_the_nesting(path):
    one = torch.ones(1)
    torch.save({"model": {"a.w": one, "b": one}, "list": [one, one], "epoch": 3, "x": {}}, path)
    assert checkpoint.load(path, "torch", keys=["model.a.w", "list.1", "epoch"]) == {
        "model": {"a.w": one},
        "list": [None, one],
        "epoch": 3,
    }
    assert checkpoint.load(path, "torch", keys="model") == {"model": {"a.w": one, "b": one}}


def test_a_file_that_is_one_tensor_or_a_list(save, path):
    save(torch.arange(3))
    assert checkpoint.load(path, "numpy", dtype="float32").tolist() == [0.0, 1.0, 2.0]
    assert checkpoint.open(path)["model"].tolist() == [0, 1, 2]
    save([torch.arange(2), 5])
    assert checkpoint.load(path)[0].tolist() == [0, 1] and checkpoint.open(path)[1] == 5


def test_a_big_endian_file_saved_from_a_gpu(path, any_pieces):
    values = torch.arange(300).to(torch.bfloat16)
    torch.save({"w": values}, path)

    def change(name, data):
        if name.endswith("/data/0"):
            return np.frombuffer(data, "u2").byteswap().tobytes()
        return (
            b"big"
            if name.endswith("byteorder")
            else data.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:3")
        )

    rezip(path, change)
    assert_equal(torch.load(path, map_location="cpu"), {"w": values})
    assert_equal(checkpoint.load(path), {"w": values})
    assert_same(checkpoint.open(path)["w"].numpy(), to_numpy(values))


def test_a_file_with_no_checksums(path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(expected := {"w": torch.ones(3)}, path)
    finally:
        torch.serialization.set_crc32_options(True)
    assert_equal(checkpoint.load(path), expected)


@pytest.mark.parametrize(
    ("member", "data", "why"),
    [
        ("data/0", None, "storage '0' is missing"),
        ("data/0", bytes(12), "storage '0' has 12 bytes, and should have 16"),
        ("byteorder", b"middle", "byte order"),
    ],
)
def test_a_short_or_missing_storage_is_an_error(member, data, why, path):
    torch.save({"w": torch.ones(4)}, path)
    rezip(path, lambda name, old: data if name.endswith(member) else old)
    with pytest.raises(errors.FormatError, match=why):
        checkpoint.open(path)


class View:
    def __init__(self, *view):
        self.view = view

    def __reduce__(self):
        function, (storage, *_) = torch.ones(4).__reduce_ex__(2)
        return function, (storage, *self.view, False, None)


@pytest.mark.parametrize(
    "view",
    [
        *[(1, (4,), (1,)), (0, (3,), (2,)), (0, (2, 2), (2**62, 1)), (2**62, (), ())],
        *[(3, (2,), (-1,)), (-1, (1,), (1,)), (0, (-1,), (1,)), (0, (2,), ()), (0, (2.0,), (1,))],
        *[(0, (2**62, 4), (0, 0)), (0, (1,) * 65, (1,) * 65), (0, "ab", "ab")],
    ],
    ids=lambda view: str(view)[:40],
)
def test_a_view_cannot_reach_outside_its_storage(view, save, path):
    save({"before": torch.ones(99), "w": View(*view), "after": torch.ones(99)})
    with pytest.raises(errors.FormatError):
        checkpoint.open(path)


def test_a_small_file_cannot_fill_memory_with_repeats(path):
    torch.save({"w": torch.ones(1).expand(1 << 40)}, path)
    with pytest.raises(errors.LimitError, match="are overlapping views"):
        checkpoint.load(path)
    assert checkpoint.open(path)["w"][-2:].tolist() == [1, 1]


DOUBLING = b"".join(b"h\0h\0\x86q\0" for _ in range(60))
LONG_TEXT = b"X" + (9999).to_bytes(4, "little") + b"a" * 9999 + b"\x85q\1"


@pytest.mark.parametrize(
    ("program", "why"),
    [
        (b"})" + b"\x85" * 20_000 + b"Ns.", "a key"),
        (b")q\0" + DOUBLING + b"}h\0Ns.", "a key"),
        (b")q\0" + DOUBLING + b".", "values, which is the limit"),
        (b"]q\0h\0a.", "nest deeper"),
        (b"c__builtin__\nbytearray\n\x8a\6\0\0\0\0\0\1\x85R.", "expected a bytes"),
        (b"\x96" + (2**40).to_bytes(8, "little"), "over the limit"),
        (b"\x8e" + (2**20).to_bytes(8, "little"), "cut off"),
        (b"c_codecs\nencode\nq\0" + LONG_TEXT + b"h\0h\1R" * 99 + b".", "over and over"),
        (b"cargparse\nNamespace\nN}V__init__\nNs\x86b.", "sets the state"),
        (b"ctorch\nTensor\n)R.", "nothing but a torch.Tensor"),
        (b"(iposix\ngetpid\n.", "posix.getpid"),
        (b"\x82\1.", "extension"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pickle_cannot_crash_hang_or_exhaust_the_reader(program, why, path, monkeypatch):
    monkeypatch.setattr("interop.checkpoint.limits.MAX_VALUES", 5000)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80\2" + program)
    with pytest.raises(errors.FormatError, match=why):
        checkpoint.load(path)


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize(
    "make",
    [list, tuple, dict.fromkeys, lambda r: [(i, i, i) for i in r], lambda r: [[i] for i in r]],
)
def test_too_many_values_are_refused_before_the_rest_is_read(
    make, protocol, save, path, monkeypatch
):
    monkeypatch.setattr("interop.checkpoint.limits.MAX_VALUES", 5000)
    save([make(range(80_000)), View(-1, (1,), (1,))], pickle_protocol=protocol)
    with pytest.raises(errors.LimitError, match="5,000 values"):  # And not the bad view.
        checkpoint.open(path)


def test_what_describes_a_tensor_does_not_count_as_values(save, path, monkeypatch):
    monkeypatch.setattr("interop.checkpoint.limits.MAX_VALUES", 320)
    monkeypatch.setattr("interop.checkpoint.unpickling._BYTES_BETWEEN_CHECKS", 10)
    save(state := {str(i): torch.nn.Parameter(torch.ones([1] * (i % 6))) for i in range(300)})
    assert_equal(checkpoint.load(path), state)


def test_torchscript_and_a_bare_pickle_are_named(path):
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("data.pkl", "constants.pkl"):
            archive.writestr(f"model/{name}", pickle.dumps(()))
    with pytest.raises(errors.FormatError, match="TorchScript"):
        checkpoint.load(path)
    path.write_bytes(pickle.dumps({"w": [1.0]}))
    with pytest.raises(errors.FormatError, match=r"a pickle that torch\.save did not write"):
        checkpoint.load(path)


@pytest.mark.parametrize("keys", [None, ["eps", "min_val", "max_val"]])
def test_a_state_dict_keeps_its_modules_versions(keys, tmp_path):
    observer = torch.ao.quantization.MinMaxObserver
    torch.save(observer(eps=2**-12).state_dict(), tmp_path / "w.pt")
    fresh = observer()
    fresh.load_state_dict(checkpoint.load(tmp_path / "w.pt", "torch", keys=keys))
    assert fresh.eps.item() == 2**-12


@pytest.mark.parametrize("dtype", ["int64", "U2"])
def test_a_permuted_array_under_protocol_5(dtype, tmp_path):
    array = np.arange(24).astype(dtype).reshape(2, 3, 4).transpose(1, 2, 0)
    torch.save({"n": array}, tmp_path / "w.pt", pickle_protocol=5)
    assert np.array_equal(checkpoint.load(tmp_path / "w.pt", "numpy")["n"], array)
