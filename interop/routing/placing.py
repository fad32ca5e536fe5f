"""Conversions and copies with a sharded side. The router still sees one local tensor at a time."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from interop.copying.native import Writer
from interop.core.native import Tensor
from interop.core.route import Route
from interop.errors import ArgumentError, CopyRequiredError, UnsupportedSourceError
from interop.routing import native
from interop.routing.native import (
    Framework,
    Pending,
    Request,
    TensorMeta,
    framework_of,
    is_placement,
    mark_copied,
    needs_grad,
)
from interop.routing.shards import (
    Piece,
    Placement,
    Region,
    Shape,
    Sharded,
    covering,
    cut,
    shape_of,
    whole,
)

Step = Callable[[Request, Any, object, Tensor], object]


class PendingShards(NamedTuple):
    """A sharded result whose memory has been reserved. Fill each of `regions`, then `deliver`."""

    placement: Placement
    shape: Shape
    parts: list[Any]  # For each local device: its tensor, or something pending that gives it.
    regions: Mapping[Region, Pending]  # Each distinct local slice, if they are left to the caller.

    def deliver(self, request: Request) -> Any:
        parts = [
            part.deliver(request) if isinstance(part, Pending | _Replica) else part
            for part in self.parts
        ]
        return self.placement.assemble(self.shape, parts)


class _Replica(NamedTuple):
    """One device's shard, made from memory that is filled once for all its replicas."""

    filled: Pending
    device: object

    def deliver(self, request: Request) -> Any:
        request = request.on(self.device).for_own_copy()
        return native.convert_one(request, None, None, mark_copied(self.filled.result))


def reserve(request: Request, meta: TensorMeta) -> Pending | PendingShards:
    """As `router.reserve_result`, but the request's device may be a placement."""
    placement = placement_for(request, request.device_as_given) if request.has_placement else None
    if placement is None:
        return native.reserve_result(request, meta)
    regions: dict[Region, Pending] = {}
    replicas = []
    for region, device in placement.local_regions(meta.shape):
        if region not in regions:
            shard = TensorMeta(shape_of(region), meta.dtype, meta.device)
            regions[region] = native.reserve_result(request.on(device), shard, as_source=True)
        replicas.append(_Replica(regions[region], device))
    return PendingShards(placement, meta.shape, replicas, regions)


def pieces_of(source: Tensor | Sharded, load: Callable[[Any], Tensor], obj: object) -> list[Piece]:
    if isinstance(source, Tensor):
        return [Piece(whole(source.shape), source, obj)]
    regions = source.placement.local_regions(source.shape)
    pieces = [
        Piece(region, load(part), part)
        for (region, _), part in zip(regions, source.parts, strict=True)
    ]
    for region, view, _ in pieces:
        if view.shape != shape_of(region) and (view.size or all(region)):
            raise UnsupportedSourceError(
                f"a local shard has shape {view.shape}, where its placement implies "
                f"{shape_of(region)}"
            )
    if not pieces:
        raise UnsupportedSourceError(f"this process holds no shard of the tensor; {source.remedy}")
    return pieces


def local_pieces(source: Tensor | Sharded, stream: object = None) -> list[Piece]:
    def load(part: object) -> Tensor:
        framework = framework_of(part)
        assert framework is not None
        return framework.read_near(part, stream, None, True)

    return pieces_of(source, load, None)


def comparable(device: Any) -> Hashable:
    if type(device) is tuple and is_placement(device):
        return id(device[0]), repr(device[1])
    return device if isinstance(device, Hashable) else repr(device)


def target_for(placement: object) -> str:
    return "torch" if isinstance(placement, tuple) else "jax"


def placement_for(request: Request, device: object) -> Placement | None:
    if not is_placement(device):
        return None
    placement = request.target.placement(device)
    if placement is None:
        raise ArgumentError(
            f"{request.target.name} takes no device={device!r}; a JAX sharding needs the target "
            "'jax', and a (device_mesh, placements) pair needs 'torch'"
        )
    return placement


