"""Writes safetensors files, of which each process of a group holds a part."""

import contextlib
import hashlib
import itertools
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from interop.api.shards import Piece, Region, Shape, shape_of, whole
from interop.api.types import DType
from interop.checkpoint import safetensors_format
from interop.checkpoint.background import Writing
from interop.checkpoint.contents import first_few
from interop.checkpoint.folder_group import FolderGroup
from interop.checkpoint.groups import Group, share_work
from interop.checkpoint.progress import Meter, Report
from interop.checkpoint.replacing import Replacement, part_in
from interop.checkpoint.shared_folders import Sample, Sampler, await_folder, holds, refresh
from interop.checkpoint.snapshots import snapshot
from interop.checkpoint.tree_writer import SplitTree
from interop.checkpoint.writing import file_writer, write_region, write_tensors
from interop.errors import ArgumentError, PeerError, UnsupportedSourceError


class Item(NamedTuple):
    shape: Shape
    dtype: DType  # In the file.
    pieces: list[Piece]
    is_sharded: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.bits // 8


class Plan(NamedTuple):
    """All but the pieces must be the same on every rank."""

    file: Path
    is_folder: bool
    items: dict[str, Item]
    metadata: Mapping[str, str]
    max_shard_bytes: int | None
    fsync: bool | None
    report: Report
    tree: SplitTree


Pieces = dict[str, list[Piece]]


def detached(plan: Plan, pieces: Pieces) -> tuple[Plan, Pieces]:
    """The plan with a snapshot of these pieces in the place of its tensors, and that snapshot."""
    sources = [(piece.view, plan.items[name].dtype) for name in pieces for piece in pieces[name]]
    copies = iter(snapshot(sources))
    pieces = {
        name: [Piece(piece.region, next(copies)) for piece in pieces[name]] for name in pieces
    }
    items = {name: item._replace(pieces=pieces.get(name, [])) for name, item in plan.items.items()}
    return plan._replace(items=items, tree=plan.tree._replace(tensors={})), pieces


def save_jointly(group: Group, make_plan: Callable[[], Plan]) -> None:
    # Even the checks are inside a step, so that a rank that fails one leaves no other waiting.
    with _JointSave(group) as joint:
        messages = group.step(lambda: joint.start(make_plan()))
        samples = group.step(lambda: joint.write(joint.divide(messages)))
        group.step(lambda: joint.commit(samples, then_close=True))
    joint.report_end()


def begin_jointly(group: Group, make_plan: Callable[[], Plan]) -> Writing:
    """The part of a background save that needs the caller's tensors, or the group's collectives."""
    joint = _JointSave(group, in_background=True)
    mine: Pieces = {}
    try:
        messages = group.step(lambda: joint.start(make_plan()))
        group.step(lambda: mine.update(joint.detach(joint.divide(messages))))
        quiet = joint.enter_context(FolderGroup(group, joint.folder)) if group.size > 1 else Group()
    except BaseException:
        joint.close()
        raise

    def finish() -> None:
        with joint:
            samples = quiet.step(lambda: joint.write(mine))
            quiet.step(lambda: joint.commit(samples, then_close=False))
        joint.report_end()

    return Writing(joint.path, finish, joint.close)


