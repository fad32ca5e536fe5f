"""torch's DTensors. Nothing here communicates."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from interop.errors import ArgumentError, LayoutError, UnsupportedSourceError
from interop.routing.shards import Box, Placement, Shape, Sharded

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


class TorchPlacement(Placement):
    needs_row_major = True  # A DTensor has one set of strides for every rank.

    def __init__(self, mesh: Any, placements: Sequence[Any]) -> None:
        if not isinstance(placements, Sequence) or len(placements) != mesh.ndim:
            raise ArgumentError(
                f"a mesh of {mesh.ndim} axes needs as many placements: {placements}"
            )
        for each in placements:
            if not hasattr(each, "is_partial"):
                raise ArgumentError(f"{each!r} is no placement, such as Shard(0) or Replicate()")
            if each.is_partial():
                raise UnsupportedSourceError(
                    f"the placement Partial ({each!r}) stands for sums that are still pending; "
                    "redistribute to Replicate() or Shard() first"
                )
            if not (each.is_replicate() or hasattr(each, "dim")):
                raise UnsupportedSourceError(f"the placement {each!r} is not supported")
        self._mesh, self._placements = mesh, tuple(placements)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TorchPlacement) and vars(self) == vars(other)

    def local_boxes(self, shape: Shape) -> list[tuple[Box, Any]]:
        kind, coordinate = self._mesh.device_type, self._mesh.get_coordinate()
        device = f"cuda:{torch.cuda.current_device()}" if kind == "cuda" else kind
        if coordinate is None:
            raise ArgumentError("this rank is not in the device mesh")
        axes = [[range(size)] for size in shape]
        for each, count, index in zip(self._placements, self._mesh.shape, coordinate, strict=True):
            if each.is_replicate():
                continue
            if not -len(shape) <= each.dim < len(shape):
                raise LayoutError(f"shape {shape} has no axis for {each!r}")
            # FSDP2 over tensor parallelism cuts within each of the parts that the latter will take.
            parts = getattr(each, "split_factor", 1)
            cuts = (_chunk(_chunk(axes[each.dim], parts, i), count, index) for i in range(parts))
            axes[each.dim] = list(itertools.chain(*cuts))
        if any(a.stop != b.start for runs in axes for a, b in itertools.pairwise(runs)):
            raise UnsupportedSourceError(f"{self._placements} gives this rank scattered slices")
        box = tuple(range(runs[0].start, runs[-1].stop) if runs else range(0) for runs in axes)
        return [(box, device)]

    def assemble(self, shape: Shape, parts: list[Any]) -> Any:
        strides = torch.empty(shape, device="meta").stride()
        return DTensor.from_local(
            parts[0],
            self._mesh,
            self._placements,
            run_check=False,
            shape=torch.Size(shape),
            stride=strides,
        )


def shards_of(tensor: Any) -> Sharded:
    placement = TorchPlacement(tensor.device_mesh, tensor.placements)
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
