"""`restore` builds what was never initialised."""

import collections
import io
import pathlib
import random

import jax
import jax.numpy as jnp
import keras
import numpy as np
import optax
import pytest
import torch
from flax import nnx
from flax.training.train_state import TrainState

import interop
from interop import checkpoint, errors
from tests.checkpoint import support
from tests.checkpoint.support import assert_equal, random_array, recorded_reads, weights

ONE = np.ones(2, "f4")


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = torch.nn.Embedding(5, 3), torch.nn.BatchNorm1d(3)
        self.head = torch.nn.Linear(3, 5, bias=False)
        self.head.weight = self.embed.weight
        self.norm.bias.requires_grad_(False)


def by_state_dict(model, source, **options):
    model.load_state_dict(checkpoint.restore(model.state_dict(), source, **options), assign=True)
    return model


@pytest.mark.parametrize("restore", [checkpoint.restore, by_state_dict])
@pytest.mark.parametrize("stored", ["tied", "twice", "once", "untied"])
def test_a_torch_model_on_the_meta_device(restore, stored, tmp_path, recwarn):
    expected = Tied().state_dict()
    if stored in ("twice", "untied"):
        expected["head.weight"] = expected["head.weight"] + (stored == "untied")
    left_out = "embed.weight" if stored == "once" else ""
    checkpoint.save(tmp_path, {k: v for k, v in expected.items() if k != left_out})
    with torch.device("meta"):
        model = Tied()
    assert restore(model, tmp_path) is model
    assert_equal(model.state_dict(), expected)
    assert (model.head.weight is model.embed.weight) == (stored != "untied")
    assert any("no longer tied" in str(w.message) for w in recwarn) == (stored == "untied")
    assert [p.requires_grad for p in model.parameters()][:3] == [True, True, False]
    assert len(list(model.buffers())) == 3


def test_what_a_module_computes_and_never_saves_is_not_left_on_the_meta_device():
    with torch.device("meta"):
        model = torch.nn.Sequential(layer := torch.nn.Linear(2, 1, bias=False))
        layer.register_buffer("angles", torch.ones(2), persistent=False)
        layer.mask = torch.ones(2)
    source = {"0.weight": ONE[None]}
    with pytest.raises(errors.MismatchError, match=r"No state_dict has 0\.angles, 0\.mask"):
        checkpoint.restore(model, source, strict=False)
    assert layer.weight.is_meta
    layer.mask = torch.zeros(2)
    checkpoint.restore(model, source | {"0.angles": ONE})
    assert layer.angles.tolist() == [1, 1] and list(model.state_dict()) == ["0.weight"]


@pytest.mark.filterwarnings("ignore:the template ties")
@pytest.mark.parametrize("is_tied", [True, False])
def test_an_optimizer_goes_on_training_a_module_that_had_memory(is_tied):
    model, source = Tied(), Tied().state_dict()
    source["head.weight"] = source["head.weight"] + (not is_tied)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    checkpoint.restore(model, source)
    assert_equal(model.state_dict(), source)
    assert (model.head.weight is model.embed.weight) == is_tied
    model.embed.weight.sum().backward()
    optimizer.step()
    assert torch.equal(model.embed.weight, source["embed.weight"] - 1)


def test_a_modules_other_names_for_a_tensor_and_its_lists_are_not_left_on_the_meta_device():
    with torch.device("meta"):
        model = torch.nn.Module()
        model.register_buffer("mean", torch.ones(2))
        model.register_buffer("centre", model.mean, persistent=False)
        model.origin, model.masks = model.mean, [torch.ones(2)]
    with pytest.raises(errors.MismatchError, match=r"No state_dict has masks\.0"):
        checkpoint.restore(model, {"mean": ONE}, strict=False)
    checkpoint.restore(model, {"mean": ONE, "masks": [2 * ONE]})
    assert model.origin is model.centre is model.mean
    assert (model.mean.tolist(), model.masks[0].tolist()) == ([1, 1], [2, 2])


@pytest.mark.parametrize(("device", "saved_as"), [("cpu", "model"), ("meta", "other")])
def test_a_module_inside_a_template_is_not_passed_over(device, saved_as):
    template = {"model": torch.nn.Linear(2, 1, device=device), "step": 0}
    source = {saved_as: torch.nn.Linear(2, 1).state_dict(), "step": 3}
    with pytest.raises(errors.MismatchError, match=r"(?s)model, as a Linear.*state_dict\(\)"):
        checkpoint.restore(template, source, strict=False)


