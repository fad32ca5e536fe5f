"""What `save` is given, `load` gives back."""

import collections
import dataclasses
import enum
import json
import pathlib
import random
import struct

import jax
import numpy as np
import pytest
import safetensors
import safetensors.numpy
import safetensors.torch
import torch
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st

import interop
from interop import checkpoint, errors
from interop.checkpoint import commands
from tests.checkpoint.support import assert_equal, entry, raw_safetensors, to_numpy
from tests.support import assert_same

SAMPLES = pathlib.Path(__file__).with_name("samples")
ONE = np.ones(1, "f4")


def assert_identical(actual, expected):
    """The same classes, order and bits, all the way down."""
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert_identical(list(actual.items()), list(expected.items()))
        assert getattr(actual, "_metadata", None) == getattr(expected, "_metadata", None)
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_identical(*pair)
    elif isinstance(expected, np.ndarray | np.generic | torch.Tensor | float | complex):
        assert_same(to_numpy(actual), to_numpy(expected))
    else:
        assert actual == expected


def sample_tree():
    tied = np.arange(6, dtype="f4").reshape(2, 3)
    model = collections.OrderedDict([("embed.weight", tied), ("head.weight", tied)])
    model._metadata = collections.OrderedDict([("", {"version": 1}), ("head", {"version": 2})])
    return {
        "model": model,
        "state": {0: {"mean": ONE.copy()}, "0": None, (1, "a"): [], None: {}, True: (), 2.5: b""},
        "a": {"b": np.int8([1])},
        "a.b": np.int8([2]),
        "numbers": [1, 1.0, True, -0.0, 2**70, -(2**53) - 1, float("-inf"), 0.1 + 2j, 5e-324],
        "nan": struct.unpack(">d", bytes.fromhex("fff8000000000123"))[0],
        "scalars": (np.float64(0.1), np.int64(2**40), np.bool_(True), np.complex128(1j)),
        "text": ["größe\0\n", "\udc80", b"\xff\0", bytearray(b"x")],
        "sets": [{1, "a"}, frozenset({(1, 2)}), collections.Counter({30: 1, 80: 2})],
    }


@pytest.mark.parametrize("shard_bytes", [None, 20])
def test_a_tree_comes_back(shard_bytes, tmp_path):
    checkpoint.save(tmp_path, sample_tree(), max_shard_bytes=shard_bytes)
    assert_identical(loaded := checkpoint.load(tmp_path, "numpy"), sample_tree())
    assert loaded["model"]["embed.weight"] is loaded["model"]["head.weight"]
    read = {}
    for file in tmp_path.glob("*.safetensors"):
        read |= safetensors.numpy.load_file(file)
    assert_equal(checkpoint.open(tmp_path), read)
    assert read["['a']['b']"] == 1 and read["['a.b']"] == 2 and read["scalars.0"] == 0.1
    assert {"model.embed.weight", "model.head.weight", "state.0.mean"} < read.keys()


KEYS = st.integers(-3, 3) | st.text("ab.0", max_size=3) | st.tuples(st.integers(0, 2)) | st.none()
PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
TREES = st.recursive(
    PLAIN | st.integers(0, 3).map(np.arange),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=12,
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.dictionaries(KEYS, TREES) | st.lists(TREES))
def test_any_tree_comes_back(tmp_path_factory, tree):
    path = tmp_path_factory.getbasetemp() / "any.safetensors"
    checkpoint.save(path, tree, fsync=False)
    assert_identical(checkpoint.load(path, "numpy"), tree)


def test_the_stored_sample_of_version_1():
    assert_identical(checkpoint.load(SAMPLES / "tree-v1.safetensors", "numpy"), sample_tree())
    assert_identical(checkpoint.load(SAMPLES / "tree-v1-shards", "numpy"), sample_tree())
    loaded = checkpoint.load(SAMPLES / "random-v1.safetensors", "jax")
    assert loaded["key"] == jax.random.key(1)
    assert loaded["numpy"].random() == np.random.default_rng(1).random()
    assert loaded["philox"]["state"]["key"].dtype == np.uint64


