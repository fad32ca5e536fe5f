"""torch on gloo, with 2 or 4 ranks."""

import contextlib
import datetime
import errno
import itertools
import os
import threading
import time
import types
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import interop
from interop import checkpoint, convert
from interop.checkpoint import folder_group, writing
from interop.errors import PeerError
from interop.transfer import prefetch


def start(rank, ranks, folder, port):
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", f"file://{folder}/store", datetime.timedelta(seconds=30), ranks, rank
    )
    return types.SimpleNamespace(
        line=init_device_mesh("cpu", (ranks,)),
        grid=init_device_mesh("cpu", (ranks // 2, 2), mesh_dim_names=("dp", "tp")),
        rank=rank,
        ranks=ranks,
        folder=folder,
    )


def stop():
    dist.destroy_process_group()


def numbers(*shape):
    return torch.arange(float(np.prod(shape))).view(shape)


def count_collectives(world):
    groups = [dist.group.WORLD, *world.grid.get_all_groups()]
    return [group._get_sequence_number_for_group() for group in groups]


@contextlib.contextmanager
def no_communication(world):
    before = count_collectives(world)
    yield
    assert count_collectives(world) == before


def new_model(seed):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(5, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3))


def sharded_models(world):
    """Under FSDP2, tensor parallelism, and both."""
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    yield fully_shard(new_model(1), mesh=world.line)
    yield parallelize_module(new_model(1), world.line, plan)
    yield fully_shard(
        parallelize_module(new_model(1), world.grid["tp"], plan), mesh=world.grid["dp"]
    )


def check_the_counter_sees_communication(world):
    with pytest.raises(AssertionError), no_communication(world):
        DTensor.from_local(numbers(2), world.line, [Shard(0)]).full_tensor()


def check_placing_agrees_with_distribute_tensor(world):
    kinds = [Replicate(), Shard(0), Shard(1)]
    cases = [(world.line, [kind]) for kind in (*kinds, Shard(-1))]
    cases += [(world.grid, pair) for pair in itertools.product(kinds, kinds)]
    for (mesh, placements), shape in itertools.product(cases, [(8, 4), (5, 3), (1, 7)]):
        whole = numbers(*shape)
        with no_communication(world):
            placed = convert(whole.numpy(), "torch", device=(mesh, placements), dtype="float64")
        expected = distribute_tensor(whole.double(), mesh, placements, src_data_rank=None)
        assert placed.shape == whole.shape and placed.to_local().is_contiguous()
        assert placed.to_local().flatten().tolist() == expected.to_local().flatten().tolist()
        assert torch.equal(placed.full_tensor(), whole.double())
        assert torch.equal(convert(expected, "torch", dtype="float32").full_tensor(), whole)


def check_reading_needs_every_value_here(world):
    whole = numbers(4, 4)
    replicated, split = (distribute_tensor(whole, world.line, [p]) for p in (Replicate(), Shard(0)))
    with no_communication(world):
        assert convert(replicated, "numpy", copy=False).tolist() == whole.tolist()
        resharded = convert(replicated, like=split)
        assert convert(split, "torch") is convert(split, like=resharded) is split
        for action in (
            lambda: convert(split, "numpy"),
            lambda: interop.asarray(split),
            lambda: interop.copy(whole, split),
            lambda: convert(split, "torch", device=(world.line, [Shard(1)])),
        ):
            with pytest.raises(interop.InteropError, match=r"other processes.*full_tensor"):
                action()
    assert torch.equal(resharded.to_local(), split.to_local())


def check_pending_sums_are_refused(world):
    pending = DTensor.from_local(numbers(2), world.line, [Partial()])
    assert convert(pending, "torch") is pending
    for action in (
        lambda: convert(pending, "numpy"),
        lambda: convert(pending, "torch", dtype="float16"),
        lambda: interop.copy(pending, 0),
        lambda: convert(numbers(2), "torch", device=(world.line, [Partial()])),
    ):
        with pytest.raises(interop.InteropError, match="Partial"):
            action()


def check_shards_that_belie_their_placement_are_refused(world):
    odd = DTensor.from_local(
        numbers(3), world.line, [Shard(0)], shape=(4 * world.ranks,), stride=(1,)
    )
    with pytest.raises(interop.InteropError, match=r"shape \(3,\), where its placement"):
        convert(odd, "torch", dtype="float16")


def check_gradients_flow_or_the_call_refuses(world):
    w = distribute_tensor(numbers(4), world.line, [Shard(0)]).requires_grad_()
    (convert(w * 2, "torch", dtype="float64") + w).sum().backward()
    assert w.grad.full_tensor().tolist() == [3] * 4
    with pytest.raises(interop.InteropError, match="requires grad"):
        convert(numbers(4).requires_grad_(), like=w)
    with pytest.raises(interop.InteropError, match="requires grad"):
        interop.copy(w, 0)
    replicated = distribute_tensor(numbers(4), world.line, [Replicate()]).requires_grad_()
    with pytest.raises(interop.InteropError, match="no gradient flows through numpy"):
        convert(replicated, "numpy")
    with interop.borrow(replicated) as values:
        assert values.tolist() == numbers(4).tolist()
    loss = (w * w).sum()
    interop.copy(w.detach(), 0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def check_ties_stay_where_placements_agree(world):
    whole = numbers(4, 4)
    tree = {"a": whole, "b": whole, "c": whole}
    result = convert(
        tree, "torch", copy=True, device=lambda path, _: (world.line, [Shard(int(path == "c"))])
    )
    assert result["a"] is result["b"] and result["c"].placements == (Shard(1),)
    assert result["a"].to_local().untyped_storage().nbytes() == whole.nbytes // world.ranks


def check_copy_fills_a_sharded_model(world):
    reference, x = new_model(0), numbers(2, 5)
    for model in sharded_models(world):
        state = model.state_dict()
        with no_communication(world):
            for name, values in reference.state_dict().items():
                interop.copy(state[name], values.numpy())
        torch.testing.assert_close(model(x), reference(x))


def bytes_moved(field):
    lines = Path("/proc/self/io").read_text().splitlines()
    return int(dict(line.split(": ") for line in lines)[field])


def check_a_sharded_model_is_saved_and_loaded(world):
    reference, x, group = new_model(0), numbers(2, 5), dist.group.WORLD
    checkpoint.save(world.folder / "whole", reference.state_dict(), group=group)
    for model in sharded_models(world):
        with no_communication(world), checkpoint.open(world.folder / "whole") as stored:
            interop.copy(model.state_dict(), stored)
        torch.testing.assert_close(model(x), reference(x))
        checkpoint.save(world.folder / "again", model.state_dict(), group=group, max_shard_bytes=99)
        saved = {}
        for file in (world.folder / "again").glob("*.safetensors"):
            saved |= safetensors.torch.load_file(file)
        torch.testing.assert_close(saved, dict(reference.state_dict()), rtol=0, atol=0)


def check_each_rank_moves_only_its_share(world):
    whole, path = numbers(1001, 1000), world.folder / "large.safetensors"
    for placement in (Shard(1), Shard(0)):
        sharded = {"w": convert(whole, "torch", device=(world.line, [placement]))}
        before = bytes_moved("wchar")
        checkpoint.save(path, sharded, group=dist.group.WORLD)
        assert bytes_moved("wchar") - before < 1.1 * whole.nbytes / world.ranks
        assert torch.equal(safetensors.torch.load_file(path)["w"], whole)
    before = bytes_moved("rchar")
    with no_communication(world):
        loaded = checkpoint.load(
            path, "torch", device=lambda name, tensor: (world.line, [Shard(0)])
        )
    assert bytes_moved("rchar") - before < 1.1 * whole.nbytes / world.ranks
    assert torch.equal(loaded["w"].full_tensor(), whole)


def check_when_one_rank_fails_all_raise_and_the_old_checkpoint_stays(world):
    folder, group = world.folder / "kept", dist.group.WORLD
    old = {"w": convert(numbers(8, 2), "torch", device=(world.line, [Shard(0)]))}
    new = {"w": old["w"] + 1}
    checkpoint.save(folder, old, group=group)

    def full(*_):
        raise OSError(28, "No space left on device")

    def on_a_full_disk():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "pwrite", full)
            checkpoint.save(folder, new, group=group)

    (elsewhere := world.folder / f"own {world.rank}").mkdir()
    for culprit, failure, message in [
        (0, on_a_full_disk, "No space left"),
        (1, on_a_full_disk, "No space left"),
        (1, lambda: checkpoint.save(folder, {"w": object()}, group=group), "not a tensor"),
        (1, lambda: checkpoint.save(folder, {"v": new["w"]}, group=group), "different names"),
        (1, lambda: checkpoint.save(elsewhere, new, group=group), "not a folder that rank 0"),
    ]:
        with pytest.raises((interop.InteropError, OSError), match=message):
            failure() if world.rank == culprit else checkpoint.save(folder, new, group=group)
        dist.barrier()
        assert [file.name for file in folder.iterdir()] == ["model.safetensors"]
        assert torch.equal(checkpoint.load(folder, "torch")["w"], numbers(8, 2))
        dist.barrier()
    with pytest.raises(interop.InteropError, match="pass group="):
        checkpoint.save(elsewhere, new)


def check_a_tree_is_saved_together_if_its_plain_values_agree(world):
    folder, group = world.folder / "tree", dist.group.WORLD
    # Only rank 0 has a row of it, so only there is the tie to be seen, and the header longer.
    tied = convert(numbers(1, 2), "torch", device=(world.line, [Shard(0)]))
    rows = convert(numbers(8, 2), "torch", device=(world.line, [Shard(0)]))
    tree = {"t" * 99: tied, "again": tied, "state": {0: [rows]}, "step": 3}
    checkpoint.save(folder, tree, group=group)
    loaded = checkpoint.load(folder, "torch")
    assert loaded["again"] is loaded["t" * 99] and loaded["step"] == 3
    assert torch.equal(loaded["state"][0][0], numbers(8, 2))
    with pytest.raises(interop.InteropError, match="different values for 'step'"):
        checkpoint.save(folder, tree | {"step": world.rank}, group=group)
    with pytest.raises(interop.InteropError, match="differ in wait="):
        checkpoint.save(folder, tree, group=group, wait=not world.rank)


def check_a_background_save_leaves_the_group_to_the_training(world):
    folder, group, pwrite = world.folder / "background", dist.new_group(), os.pwrite
    weights = convert(numbers(8, 2), "torch", device=(world.line, [Shard(0)]))
    may_write = threading.Event()

    def held(descriptor, data, offset):
        assert not offset or may_write.wait(30)
        return pwrite(descriptor, data, offset)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "pwrite", held)
        pending = checkpoint.save(folder, {"w": weights, "step": 1}, group=group, wait=False)
        weights.zero_()
        dist.all_reduce(total := torch.ones(1), group=group)
        dist.destroy_process_group(group)
        assert total == world.ranks and not pending.done()
        with no_communication(world):
            may_write.set()
            pending.result()
    assert torch.equal(checkpoint.load(folder, "torch")["w"], numbers(8, 2))
    dist.barrier()
    assert [file.name for file in folder.iterdir()] == ["model.safetensors"]