class Source:
    """One tensor, sharded or not, from which any region can be had."""

    def __init__(
        self, request: Request, framework: Framework | None, obj: Any, read: Tensor | Sharded
    ) -> None:
        self._request, self._framework, self._obj = request, framework, obj
        self._sharded = read if isinstance(read, Sharded) else None
        self._remedy = self._sharded.remedy if self._sharded else ""
        self.shape = read.shape
        self.pieces = pieces_of(read, self._load, obj)

    def _load(self, part: object) -> Tensor:
        assert self._framework is not None
        return self._request.load(self._framework, part)

    def convert(self, device: object, step: Step) -> object:
        """What `step` makes of it on one device, or `PendingShards`. A sharded tensor keeps its
        placement in its own framework, unless a device is named."""
        request, sharded = self._request, self._sharded
        own = sharded if sharded and self._framework is request.target else None
        found = placement_for(request, device)
        if own and (device is None or found == own.placement):
            placement = own.placement
            regions = placement.local_regions(self.shape)
            parts = [self._region(request.on(there), region, step) for region, there in regions]
            if all(part is piece.obj for part, piece in zip(parts, self.pieces, strict=True)):
                return self._obj
        elif found:
            placement, parts = found, self._spread(found, step)
        else:
            return self._region(request.on(device), whole(self.shape), step)
        if request.is_explaining:
            return _summary(parts)
        return PendingShards(placement, self.shape, parts, {})

    def _spread(self, placement: Placement, step: Step) -> list[object]:
        regions = placement.local_regions(self.shape)
        replicas: dict[Region, list[int]] = {}
        for index, (region, _) in enumerate(regions):
            replicas.setdefault(region, []).append(index)
        requests = [self._request.on(device, placement.needs_row_major) for _, device in regions]
        parts: list[object] = [None] * len(regions)
        for region, indices in replicas.items():
            first = requests[indices[0]]
            read_once = None
            if len(indices) > 1 and not first.is_explaining:
                route = self._region(first.for_explaining(), region, native.explain_one)
                read_once = self._gathered(first, region) if route.copies else None
            for index in indices:
                if read_once is None:
                    parts[index] = self._region(requests[index], region, step)
                else:
                    parts[index] = step(requests[index].for_own_copy(), None, None, read_once)
        return parts

    def _nearest_first(self, request: Request) -> list[Piece]:
        def distance(piece: Piece) -> tuple[bool, bool]:
            home = self._sharded and self._framework and self._framework.device_of(piece.obj)
            return home != request.device_as_given, piece.view.device != request.device

        return sorted(self.pieces, key=distance) if len(self.pieces) > 1 else self.pieces

    def _region(self, request: Request, region: Region, step: Step) -> Any:
        pieces = self._nearest_first(request)
        for piece in pieces:
            if piece.region == region and piece.view.shape == shape_of(region):
                return step(request, self._framework, piece.obj, piece.view)
        if self._framework is request.target and any(needs_grad(piece.view) for piece in pieces):
            request.target.autograd.refuse_to_cut_gradient()
        parts = covering(region, pieces, self._remedy)
        if len(parts) == 1:
            return step(request, None, None, parts[0][1].cut(region))
        reason = f"it is gathered from {len(parts)} shards"
        if parts and request.forbids_copies:
            raise CopyRequiredError(f"copy=False, but {reason}")
        if request.is_explaining:
            native.check_reservable(request, self._meta(region))
            return Route(bool(parts), reason if parts else "it is empty")
        return step(request.for_own_copy(), None, None, self._gathered(request, region))

    def _meta(self, region: Region) -> TensorMeta:
        view = max((piece.view for piece in self.pieces), key=lambda view: view.size)
        return TensorMeta(shape_of(region), view.dtype, view.device, view.is_packed)

    def _gathered(self, request: Request, region: Region) -> Tensor:
        parts = covering(region, self._nearest_first(request), self._remedy)
        reserved = native.reserve_result(request, self._meta(region), as_source=True)
        result = reserved.result
        writer = Writer(reserved.stream, saturate=request.saturate, may_overlap=False)
        for part, piece in parts:
            writer.add(cut(result, region, part), native.prepare_source(request, piece.cut(part)))
        writer.run()
        return mark_copied(result)


def _summary(routes: list[Any]) -> Route:
    copied = [route for route in routes if route.copies]
    reasons = "; ".join(dict.fromkeys(route.reason for route in copied or routes))
    return Route(bool(copied), f"{len(copied or routes)} of {len(routes)} local shards: {reasons}")


def pairs_between(
    dst: Tensor | Sharded, src: Tensor | Sharded, stream: object
) -> list[tuple[Tensor, Tensor]]:
    """The local copies that make up one copy between tensors of the same shape."""
    sources = local_pieces(src, stream)
    remedy = src.remedy if isinstance(src, Sharded) else ""
    pairs = []
    for written in local_pieces(dst, stream):
        near = [piece for piece in sources if piece.view.device is written.view.device]
        for part, piece in covering(written.region, near + sources, remedy):
            pairs.append((written.cut(part), piece.cut(part)))
    return pairs
