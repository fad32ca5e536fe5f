"""JAX in two processes, which are also two ranks of torch."""

import jax
import numpy as np
import pytest
import torch
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from torch.distributed.tensor import Shard, distribute_tensor

import interop
from interop import convert, explain
from tests.sharding import on_gloo
from tests.sharding.on_gloo import no_communication, numbers


def start(rank, ranks, folder, port):
    jax.config.update("jax_num_cpu_devices", 2)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, ranks, rank, coordinator_bind_address=address)
    world = on_gloo.start(rank, ranks, folder, port)
    mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("process", "local"))
    world.on = lambda *spec: NamedSharding(mesh, P(*spec))
    return world


def stop():
    on_gloo.stop()
    jax.distributed.shutdown()


def assert_holds(array, whole):
    assert not array.is_fully_addressable
    for shard in array.addressable_shards:
        assert np.array_equal(shard.data, whole.numpy()[shard.index])


def check_each_process_places_only_its_own_slices(world):
    whole = numbers(4, 8)
    with interop.memory.use(counted := interop.memory.Statistics(interop.memory.allocator("pool"))):
        placed = convert(whole, "jax", device=world.on("process"))
    assert_holds(placed, whole)
    assert counted.peak_bytes == whole.nbytes // 2


def check_remote_shards_are_refused_unless_local_ones_are_enough(world):
    whole = numbers(4, 8)
    placed = convert(whole, "jax", device=world.on("process", "local"))
    for options in ({"to": "numpy"}, {"to": "jax", "device": world.on("local")}):
        with pytest.raises(interop.InteropError, match="process_allgather"):
            convert(placed, **options)
    assert_holds(convert(placed, "jax", device=world.on(("process", "local"))), whole)
    assert torch.equal(convert(convert(whole, "jax", device=world.on("local")), "torch"), whole)


def check_jaxs_processes_save_together_and_torch_loads(world):
    whole, path = numbers(4, 8), world.folder / "from jax"
    tree = {
        "w": convert(whole, "jax", device=world.on("local", "process")),
        "step": np.int32(world.rank),
    }
    interop.checkpoint.save(path, tree, group="jax")
    loaded = interop.checkpoint.load(
        path, "torch", device=lambda _, t: (world.line, [Shard(0)]) if t.ndim else None
    )
    assert torch.equal(loaded["w"].full_tensor(), whole) and loaded["step"] == 0
    assert_holds(interop.checkpoint.load(path, keys=["w"], device=world.on("process"))["w"], whole)
    interop.checkpoint.save(path, tree | {"epoch": 2}, group="jax", wait=False).result()
    loaded = interop.checkpoint.load(path, "torch")
    assert torch.equal(loaded["w"], whole) and loaded["epoch"] == 2
    with pytest.raises(interop.InteropError, match="not a tensor"):
        interop.checkpoint.save(path, {"w": object()} if world.rank else tree, group="jax")


def check_matching_placements_exchange_their_shards(world):
    whole = numbers(4, 16)
    for axis, spec in enumerate([("process",), (None, "process")]):
        trained = distribute_tensor(whole.clone(), world.line, [Shard(axis)])
        local, sharding = trained.to_local(), world.on(*spec)
        with no_communication(world):
            copied = convert(trained, "jax", device=sharding)
            shared = convert(trained, "jax", device=sharding, copy=False)
            back = convert(shared, like=trained, copy=False)
            safe = convert(copied, like=trained)
        assert {s.data.unsafe_buffer_pointer() for s in shared.addressable_shards} == {
            local.data_ptr()
        }
        assert back.to_local().data_ptr() == local.data_ptr()
        assert torch.equal(safe.full_tensor(), whole)
        routes = [explain([trained], "jax", device=sharding, copy=c)[0] for c in (None, False)]
        assert [route.copies for route in routes] == [True, False]
        trained.zero_()
        safe.zero_()
        assert_holds(copied, whole)
        interop.copy(trained, copied)
        assert torch.equal(trained.full_tensor(), whole)