def check_a_background_save_fails_on_every_rank_but_waits_for_a_slow_one(world):
    folder, group, pwrite = world.folder / "fails later", dist.group.WORLD, os.pwrite
    old = {"w": convert(numbers(8, 2), "torch", device=(world.line, [Shard(0)]))}

    def slow(*arguments):
        time.sleep(2.5)
        return pwrite(*arguments)

    def full(descriptor, data, offset):
        if offset:
            raise OSError(errno.ENOSPC, "No space left on device")
        return pwrite(descriptor, data, offset)

    def save(tree, culprit, write):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(folder_group, "PATIENCE_SECONDS", 2.0)
            patch.setattr(os, "pwrite", write if world.rank == culprit else pwrite)
            checkpoint.save(folder, tree, group=group, wait=False).result()

    save(old, 1, slow)
    for culprit in (0, 1):
        with pytest.raises(OSError if world.rank == culprit else PeerError, match="No space"):
            save({"w": old["w"] + 1}, culprit, full)
    with pytest.MonkeyPatch.context() as patch:
        if world.rank == 1:  # To the others, it is as if it had died.
            patch.setattr(folder_group.FolderGroup, "_beat", lambda _: None)
        with pytest.raises(PeerError, match="given up" if world.rank else "no sign of life"):
            save({"w": old["w"] + 1}, 1, lambda *a: await_removal(folder) or pwrite(*a))
    assert torch.equal(checkpoint.load(folder, "torch")["w"], numbers(8, 2))


