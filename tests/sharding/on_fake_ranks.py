"""One process plays each rank of a large mesh in turn, on torch's fake process group."""

import contextlib
import math
import types

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor.debug import _clear_sharding_prop_cache
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing._internal.distributed.fake_pg import FakeStore

import interop
from interop import checkpoint, convert


def start(rank, ranks, folder, port):
    torch.set_num_threads(1)
    return types.SimpleNamespace(folder=folder)


def stop():
    pass


@contextlib.contextmanager
def as_rank(rank, ranks):
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=ranks)
    try:
        yield
    finally:
        dist.destroy_process_group()
        _clear_sharding_prop_cache()  # It would give the next rank this one's mesh.


def numbers(rows):
    return torch.arange(2.0 * rows).view(rows, 2)


def under_fsdp(wholes, mesh, data_axes, model_axes):
    """The state of a module whose rows are cut along the model axes first, and then by FSDP2."""
    cuts = [Shard(0)] * len(model_axes)
    module = torch.nn.Module()
    for name, whole in wholes.items():
        split = distribute_tensor(whole, mesh[model_axes], cuts, src_data_rank=None)
        module.register_parameter(name, torch.nn.Parameter(split))
    return fully_shard(module, mesh=mesh[data_axes]).state_dict()


def check_every_rank_gets_the_rows_that_fully_shard_gives_it(world):
    wholes = {f"rows_{rows}": numbers(rows) for rows in (1, 3, 7, 13, 38, 48, 50_257)}
    checkpoint.save(world.folder / "whole", wholes)
    for sizes, data_axes, model_axes in [
        ((4, 2), ("dp",), ("tp",)),
        ((4, 4), ("dp",), ("tp",)),
        ((2, 3), ("dp",), ("tp",)),
        ((2, 3, 2), ("replicas", "dp"), ("tp",)),
        ((3, 2, 2), ("dp",), ("ep", "tp")),
    ]:
        for rank in range(math.prod(sizes)):
            with as_rank(rank, math.prod(sizes)):
                mesh = init_device_mesh("cpu", sizes, mesh_dim_names=data_axes + model_axes)
                state = under_fsdp(wholes, mesh, data_axes, model_axes)
                expected = {name: each.to_local().clone() for name, each in state.items()}
                placed = {name: convert(wholes[name], like=each) for name, each in state.items()}
                for each in state.values():
                    each.to_local().fill_(-1)
                with checkpoint.open(world.folder / "whole") as stored:
                    interop.copy(state, stored)
                for name, rows in expected.items():
                    for found in (placed[name], state[name]):
                        assert torch.equal(found.to_local(), rows), (sizes, rank, name)


def check_strided_shards_that_are_not_one_slice_are_refused(world):
    with as_rank(1, 2), pytest.raises(interop.InteropError, match="scattered"):
        mesh = init_device_mesh("cpu", (2,))
        convert(numbers(8), "torch", device=(mesh, [_StridedShard(0, split_factor=2)]))


def offloaded(local):
    """As FSDP2 makes them under `CPUOffloadPolicy`, which itself needs a GPU."""
    mesh = DeviceMesh("cuda", [0, 1])
    meta = TensorMeta(torch.Size((2 * len(local), 2)), (2, 1), local.dtype)
    return DTensor(local, DTensorSpec(mesh, (Shard(0),), meta), requires_grad=False)


def check_offloaded_shards_stay_on_the_cpu(world):
    with as_rank(1, 2):
        whole = numbers(6)
        shard = offloaded(whole[3:].clone())
        assert convert(shard, "torch") is convert(shard, like=shard) is shard
        for result in (
            convert(shard, "torch", dtype="float16"),
            convert([shard], "torch", copy=True)[0],
            convert(whole.numpy(), like=shard),
        ):
            assert result.device_mesh == shard.device_mesh and result.placements == (Shard(0),)
            assert result.shape == whole.shape and result.to_local().device.type == "cpu"
            assert result.to_local().tolist() == whole[3:].tolist()
        interop.copy(shard, -whole)
        assert torch.equal(shard.to_local(), -whole[3:])
        assert convert(shard.requires_grad_(), "torch", dtype="float64").grad_fn is not None