@pytest.mark.parametrize("writer", support.WRITERS)
def test_each_leaf_has_its_templates_framework_and_type(writer, tmp_path, any_pieces):
    support.WRITERS[writer](path := tmp_path / "w", arrays := weights())
    template = {
        "embed": meta(37, 20, dtype=torch.bfloat16),
        "layer": [{"bias": jax.ShapeDtypeStruct((5,), "f4"), "weight": np.empty((3, 4, 5), "f2")}],
        "steps": 0,
        "nothing": jnp.zeros((0, 3)),
        "mask": interop.empty((9, 33), "bool"),
    }
    with checkpoint.open(path) as opened:
        sources = [path, opened, arrays, dict(opened), io.BytesIO(path.read_bytes())]
        results = [checkpoint.restore(template, source) for source in sources]
    for result in results:
        layer = result.pop("layer")[0]
        assert (steps := result.pop("steps")) == 2**40 + 1 and type(steps) is int
        frameworks = [interop.framework_of(x) for x in (*result.values(), *layer.values())]
        assert frameworks == ["torch", "jax", "interop", "jax", "numpy"]
        assert torch.equal(result["embed"], torch.from_numpy(arrays["embed"]).bfloat16())
        bias, weight = arrays["layer.0.bias"], arrays["layer.0.weight"]
        assert_equal(layer, {"bias": bias.astype("f4"), "weight": weight.astype("f2")})
        assert result["mask"].tolist() == arrays["mask"].tolist()


def test_results_share_memory_only_where_the_template_does(tmp_path):
    tied, trained = np.ones(2, "f4"), torch.ones(2, requires_grad=True)
    checkpoint.save(tmp_path, source := {"a": trained, "b": trained, "c": trained})
    for each in (source, tmp_path):
        result = checkpoint.restore({"a": tied, "b": meta(2), "c": tied}, each)
        result["a"] += 1
        assert result["c"] is result["a"] and not result["b"].requires_grad
        assert result["b"].tolist() == trained.tolist() == tied.tolist() == [1, 1]


def test_only_what_is_needed_is_read_and_only_once(tmp_path, monkeypatch):
    arrays = {name: random_array((200, 100), seed=i) for i, name in enumerate("abcd")}
    checkpoint.save(tmp_path, arrays | {"tied": arrays["a"]}, max_shard_bytes=160_000)
    template = dict.fromkeys(["a", "tied"], meta(200, 100))

    def bytes_read(template, source):
        with recorded_reads(monkeypatch) as reads:
            result = checkpoint.restore(template, source, strict=False)
        return result, sum(size for _, size in reads)

    with checkpoint.open(tmp_path) as opened:
        assert bytes_read({"prefix": template}, {"prefix": opened})[1] == 80_000
        turned, nbytes = bytes_read({"t": meta(100, 200)}, {"t": opened["b"].T, "c": opened["c"]})
    assert nbytes == 80_000 and np.array_equal(turned["t"], arrays["b"].T)
    next(tmp_path.glob("model-00002-*")).unlink()
    result, nbytes = bytes_read(template, tmp_path)
    assert 80_000 < nbytes < 86_000 and np.array_equal(result["tied"].detach(), arrays["a"])


def test_an_open_checkpoint_gives_its_plain_values_even_after_it_is_replaced(tmp_path):
    checkpoint.save(tmp_path, {"a": ONE, "b": ONE + 1, "step": 1}, max_shard_bytes=1)
    with checkpoint.open(tmp_path) as opened:
        checkpoint.save(tmp_path, {"a": ONE * 0, "b": ONE * 0, "step": 2}, max_shard_bytes=1)
        result = checkpoint.restore({"a": meta(2), "b": meta(2), "step": 0}, opened)
    assert (result["a"][0], result["b"][0], result["step"]) == (1, 2, 1)
    with pytest.raises(errors.ArgumentError, match="closed"):
        checkpoint.restore({"step": 0}, opened)


class Net(nnx.Module):
    def __init__(self, seed):
        rngs = nnx.Rngs(seed)
        self.linear, self.dropout = nnx.Linear(3, 2, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.linear(x))