def await_removal(folder):
    while list(folder.glob(".saving-*")):
        time.sleep(0.05)


def check_a_sharded_model_on_the_meta_device_is_restored(world):
    def build():
        model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5))
        model[1].weight = model[0].weight
        return model

    torch.manual_seed(0)
    reference, folder = build(), world.folder / "for meta"
    checkpoint.save(folder, reference.state_dict(), group=dist.group.WORLD)
    for is_module in (True, False):
        with torch.device("meta"):
            model = fully_shard(build(), mesh=world.line)
        with no_communication(world):
            restored = checkpoint.restore(model if is_module else model.state_dict(), folder)
        if not is_module:
            model.load_state_dict(restored, assign=True)
        assert model[1].weight is model[0].weight and model[0].weight.placements == (Shard(0),)
        assert torch.equal(model(torch.arange(5)), reference(torch.arange(5)))


def check_ranks_that_disagree_are_refused(world):
    folder, group = world.folder / "disagree", dist.group.WORLD
    crossed = convert(numbers(8, 8), "torch", device=(world.line, [Shard(world.rank % 2)]))
    with pytest.raises(interop.InteropError, match="different placements"):
        checkpoint.save(folder, {"w": crossed}, group=group)
    with pytest.raises(interop.InteropError, match=r"rank 1 to 1\.safetensors"):
        checkpoint.save(folder / f"{world.rank}.safetensors", {"w": numbers(2)}, group=group)
    dist.barrier()
    assert not list(folder.iterdir())