def test_a_tree_that_release_0_2_saved_is_still_flat():
    """It was given {"layers": [{"w": ..., "bias": None}], 3: ..., "step": np.int64(7)}."""
    expected = {"layers.0.w": np.arange(6, dtype="f4").reshape(2, 3), "3": ONE, "step": np.array(7)}
    for path in (SAMPLES / "flat-0.2.safetensors", SAMPLES / "flat-0.2-shards"):
        assert_identical(checkpoint.load(path, "numpy"), expected)
        assert checkpoint.open(path).metadata == {"format": "pt", "note": "kept"}


def test_a_torch_run_resumes(tmp_path):
    def start():
        model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))
        optimizer = torch.optim.AdamW(model.parameters())
        scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])
        return {"model": model, "optimizer": optimizer, "scheduler": scheduler}

    def step(run):
        run["model"](torch.randn(4, 3)).pow(3).sum().backward()
        run["optimizer"].step(), run["optimizer"].zero_grad(), run["scheduler"].step()
        return {name: part.state_dict() for name, part in run.items()}

    state = step(run := start())
    checkpoint.save(tmp_path, state | {"rng": torch.get_rng_state()})
    assert_identical(checkpoint.load(tmp_path, "torch", keys=list(run)), state)
    expected = [step(run) for _ in range(3)][-1]
    loaded, resumed = checkpoint.load(tmp_path, "torch"), start()
    for name, part in resumed.items():
        part.load_state_dict(loaded[name])
    torch.set_rng_state(loaded["rng"])
    assert_identical([step(resumed) for _ in range(3)][-1], expected)


@pytest.mark.parametrize("to", ["torch", "jax", None])
def test_random_state_is_the_same_whatever_the_tensors_become(to, tmp_path):
    legacy, python = np.random.RandomState(1), random.Random(1)
    legacy.normal(), python.gauss()  # Each now holds a spare value.
    modern = [np.random.Generator(bits(1)) for bits in (np.random.PCG64, np.random.Philox)]
    modern[0].spawn(2)
    states = [legacy.get_state(), python.getstate(), modern[1].bit_generator.state]
    generators = [legacy, python, torch.Generator().manual_seed(1), *modern]

    def draws(legacy, python, of_torch, *modern):
        first = [legacy.normal(), python.gauss(), torch.rand((), generator=of_torch).item()]
        return first + [(each.random(), each.spawn(1)[0].random()) for each in modern]

    checkpoint.save(tmp_path, {"w": ONE, "states": states, "generators": generators})
    loaded = checkpoint.load(tmp_path, to, dtype="bfloat16")
    assert_identical(loaded["states"], states)
    assert draws(*loaded["generators"]) == draws(*generators)


@pytest.mark.parametrize("algorithm", ["threefry2x32", "rbg"])
def test_jaxs_keys(algorithm, tmp_path):
    keys = jax.random.split(jax.random.key(5, impl=algorithm), 3)
    checkpoint.save(tmp_path, {"keys": keys})
    loaded = checkpoint.load(tmp_path, "jax")["keys"]
    assert loaded.dtype == keys.dtype and (loaded == keys).all()
    assert_same(checkpoint.load(tmp_path, "numpy")["keys"], np.asarray(jax.random.key_data(keys)))