def test_an_abstract_nnx_state(tmp_path):
    (model := Net(1))(x := jnp.ones((4, 3)))
    checkpoint.save(tmp_path, nnx.state(model))
    assert {"linear.kernel", "dropout.rngs.key"} < checkpoint.open(tmp_path).keys()
    abstract = nnx.eval_shape(lambda: Net(0))
    graph, state = nnx.split(abstract)
    restored = [
        nnx.merge(graph, checkpoint.restore(state, tmp_path)),
        nnx.merge(graph, checkpoint.restore(state, checkpoint.load(tmp_path, "jax"))),
        checkpoint.restore(abstract, tmp_path),
    ]
    expected = model(x)
    for each in restored:
        assert type(each.linear.kernel) is nnx.Param and (each(x) == expected).all()


def test_an_optax_state_keeps_its_classes_and_jit_sees_the_same_types(tmp_path):
    def start():
        params = {"w": jnp.ones(3), "weak": jnp.full(2, 0.5)}
        return TrainState.create(apply_fn=len, params=params, tx=optimizer)

    optimizer = optax.adamw(0.1)
    state = jax.jit(lambda state: state.apply_gradients(grads=state.params))(start())
    checkpoint.save(tmp_path, state)
    assert checkpoint.restore(start(), tmp_path).step == 1
    for template in (state, jax.eval_shape(lambda: state)):
        restored = checkpoint.restore(template, tmp_path)
        assert jax.tree.structure(restored) == jax.tree.structure(state)
        for new, old in zip(*map(jax.tree.leaves, (restored, state)), strict=True):
            assert jax.typeof(new) == jax.typeof(old) and (new == old).all() and not new.committed
    assert restored.step.weak_type


def test_keras_variables_are_restored_and_copy_says_so_where_it_cannot_fill():
    layer = keras.layers.Dense(2)
    layer.build((None, 2))
    source = {"kernel": np.eye(2), "bias": ONE}
    for name, value in checkpoint.restore({v.name: v for v in layer.weights}, source).items():
        getattr(layer, name).assign(value)
    assert np.array_equal(layer(ONE[None]), [[2, 2]])
    for destination in (layer.bias, nnx.Param(jnp.ones(2)), meta(2), jax.eval_shape(lambda: ONE)):
        with pytest.raises(interop.InteropError, match=r"(?s)bias.*checkpoint\.restore"):
            interop.copy({"bias": destination}, {"bias": ONE})


def test_plain_values_and_generators(tmp_path):
    Run = collections.namedtuple("Run", "losses betas rate rng state note pair")
    rng, state = random.Random(1), np.random.RandomState(1).get_state()
    saved = Run([1.0, 2.0], (0.9, 0.99), np.float32(0.5), rng, state, "best", [ONE[0, ...], 2])
    checkpoint.save(tmp_path, saved)
    other = np.random.RandomState(0).get_state()
    template = Run([], (0, 0), np.float32(0), random.Random(0), other, None, [0.0, meta()])
    for source, strict in [(tmp_path, True), (tmp_path, False), (saved, True)]:
        result = checkpoint.restore(template, source, strict=strict)
        assert type(result) is Run and result[:3] == saved[:3] and result.note == "best"
        assert type(result.rate) is np.float32 and result.losses is not saved.losses
        assert result.rng is not rng and result.rng.getstate() == rng.getstate()
        assert np.array_equal(result.state[1], state[1]) and result.pair == [1.0, torch.tensor(2.0)]


def test_names_that_clash_are_told_apart_in_any_order(tmp_path):
    checkpoint.save(tmp_path, {"a": {"b": ONE}, "a.b": ONE + 1})
    result = checkpoint.restore({"a.b": meta(2), "a": {"b": meta(2)}}, tmp_path, strict=False)
    assert (result["a"]["b"][0], result["a.b"][0]) == (1, 2)


@pytest.mark.parametrize("strict", [True, False])
def test_a_new_optimizer_does_not_lose_its_moments(strict, tmp_path):
    (weight := torch.ones(2, requires_grad=True)).sum().backward()
    new = torch.optim.Adam([weight]).state_dict()
    checkpoint.save(tmp_path, new)
    assert checkpoint.restore(new, tmp_path, strict=strict) == new
    (optimizer := torch.optim.Adam([weight])).step()
    checkpoint.save(tmp_path, optimizer.state_dict())
    with pytest.raises(
        errors.MismatchError, match=r"state, as it is an empty dict.*checkpoint.load"
    ):
        checkpoint.restore(new, tmp_path, strict=strict)