def check_a_file_has_its_size_before_any_byte_is_written(world):
    """With no `fallocate`, as before NFS 4.2."""
    path, sizes, pwrite = world.folder / "sized.safetensors", set(), os.pwrite

    def noting_the_size(descriptor, data, offset):
        sizes.add(os.fstat(descriptor).st_size)
        return pwrite(descriptor, data, offset)

    sharded = {"w": convert(numbers(8), "torch", device=(world.line, [Shard(0)]))}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writing, "_fallocate", lambda *_: 0)
        patch.setattr(os, "pwrite", noting_the_size)
        checkpoint.save(path, sharded, group=dist.group.WORLD)
    assert sizes == {path.stat().st_size}


def check_a_rank_finds_a_folder_that_it_remembers_as_missing(world):
    """NFS forgets once the parent is listed, and a FUSE cache only after some time."""
    sharded = {"w": convert(numbers(8), "torch", device=(world.line, [Shard(0)]))}
    real_stat, real_iterdir = os.stat, Path.iterdir
    for listings_needed in (1, 3):
        top, listed = world.folder / f"new {listings_needed}", []

        def stat(path, *, top=top, listed=listed, needed=listings_needed, **options):
            if Path(path).is_relative_to(top) and listed.count(top.parent) < needed:
                raise FileNotFoundError(errno.ENOENT, "remembered", str(path))
            return real_stat(path, **options)

        def iterdir(path, listed=listed):
            listed.append(path)
            return real_iterdir(path)

        with pytest.MonkeyPatch.context() as patch:
            if world.rank:
                patch.setattr(os, "stat", stat)
                patch.setattr(Path, "iterdir", iterdir)
            checkpoint.save(top / "step", sharded, group=dist.group.WORLD)
        assert not world.rank or listed[-1] == top / "step"
        assert torch.equal(checkpoint.load(top / "step", "torch")["w"], numbers(8))


