"""Folders that real ranks write with torch.distributed.checkpoint, and remote files, on a mesh."""

import warnings

import pytest  # noqa: F401 (the runner takes it from here)
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from interop import checkpoint
from interop.__main__ import main
from interop.checkpoint import rewriting
from tests.checkpoint import servers
from tests.sharding.on_gloo import numbers, start, stop  # noqa: F401

warnings.simplefilter("ignore")
WHOLE = {"rows": numbers(7, 6), "columns": numbers(5, 9), "both": numbers(5, 3, 7)}
WHOLE |= {"short": numbers(2, 3).bfloat16(), "copies": numbers(3, 2).long()}


def sharded(world):
    """Every split is uneven, and some ranks have none of "short"."""
    layouts = {"rows": [Shard(0)], "columns": [Shard(1)], "both": [Shard(0), Shard(2)]}
    layouts |= {"short": [Shard(0)], "copies": [Replicate(), Shard(1)]}
    return {
        name: distribute_tensor(WHOLE[name], world.grid if each[1:] else world.line, each)
        for name, each in layouts.items()
    }


def assert_same_tree(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_same_tree(actual[key], expected[key])
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same_tree(*pair)
    else:
        assert actual == expected


def check_uneven_shards_load_whole_and_onto_other_meshes(world):
    for kind in SerializationFormat:
        writer = dcp.FileSystemWriter(
            folder := world.folder / kind.value, serialization_format=kind
        )
        dcp.save(sharded(world) | {"step": 3}, storage_writer=writer)
        assert_same_tree(checkpoint.load(folder, "torch"), WHOLE | {"step": 3})
        for mesh, layout in [(world.line, [Shard(1)]), (world.grid, [Shard(1), Shard(0)])]:
            loaded = checkpoint.load(folder, device=(mesh, layout), dtype="float64")
            for name, whole in WHOLE.items():
                whole = whole.double() if whole.is_floating_point() else whole
                expected = distribute_tensor(whole, mesh, layout)
                assert_same_tree(loaded[name].to_local(), expected.to_local())


def check_a_model_and_its_optimizer_as_torchs_own_tool_reads_them(world):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Linear(7, 3))
    fully_shard(model, mesh=world.line)
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(2, 5)).sum().backward()
    optimizer.step()
    state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
    writer = dcp.FileSystemWriter(folder := world.folder / "run", thread_count=2)
    dcp.save(state, storage_writer=writer)
    dcp_to_torch_save(folder, file := world.folder / f"{world.rank}.pt")
    assert_same_tree(checkpoint.load(folder, "torch"), expected := torch.load(file))
    assert expected["optimizer"]["state"]["0.weight"]["exp_avg"].any()
    assert_same_tree(checkpoint.restore(state, folder)["model"], state["model"])


def check_conversion_in_small_batches(world):
    dcp.save(sharded(world), checkpoint_id=(folder := world.folder / "to convert"))
    rewriting.BUFFER_BYTES = (16, 40, 100, 1000)[world.rank]
    main(["convert", str(folder), out := str(world.folder / f"{world.rank}.safetensors")])
    assert_same_tree(checkpoint.load(out, "torch"), WHOLE)


def check_each_rank_downloads_only_its_own_slices(world):
    whole = {name: numbers(2001, 1024) + i for i, name in enumerate("ab")}
    state = {name: distribute_tensor(t, world.line, [Shard(0)]) for name, t in whole.items()}
    dcp.save(state, checkpoint_id=world.folder / "large")
    checkpoint.save(world.folder / "large.safetensors", state, group=dist.group.WORLD)
    needed = sum(tensor.to_local().nbytes for tensor in state.values())
    for name in ("large/", "large.safetensors"):
        for restores in (False, True):
            with servers.Server(world.folder) as server:
                url = f"{server.url}/{name}"
                if restores:
                    loaded = checkpoint.restore(state, url)
                else:
                    loaded = checkpoint.load(url, device=(world.line, [Shard(0)]))
            assert needed <= sum(server.sent) <= 1.05 * needed
            for key, tensor in state.items():
                assert_same_tree(loaded[key].to_local(), tensor.to_local())