class _JointSave(contextlib.ExitStack):
    """Rank 0 makes the files and commits them. In between, each rank writes its own pieces."""

    def __init__(self, group: Group, *, in_background: bool = False) -> None:
        super().__init__()
        self._group, self._in_background = group, in_background

    @property
    def path(self) -> Path:
        return self._plan.file.parent if self._plan.is_folder else self._plan.file

    def start(self, plan: Plan) -> dict[str, Any]:
        """What the other ranks need to know of this one."""
        self._plan, shards = plan, _split(plan.items, plan.max_shard_bytes)
        self._names_in = [list(shard) for shard in shards]
        structure = plan.tree.structure
        self._tree_entry = {} if structure is None else {safetensors_format.STRUCTURE: structure}
        # A shard on its own is just some tensors, so the index says how they nest.
        metadata = {**plan.metadata, **(self._tree_entry if len(shards) == 1 else {})}
        specs = [{name: (i.dtype, i.shape) for name, i in shard.items()} for shard in shards]
        as_saved = structure is not None and plan.tree.is_as_saved
        self._layouts = [safetensors_format.lay_out(each, metadata, as_saved) for each in specs]
        headers = hashlib.sha256(ascii((specs, dict(plan.metadata))).encode())
        regions = {
            name: [[(axis.start, axis.stop) for axis in piece.region] for piece in item.pieces]
            for name, item in plan.items.items()
            if item.is_sharded
        }
        name = "the folder" if plan.is_folder else plan.file.name  # Only rank 0 looks inside one.
        message: dict[str, Any] = {"headers": headers.hexdigest(), "regions": regions, "name": name}
        message |= {"values": plan.tree.checksums, "wait": not self._in_background}
        if self._group.rank == 0:
            message |= {"folder": self._make_files().name, "fsync": self._replacement.fsync}
            message["header_bytes"] = [len(header) for header, _ in self._layouts]
        else:
            self.callback(refresh, plan.file.parent)  # So that this host finds the new files.
        return message

    def _make_files(self) -> Path:
        plan = self._plan
        if plan.is_folder:
            plan.file.parent.mkdir(parents=True, exist_ok=True)
        self._replacement = self.enter_context(Replacement(plan.file, fsync=plan.fsync))
        for number, (header, places) in enumerate(self._layouts):
            path = self._replacement.part(number)
            nbytes = len(header) + sum(place.nbytes for place in places.values())
            # Some file systems take long to reserve room, which a background save does later.
            reserved = 0 if self._in_background else nbytes
            with file_writer(path, fsync=False, nbytes=reserved) as write:
                # The size comes first. An NFS client fills out a page past a file's end with zeros,
                # and would later write those over another host's bytes.
                if self._group.size > 1:
                    os.truncate(path, nbytes)
                write(memoryview(header), 0)
        return self._replacement.folder

    def divide(self, messages: list[dict[str, Any]]) -> Pieces:
        """Checks that the ranks agree, and gives what this one is to write."""
        for rank, message in enumerate(messages):
            if message["headers"] != messages[0]["headers"] or (
                message["regions"].keys() != messages[0]["regions"].keys()
            ):
                raise ArgumentError(
                    f"ranks 0 and {rank} are saving different names, shapes, dtypes or metadata"
                )
            if (other := message["name"]) != (first := messages[0]["name"]):
                raise ArgumentError(f"rank 0 is saving to {first}, and rank {rank} to {other}")
            if message["wait"] != messages[0]["wait"]:
                raise ArgumentError(
                    f"ranks 0 and {rank} differ in wait=; pass the same value on every rank"
                )
            if differing := message["values"].items() ^ messages[0]["values"].items():
                raise ArgumentError(
                    f"ranks 0 and {rank} have different values for "
                    f"{first_few(sorted({repr(name) for name, _ in differing}))}, and only one can "
                    "be saved; gather them into a list, or have each rank save its own file too"
                )
        self._leader = messages[0]
        self.folder = folder = self._plan.file.with_name(self._leader["folder"])
        if not await_folder(folder):
            raise ArgumentError(
                f"{folder.parent} is not a folder that rank 0 shares with this rank; save to a "
                "file system that every rank can reach"
            )
        return self._own_pieces([message["regions"] for message in messages])

    def detach(self, mine: Pieces) -> Pieces:
        """A snapshot of the pieces. Nothing here refers to the caller's tensors afterwards."""
        self._plan, mine = detached(self._plan, mine)
        return mine

    def write(self, mine: Pieces) -> list[Sample]:
        items, fsync = self._plan.items, self._leader["fsync"]
        total = sum(p.view.size * items[n].dtype.bits // 8 for n in mine for p in mine[n])
        self._meter, sampler = Meter(self._plan.report, total), Sampler()
        for number, (header, places) in enumerate(self._layouts):
            # Rank 0's header counts. It may note a tie that a rank with empty shards cannot see.
            if shift := self._leader["header_bytes"][number] - len(header):
                places = {name: place.moved(place.source, shift) for name, place in places.items()}
            reserves = self._in_background and self._group.rank == 0
            nbytes = len(header) + sum(place.nbytes for place in places.values()) if reserves else 0
            with file_writer(part_in(self.folder, number), fsync=fsync, nbytes=nbytes) as to_file:
                write = sampler.watching(number, to_file) if self._group.size > 1 else to_file
                entire = []
                for name, place in places.items():
                    for piece in mine.get(name, ()):
                        if piece.region == whole(place.shape):
                            entire.append((place, piece.view))
                        else:
                            write_region(place, piece.region, piece.view, write, self._meter)
                write_tensors(entire, write, self._meter)
        return sampler.samples()

    def _own_pieces(self, regions_by_rank: list[dict[str, Any]]) -> Pieces:
        """Every rank works out the same division. A tensor that is not sharded is rank 0's."""
        items = self._plan.items
        holders: dict[tuple[str, Region], list[int]] = {}
        for name, item in items.items():
            if not item.is_sharded:
                holders[name, whole(item.shape)] = [0]
                continue
            found: dict[Region, list[int]] = {}
            for rank, regions in enumerate(regions_by_rank):
                for bounds in regions[name]:
                    if all(region := tuple(range(*axis) for axis in bounds)):
                        found.setdefault(region, []).append(rank)
            if not _lie_on_one_grid(list(found)):
                raise ArgumentError(f"at {name!r}: the ranks have different placements for it")
            if sum(math.prod(shape_of(region)) for region in found) != math.prod(item.shape):
                raise UnsupportedSourceError(
                    f"at {name!r}: some shards are in other processes; call save on every rank "
                    "that holds any, with the same placements, and pass group="
                )
            holders |= {(name, region): ranks for region, ranks in found.items()}
        sizes = [math.prod(shape_of(region)) * items[name].dtype.bits for name, region in holders]
        writers = share_work(sizes, list(holders.values()), self._group.size)
        mine: Pieces = {}
        for (name, region), writer in zip(holders, writers, strict=True):
            if writer == self._group.rank:
                piece = next(piece for piece in items[name].pieces if piece.region == region)
                mine.setdefault(name, []).append(piece)
        return mine

    def commit(self, samples: list[list[Sample]], *, then_close: bool) -> None:
        if self._group.rank != 0:
            return
        for rank, sampled in enumerate(samples):
            for number, offset, data in sampled:
                if not holds(self._replacement.part(number), offset, bytes.fromhex(data)):
                    raise PeerError(
                        f"what rank {rank} wrote in {self._plan.file.parent} was lost. Its file "
                        "system does not let several hosts write to one file, as a mounted bucket "
                        "does not; save to one that does, such as NFS or Lustre"
                    )
        if len(self._names_in) == 1:
            self._replacement.commit_file()
        else:
            total = sum(item.nbytes for item in self._plan.items.values())
            metadata = {"total_size": total, **self._tree_entry}
            self._replacement.commit_shards(self._names_in, metadata)
        if then_close:
            self.close()  # The old shards have gone by the time that any rank returns.

    def report_end(self) -> None:
        self._meter.finish()


def _lie_on_one_grid(regions: list[Region]) -> bool:
    """If distinct regions do, they cannot overlap, so their sizes tell whether any is missing."""
    for along_axis in zip(*regions, strict=True):
        ranges = sorted(set(along_axis), key=lambda each: each.start)
        if any(first.stop > second.start for first, second in itertools.pairwise(ranges)):
            return False
    return True


def _split(items: dict[str, Item], max_bytes: int | None) -> list[dict[str, Item]]:
    if max_bytes is None:
        return [items]
    shards: list[dict[str, Item]] = [{}]
    used = 0
    for name, item in items.items():
        if used and item.nbytes and used + item.nbytes > max_bytes:
            shards.append({})
            used = 0
        shards[-1][name] = item
        used += item.nbytes
    return shards