def test_other_containers_come_back_plain(tmp_path):
    tree = {
        "named": collections.namedtuple("Moments", "count mean")(1, ONE),
        "no fields": collections.namedtuple("Empty", "")(),
        "record": dataclasses.make_dataclass("Settings", ["rate"])(0.5),
        "recent": collections.deque([1, 2], 2),
        "size": torch.Size([2, 3]),
        "default": collections.defaultdict(list, a=[]),
        "nnx": nnx.State({"layer": {"bias": nnx.Param(ONE.copy())}}),
    }
    checkpoint.save(tmp_path, tree)
    expected = [{"count": 1, "mean": ONE}, {}, {"rate": 0.5}, [1, 2], (2, 3), {"a": []}]
    expected.append({"layer": {"bias": ONE}})
    assert_identical(list(checkpoint.load(tmp_path, "numpy").values()), expected)
    assert list(checkpoint.open(tmp_path)) == ["named.mean", "nnx.layer.bias"]


def test_equal_values_that_cannot_be_written_are_not_tied(tmp_path):
    zeros, square = jax.numpy.zeros(2), np.eye(2)
    checkpoint.save(tmp_path, [zeros, zeros, square, square.T])
    assert len({each.data_ptr() for each in checkpoint.load(tmp_path, "torch")}) == 4


def test_a_source_is_read_once_and_memory_that_is_reused_is_no_tie(tmp_path):
    class Lazy:
        def __init__(self, value):
            self.value, self.reads = value, 0

        def __array__(self, dtype=None, copy=None):
            self.reads += 1
            return np.full(4, self.value)

    class Fresh:
        def __init__(self, value):
            self.value = value

        def __dlpack__(self, **options):
            return np.full(4, self.value).__dlpack__(**options)

        def __dlpack_device__(self):
            return 1, 0

    interop.convert([once := Lazy(0)], "numpy")
    tree = [Lazy(0), *map(Fresh, range(1, 5)), np.full(4, 5).__dlpack__()]
    checkpoint.save(tmp_path, tree)
    assert [each[0] for each in checkpoint.load(tmp_path, "numpy")] == list(range(6))
    assert tree[0].reads <= once.reads


def holding_itself():
    (outer := []).append([outer])
    return outer


class OwnBits(np.random.PCG64):
    pass


@pytest.mark.parametrize(
    ("value", "why"),
    [
        (pathlib.PurePosixPath("x"), "'run.0': a PurePosixPath is not"),
        (enum.IntEnum("Mode", "a").a, "'run.0': a Mode is not"),
        (torch.nn.Linear(1, 1), r"'run.0': a Linear .* state_dict\(\)"),
        ({"f": len}, "'run.0.f': a builtin"),
        ({int: 1}, "'run.0': the key <class 'int'>"),
        ({2**80}, "'run.0': the key 12089"),
        (np.random.Generator(OwnBits(1)), "'run.0': this generator .*OwnBits"),
        (holding_itself(), "holds itself"),
    ],
)
def test_anything_else_is_refused_by_name_before_any_write(value, why, tmp_path):
    with pytest.raises(errors.ArgumentTypeError, match=why):
        checkpoint.save(tmp_path / "new", {"w": ONE, "run": [value]})
    assert not list(tmp_path.iterdir())


def test_the_deepest_tree_that_is_saved_can_be_loaded(tmp_path):
    for tree in (ONE, 1):
        for _ in range(64):
            tree = [tree]
        checkpoint.save(tmp_path, tree)
        assert_identical(checkpoint.load(tmp_path, "numpy"), tree)
        with pytest.raises(errors.ArgumentTypeError, match="more than 64 deep"):
            checkpoint.save(tmp_path, [tree])


def test_keys_select_by_dotted_name_and_other_shards_need_not_be_there(tmp_path):
    checkpoint.save(tmp_path, tree := sample_tree(), max_shard_bytes=1)
    (first,) = tmp_path.glob("model-00001-*")
    assert list(checkpoint.load(first)) == ["model.embed.weight"]
    first.unlink()
    loaded = checkpoint.load(tmp_path, "numpy", keys=["model.head.weight", "numbers"])
    del tree["model"]["embed.weight"]
    assert_identical(loaded, {"model": tree["model"], "numbers": tree["numbers"]})


