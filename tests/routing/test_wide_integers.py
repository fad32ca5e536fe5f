"""While x64 mode is off, 64-bit integers go to JAX as 32-bit ones if they fit, by every way in."""

import jax
import numpy as np
import pytest
import torch

import interop
from interop import checkpoint, errors
from interop.transfer import prefetch


def sharding():
    return jax.sharding.NamedSharding(jax.sharding.Mesh(jax.devices()[:1], "x"), jax.P())


def loaded(values, path, **options):
    checkpoint.save(path, {"x": values})
    return checkpoint.load(path, "jax", **options)["x"]


WAYS = {
    "convert": lambda x, path, **o: interop.convert(x, "jax", **o),
    "tree": lambda x, path, **o: interop.convert({"x": torch.from_numpy(x)}, "jax", **o)["x"],
    "swapped": lambda x, path, **o: interop.convert(x.astype(x.dtype.newbyteorder()), "jax", **o),
    "take": lambda x, path, **o: interop.take(x, [0, 1], to="jax", **o),
    "stack": lambda x, path, **o: interop.stack([x[0, ...], x[1, ...]], to="jax", **o),
    "concat": lambda x, path, **o: interop.concat([x[:1], x[1:]], to="jax", **o),
    "prefetch": lambda x, path, **o: next(prefetch([x], "jax", **o)),
    "load": loaded,
    "load, mapped": lambda x, path, **o: loaded(x, path, copy=None, **o),
}


@pytest.mark.parametrize("is_placed", [False, True])
@pytest.mark.parametrize("narrow", ["int32", "uint32"])
@pytest.mark.parametrize("way", WAYS)
def test_they_are_narrowed_only_if_all_fit(way, narrow, is_placed, tmp_path):
    wide, limits = narrow.replace("32", "64"), np.iinfo(narrow)

    def call(*values, **options):
        device = sharding() if is_placed else None
        return WAYS[way](np.array(values, wide), tmp_path, device=device, **options)

    result = call(limits.min, limits.max)
    assert (result.dtype, result.tolist()) == (narrow, [limits.min, limits.max])
    assert result.committed == is_placed
    for value in {limits.max + 1, limits.min - (narrow == "int32")} - {0}:
        with pytest.raises(errors.DTypeError, match=f"{value} does not fit in {narrow}.*x64"):
            call(1, value)
    with pytest.raises(errors.DTypeError, match="x64"):
        call(1, 2, dtype=wide)
    with jax.enable_x64():
        assert call(1, 2).dtype == wide


def test_only_the_values_that_are_taken_must_fit():
    assert interop.take(np.array([2**40, 3]), [1], to="jax").tolist() == [3]
    assert interop.convert(np.zeros((0, 2), "i8"), "jax").dtype == "int32"


def test_it_is_a_copy_and_floats_are_still_refused():
    assert "int64 is cast to int32" in str(interop.explain(np.arange(2), "jax"))
    with pytest.raises(errors.CopyRequiredError, match="int32"):
        interop.convert(np.arange(2), "jax", copy=False)
    with pytest.raises(errors.DTypeError, match=r"x64.*'float64': 'float32'"):
        interop.convert(np.ones(2), "jax")


def test_an_error_names_its_tensor(tmp_path):
    tree = {"fits": np.arange(2), "seeds": np.array([2**40, 0])}
    checkpoint.save(tmp_path, tree)
    for call in (
        lambda: interop.convert(tree, "jax"),
        lambda: interop.take(tree, [0], to="jax"),
        lambda: interop.stack([tree], to="jax"),
        lambda: checkpoint.load(tmp_path, "jax"),
    ):
        with pytest.raises(errors.DTypeError, match=r"seeds.*does not fit"):
            call()
