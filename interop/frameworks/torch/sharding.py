"""torch's DTensors. Nothing here communicates."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from interop.errors import ArgumentError, LayoutError, UnsupportedSourceError
from interop.probes import torch_offloaded_dtensor
from interop.routing.shards import Placement, Region, Shape, Sharded

try:
    from torch.distributed.tensor import DTensor
except ImportError:  # Before torch 2.5.
    from torch.distributed._tensor import DTensor  # type: ignore[attr-defined]

_REMEDY = "convert it to a matching placement, or gather it first with .full_tensor()"
Runs = list[range]  # A rank's indices along one axis, in the order that it stores them.


def _chunk(runs: Runs, count: int, index: int) -> Runs:
    """As torch.chunk cuts: the last chunks may be short or empty."""
    size = -(-sum(map(len, runs)) // count)
    start, kept = size * index, []
    for run in runs:
        kept.append(run[max(start, 0) : max(start + size, 0)])
        start -= len(run)
    return [run for run in kept if run]


def _cut_order(factors: list[int], counts: list[int]) -> list[int] | None:
    """The order in which several mesh axes cut one tensor axis, or None if there is none.

    FSDP2 cuts what tensor parallelism has cut already, though its mesh axis comes first. It marks
    that with a `_StridedShard`, whose split factor is the number of parts before its own cut.
    """
    order: list[int] = []
    for axis in reversed(range(len(factors))):
        parts_before = [math.prod(counts[i] for i in order[:n]) for n in range(len(order) + 1)]
        if factors[axis] not in parts_before:
            return None
        order.insert(parts_before.index(factors[axis]), axis)
    return order


def _local_runs(size: int, cuts: list[tuple[Any, int, int]]) -> Runs:
    """Each cut is a placement, the size of its mesh axis, and this rank's index along that."""
    runs = [range(size)]
    factors = [getattr(placement, "split_factor", 1) for placement, _, _ in cuts]
    order = _cut_order(factors, [count for _, count, _ in cuts])
    if order is not None:
        for _, count, index in (cuts[i] for i in order):
            runs = _chunk(runs, count, index)
        return runs
    # A reshape can leave other split factors. The rank then has a chunk of each of that many parts.
    for parts, (_, count, index) in zip(factors, cuts, strict=True):
        runs = [run for i in range(parts) for run in _chunk(_chunk(runs, parts, i), count, index)]
    return runs


class Offloaded(tuple[Any, ...]):
    """The placements of a DTensor whose mesh is of GPUs, but whose shards are kept on the CPU."""

    def __repr__(self) -> str:
        return f"offloaded {tuple(self)}"


def device_of(tensor: Any) -> tuple[Any, tuple[Any, ...]]:
    """The `device=` that gives a DTensor like this one."""
    mesh, placements = tensor.device_mesh, tensor.placements
    is_offloaded = tensor.device.type == "cpu" and mesh.device_type != "cpu"
    return mesh, Offloaded(placements) if is_offloaded else placements


def _from_offloaded(local: Any, mesh: Any, placements: Any, shape: Any, strides: Any) -> Any:
    """`DTensor.from_local`, without its move to the mesh's device. torch has no public way."""
    wrap = torch_offloaded_dtensor()
    if wrap is None:
        raise UnsupportedSourceError(
            f"torch {torch.__version__} cannot make a DTensor whose shards are offloaded to the "
            "CPU; convert its .to_local(), or pass device=(mesh, placements) to move it"
        )
    return wrap(local, mesh, placements, False, shape, strides)


class TorchPlacement(Placement):
    needs_row_major = True  # A DTensor has one set of strides for every rank.

    def __init__(self, mesh: Any, placements: Sequence[Any]) -> None:
        if not isinstance(placements, Sequence) or len(placements) != mesh.ndim:
            raise ArgumentError(
                f"a mesh of {mesh.ndim} axes needs a list of as many placements, not {placements}"
            )
        for each in placements:
            if not hasattr(each, "is_partial"):
                raise ArgumentError(f"{each!r} is not a placement, such as Shard(0) or Replicate()")
            if each.is_partial():
                raise UnsupportedSourceError(
                    f"the placement Partial ({each!r}) stands for sums that are still pending; "
                    "redistribute to Replicate() or Shard() first"
                )
            if not (each.is_replicate() or each.is_shard() or hasattr(each, "split_factor")):
                raise UnsupportedSourceError(f"the placement {each!r} is not supported")
        self._mesh, self._placements = mesh, tuple(placements)
        self._is_offloaded = isinstance(placements, Offloaded)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TorchPlacement) and vars(self) == vars(other)

    def local_regions(self, shape: Shape) -> list[tuple[Region, Any]]:
        kind = "cpu" if self._is_offloaded else self._mesh.device_type
        coordinate = self._mesh.get_coordinate()
        device = f"cuda:{torch.cuda.current_device()}" if kind == "cuda" else kind
        if coordinate is None:
            raise ArgumentError("this rank is not in the device mesh")
        cuts: list[list[tuple[Any, int, int]]] = [[] for _ in shape]
        for each, count, index in zip(self._placements, self._mesh.shape, coordinate, strict=True):
            if each.is_replicate():
                continue
            if not -len(shape) <= each.dim < len(shape):
                raise LayoutError(f"shape {shape} has no axis for {each!r}")
            cuts[each.dim].append((each, count, index))
        axes = list(map(_local_runs, shape, cuts))
        if any(a.stop != b.start for runs in axes for a, b in itertools.pairwise(runs)):
            raise UnsupportedSourceError(
                f"{self._placements} gives this rank scattered slices of the tensor, and only one "
                "block is supported; redistribute to Shard() or Replicate() first"
            )
        region = tuple(range(runs[0].start, runs[-1].stop) if runs else range(0) for runs in axes)
        return [(region, device)]

    def assemble(self, shape: Shape, parts: list[Any]) -> Any:
        strides = torch.empty(shape, device="meta").stride()
        if self._is_offloaded:
            return _from_offloaded(
                parts[0], self._mesh, self._placements, torch.Size(shape), strides
            )
        return DTensor.from_local(
            parts[0],
            self._mesh,
            self._placements,
            run_check=False,
            shape=torch.Size(shape),
            stride=strides,
        )


def shards_of(tensor: Any) -> Sharded:
    placement = TorchPlacement(*device_of(tensor))
    local = tensor.to_local()
    if hasattr(local, "wait"):  # The result of a collective that the user started.
        local = local.wait()
    return Sharded(
        tuple(tensor.shape),
        placement,
        [local],
        _REMEDY,
        lambda: None if tensor.is_inference() else torch.autograd.graph.increment_version(tensor),
    )