def test_a_file_that_another_program_has_rewritten_with_its_metadata(tmp_path):
    tree = {"a": ONE, "b": ONE, "rate": np.float32(1), "step": 3}
    checkpoint.save(path := tmp_path / "w.safetensors", tree)
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
    changed = {"a": ONE, "b": ONE + 1, "rate": np.array(2, "f4")}
    safetensors.numpy.save_file(changed, path, metadata)
    assert_identical(checkpoint.load(path, "numpy"), changed | {"step": 3})
    commands.convert(str(path), str(path), None, None)
    assert_identical(checkpoint.load(path, "numpy"), changed | {"step": 3})
    safetensors.numpy.save_file({"a": ONE, "c": ONE}, path, metadata)
    with pytest.raises(errors.FormatError, match=r"another program .*'b', 'c'.*checkpoint\.open"):
        checkpoint.load(path)
    with pytest.raises(errors.ArgumentError, match=r"interop\.tree"):
        checkpoint.save(path, checkpoint.open(path), metadata=metadata)


def test_the_convert_command_keeps_the_tree_or_says_that_it_does_not(tmp_path, capsys):
    checkpoint.save(source := tmp_path / "a.safetensors", sample_tree())
    commands.convert(str(source), str(tmp_path / "b"), None, 20)
    assert_identical(checkpoint.load(tmp_path / "b", "numpy"), sample_tree())
    commands.convert(str(source), str(tmp_path / "c.npz"), None, None)
    assert "nesting and its plain values" in capsys.readouterr().err


TENSOR = {"type": "tensor", "name": "w"}


@pytest.mark.parametrize(
    ("document", "why"),
    [
        ({"version": 2, "tree": []}, "version 2"),
        ([], "damaged"),
        ({"version": 1, "tree": TENSOR}, "damaged"),
        *(
            ({"version": 1, "tree": [TENSOR, node]}, why)
            for node, why in [
                ({"type": "pickle"}, "'pickle' is unknown"),
                ({"type": "dict", "items": [[TENSOR, 1]]}, "only a plain value"),
                ({"type": "dict", "items": [[1, 1], [1, 2]]}, "twice"),
                ({"type": "dict", "items": [[[], 1]]}, "a key"),
                ({"type": "scalar", "dtype": "object", "base64": ""}, "not a type of number"),
                ({"type": "array", "dtype": "int8", "base64": "", "shape": [9]}, "damaged"),
                ({"type": "float", "hex": "00"}, "damaged"),
                ({"type": "generator", "class": "os.system", "state": ""}, "'1' cannot be rebuilt"),
                ({"type": "generator", "class": "random.Random", "state": 1}, "'1' cannot be"),
                (json.loads("[" * 70 + "]" * 70), "deeper"),
            ]
        ),
    ],
)
def test_a_damaged_description_is_named_and_the_tensors_still_open(document, why, tmp_path):
    header = {"__metadata__": {"interop.tree": json.dumps(document)}, "w": entry("U8", [1], 0, 1)}
    (path := tmp_path / "w.safetensors").write_bytes(raw_safetensors(header, b"\7"))
    with pytest.raises(errors.FormatError, match=why):
        checkpoint.load(path)
    assert interop.asarray(checkpoint.open(path)["w"]).tolist() == [7]


def test_a_mutated_description_loads_or_is_called_damaged(tmp_path):
    rng, path = random.Random(0), tmp_path / "w.safetensors"
    for sample in ("tree-v1", "random-v1") * 150:
        data = (SAMPLES / f"{sample}.safetensors").read_bytes()
        end = 8 + int.from_bytes(data[:8], "little")
        header = json.loads(data[8:end])
        document = json.loads(header["__metadata__"]["interop.tree"])
        places = [(document, "tree")]
        for holder, key in places:
            if isinstance(node := holder[key], list | dict):
                places += [(node, k) for k in (node if type(node) is dict else range(len(node)))]
        (holder, key), (other, other_key) = rng.sample(places, 2)
        holder[key] = json.loads(json.dumps(rng.choice([other[other_key], None, -1, [], {}])))
        header["__metadata__"]["interop.tree"] = json.dumps(document)
        path.write_bytes(raw_safetensors(header, data[end:], b" " * 64))
        try:
            assert isinstance(checkpoint.load(path, "jax"), dict | list | tuple)
        except errors.FormatError as error:
            assert "w.safetensors" in str(error) or "random state" in str(error)