def check_writes_that_the_file_system_drops_are_noticed(world):
    """A mounted bucket keeps the whole file of the host that closed it last."""
    folder, group, pwrite = world.folder / "bucket", dist.group.WORLD, os.pwrite
    checkpoint.save(folder, {"w": numbers(2)}, group=group)
    sparse = torch.zeros(world.ranks, 1000)
    sparse[:, 500] = 1

    def dropping(descriptor, data, offset):
        return len(data) if offset else pwrite(descriptor, data, offset)

    cases = [(sparse, Shard(0)), (numbers(8, 8), Shard(1))]
    for (whole, placement), loser in itertools.product(cases, (0, world.ranks - 1)):
        sharded = {"w": convert(whole, "torch", device=(world.line, [placement]))}
        with pytest.MonkeyPatch.context() as patch:
            if world.rank == loser:
                patch.setattr(os, "pwrite", dropping)
            with pytest.raises(PeerError, match=f"what rank {loser} wrote .* was lost"):
                checkpoint.save(folder, sharded, group=group)
        assert torch.equal(checkpoint.load(folder, "torch")["w"], numbers(2))


def check_uneven_shards_of_fsdp_over_tensor_parallelism_are_saved(world):
    for rows in (5, 7):
        layer = torch.nn.Linear(2, rows, bias=False)
        layer.weight.data = numbers(rows, 2)
        parallelize_module(layer, world.grid["tp"], ColwiseParallel())
        fully_shard(layer, mesh=world.grid["dp"])
        checkpoint.save(world.folder / "uneven", layer.state_dict(), group=dist.group.WORLD)
        saved = safetensors.torch.load_file(world.folder / "uneven/model.safetensors")
        assert torch.equal(saved["weight"], numbers(rows, 2))


def check_stack_writes_only_this_ranks_rows(world):
    for rows in (1, 5):
        whole = numbers(rows, 3)
        batch = interop.stack(list(whole), device=(world.line, [Shard(0)]))
        assert batch.to_local().untyped_storage().nbytes() == batch.to_local().nbytes
        assert torch.equal(batch.full_tensor(), whole)


def check_prefetch(world):
    batches = [numbers(4, 2) + step for step in range(3)]
    placed = list(prefetch(batches, "torch", device=(world.line, [Shard(0)])))
    assert all(torch.equal(a.full_tensor(), b) for a, b in zip(placed, batches, strict=True))


def check_bad_placements(world):
    for placements, message in [
        ([Shard(0), Shard(0)], "as many placements"),
        (Shard(0), "as many placements"),
        (["x"], "is not a placement"),
        ([Shard(2)], "has no axis"),
    ]:
        with pytest.raises(interop.InteropError, match=message):
            convert(numbers(4, 4), "torch", device=(world.line, placements))


def check_a_rank_that_dies_leaves_no_other_waiting(world):
    """Last, since it ends the group."""
    folder, group = (
        world.folder / "survives",
        dist.new_group(timeout=datetime.timedelta(seconds=60)),
    )
    sharded = {"w": convert(numbers(8), "torch", device=(world.line, [Shard(0)]))}
    checkpoint.save(folder, sharded, group=group)
    with pytest.MonkeyPatch.context() as patch:
        if world.rank == 1:
            patch.setattr(os, "pwrite", lambda *_: world.die())
        with pytest.raises(PeerError, match="no longer be reached"):
            checkpoint.save(folder, {"w": sharded["w"] + 1}, group=group)
    assert torch.equal(checkpoint.load(folder, "torch")["w"], numbers(8))
