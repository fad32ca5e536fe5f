"""JAX's shards on two GPUs."""

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import interop
from tests.backends.cuda import jax_work

VALUES = np.arange(48, dtype=np.int32).reshape(6, 8)
pytestmark = [pytest.mark.starts_jax, pytest.mark.two_gpus]


def halves(axis):
    spec = [] if axis is None else [None] * axis + ["x"]
    return NamedSharding(Mesh(jax.devices()[:2], ("x",)), PartitionSpec(*spec))


def assert_holds(array, axis, values):
    assert array.sharding == halves(axis)
    for shard in array.addressable_shards:
        assert np.asarray(shard.data).tolist() == values[shard.index].tolist()


@pytest.mark.parametrize("before", [0, 1, None])
@pytest.mark.parametrize("after", [0, 1, None])
def test_placing_resharding_gathering_and_filling(before, after):
    placed = interop.convert(VALUES, "jax", device=halves(before))
    assert_holds(placed, before, VALUES)
    moved = interop.convert(placed, "jax", device=halves(after), dtype="int16")
    assert_holds(moved, after, VALUES)
    assert interop.convert(moved, "numpy").tolist() == VALUES.tolist()
    gathered = interop.convert(moved, "cupy", device="cuda:1")
    assert gathered.device.id == 1 and interop.asarray(gathered).tolist() == VALUES.tolist()
    interop.copy(gathered, -VALUES)
    interop.copy(gathered, placed)
    assert interop.asarray(gathered).tolist() == VALUES.tolist()


@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_checkpoint_is_loaded_onto_both_gpus_and_saved_from_them(axis, tmp_path):
    interop.checkpoint.save(tmp_path, {"w": VALUES})
    loaded = interop.checkpoint.load(tmp_path, "jax", device=halves(axis), dtype="int16")
    assert_holds(loaded["w"], axis, VALUES)
    interop.checkpoint.save(tmp_path, loaded)
    assert interop.checkpoint.load(tmp_path)["w"].tolist() == VALUES.tolist()
    assert_holds(interop.stack(list(VALUES), to="jax", device=halves(axis)), axis, VALUES)


def test_a_gather_follows_the_work_on_every_gpu():
    placed = jax.device_put(VALUES, halves(0)).block_until_ready()
    jax_work.stall()
    try:
        gathered = interop.convert(placed.copy(), "cupy", device="cuda:0")
        assert interop.asarray(gathered).tolist() == VALUES.tolist()
    finally:
        jax_work.resume()