def adam_after(steps):
    weight = torch.nn.Parameter(torch.ones(4))
    weight.grad = torch.ones(4)
    optimizer = torch.optim.NAdam([weight])
    for _ in range(steps):
        optimizer.step()
    return optimizer


@pytest.mark.parametrize("dtype", ["bfloat16", {"float32": "float16"}], ids=str)
@pytest.mark.parametrize("cast_by", ["save", "background save", "load", "mapped load", "convert"])
def test_a_narrow_dtype_leaves_an_optimizers_counters_exact(cast_by, dtype, tmp_path):
    state, path = adam_after(3).state_dict(), tmp_path / "run.safetensors"
    state["state"][0]["step"].fill_(2049)  # Neither type holds it.
    in_save, in_load = ({"dtype": dtype} if each in cast_by else {} for each in ("save", "load"))
    if pending := checkpoint.save(path, state, wait=cast_by != "background save", **in_save):
        pending.result()
    if cast_by == "convert":
        commands.convert(str(path), str(path), dtype, None)
    loaded = checkpoint.load(path, "torch", copy="mapped" not in cast_by or None, **in_load)
    found, expected = loaded["state"][0], state["state"][0]
    assert found["exp_avg"].element_size() == 2
    assert found["mu_product"].item() == expected["mu_product"].item()
    (resumed := adam_after(0)).load_state_dict(loaded)
    resumed.step()
    assert resumed.state_dict()["state"][0]["step"].item() == 2050


@pytest.mark.parametrize(
    ("source", "dtype", "scalar", "vector"),
    [
        ("float64", "bfloat16", "float32", "bfloat16"),  # As JAX needs, while x64 mode is off.
        ("float64", "float32", "float32", "float32"),
        ("float32", "float64", "float64", "float64"),
        ("float16", "bfloat16", "bfloat16", "bfloat16"),
        ("int64", "int16", "int64", "int16"),
        ("uint32", "int8", "uint32", "int8"),
        ("int64", "int32", "int32", "int32"),
        ("int32", {"int32": "float16"}, "float16", "float16"),
    ],
    ids=str,
)
def test_only_a_scalar_that_would_be_narrowed_to_under_32_bits_is_spared(
    source, dtype, scalar, vector, tmp_path
):
    tree = {"scalar": np.array(100, source), "vector": np.array([100], source)}
    checkpoint.save(tmp_path / "cast", tree, dtype=dtype)
    checkpoint.save(tmp_path / "plain", tree)
    for found in (
        checkpoint.load(tmp_path / "cast"),
        checkpoint.load(tmp_path / "plain", dtype=dtype),
    ):
        assert [(t.dtype.name, t.item()) for t in found.values()] == [(scalar, 100), (vector, 100)]


def test_a_scalar_that_is_named_alone_or_by_a_template_is_cast(tmp_path):
    checkpoint.save(path := tmp_path / "one.npy", np.array(2049, "f4"))
    assert checkpoint.load(path, dtype="float16").item() == 2048
    checkpoint.save(path, np.array(2049, "f4"), dtype="float16")
    assert checkpoint.load(path).item() == 2048
    checkpoint.save(tmp_path / "tree", {"w": np.array(2049, "f4")})
    assert checkpoint.restore({"w": np.array(0, "f2")}, tmp_path / "tree")["w"] == 2048