def test_without_strict_a_value_is_kept_but_nothing_abstract(tmp_path):
    checkpoint.save(tmp_path, {"a": ONE, "extra": ONE})
    kept = np.zeros(2)
    assert checkpoint.restore({"a": meta(2), "b": kept}, tmp_path, strict=False)["b"] is kept
    with pytest.raises(errors.MismatchError, match="strict=False") as caught:
        checkpoint.restore({"a": meta(2), "b": kept}, tmp_path)
    assert (caught.value.missing, caught.value.unexpected) == (["b"], ["extra"])
    for abstract in (meta(2), jax.ShapeDtypeStruct((2,), "f4")):
        with pytest.raises(errors.MismatchError, match=r"(?s)source: b.*no data in the template"):
            checkpoint.restore({"a": meta(2), "b": abstract}, tmp_path, strict=False)
    with pytest.raises(errors.MismatchError, match=r"(?s)source: a; extra.*No name is in both"):
        checkpoint.restore({"model.a": kept}, tmp_path, strict=False)


@pytest.mark.parametrize(
    ("old", "new", "error", "why"),
    [
        (meta(3), ONE, errors.MismatchError, r"x is \(2,\), and must be \(3,\)"),
        (0, ONE, errors.MismatchError, r"must be \(\)"),
        (meta(2), "text", errors.MismatchError, "a str cannot fill a tensor"),
        ("text", ONE, errors.MismatchError, "cannot fill a str"),
        (meta(2), None, errors.MismatchError, "missing from the source: x"),
        (None, ONE, errors.MismatchError, "unexpected in the source: x"),
        (random.Random(), 3, errors.MismatchError, "cannot fill a Random"),
        (torch.nn.ReLU(), 3, errors.MismatchError, r"(?s)a ReLU is not.*state_dict"),
        (
            jax.random.key(0, impl="rbg"),
            jax.random.key(0, impl="unsafe_rbg"),
            ValueError,
            "is for rbg",
        ),
        (jax.ShapeDtypeStruct((), "i4"), np.array(2**40), errors.DTypeError, "'x'.*1099511627776"),
        (jax.ShapeDtypeStruct((), "i4"), 2**40, errors.DTypeError, "'x'.*1099511627776"),
        (meta(2, dtype=torch.int8), ONE / 2, errors.DTypeError, "int8 cannot hold the value 0.5"),
    ],
)
def test_what_cannot_be_filled_is_named(old, new, error, why, tmp_path):
    checkpoint.save(tmp_path, source := {"w": ONE, "x": new})
    for each in (source, tmp_path):
        with pytest.raises(error, match=why):
            checkpoint.restore({"w": meta(2), "x": old}, each)


def test_a_lone_tensor_and_a_foreign_object(tmp_path):
    np.save(path := tmp_path / "w.npy", ONE)
    assert checkpoint.restore(meta(2), path).tolist() == [1, 1]
    assert checkpoint.restore({"w": meta(2)}, path)["w"].tolist() == [1, 1]
    torch.save({"w": torch.ones(2), "log": pathlib.PurePosixPath("x")}, path := tmp_path / "w.pt")
    assert checkpoint.restore({"w": meta(2)}, path, strict=False)["w"].tolist() == [1, 1]
    with pytest.raises(errors.MismatchError, match=r"log, as .*PurePosixPath"):
        checkpoint.restore({"w": meta(2), "log": ""}, path)


def test_device_is_for_the_leaves_that_are_nowhere():
    device, asked = jax.devices()[0], []
    template = {"abstract": jax.ShapeDtypeStruct((2,), "f4"), "real": jnp.ones(2)}
    result = checkpoint.restore(
        template, dict.fromkeys(template, ONE), device=lambda name, _: asked.append(name) or device
    )
    assert asked == ["abstract"] and result["abstract"].committed and not result["real"].committed
    with pytest.raises(errors.ArgumentError, match="device= would have no effect"):
        checkpoint.restore({"real": ONE}, {"real": ONE}, device="cpu")
