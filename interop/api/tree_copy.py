"""`copy` between two trees, whose leaves are matched by name."""

import itertools
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from interop.api.native import asarray, check_copy, copy_many, source_or_shards
from interop.api.plain_values import PlainFill, is_blank, is_plain_value, named_leaves, split_like
from interop.api.ties import Fill, find_conflicts, memory_of
from interop.copying.native import find_overlaps, writing_to
from interop.core.native import Tensor
from interop.errors import (
    ArgumentTypeError,
    InteropError,
    MismatchError,
    ReadOnlyError,
    a_type,
    locate,
)
from interop.frameworks.templates import has_no_memory
from interop.routing import mapped_files
from interop.routing.containers import container_of
from interop.routing.native import framework_of, is_plain
from interop.routing.placing import local_pieces, pairs_between
from interop.routing.shards import Sharded
from interop.routing.trees import Leaf

_Pair = tuple[Tensor, Tensor]
_MOST_SHOWN = 10


class Unmatched(NamedTuple):
    """The names that only the destination has, and those that only the source has."""

    missing: list[str]
    unexpected: list[str]


def copy_trees(
    dst: object, src: object, strict: bool, stream: object, non_blocking: bool, saturate: bool
) -> Unmatched | None:
    if framework_of(src) is not None or container_of(src) is None:
        raise ArgumentTypeError(
            f"the destination is {a_type(dst)} and not a tensor, so the source must be a container "
            f"of tensors too, not {a_type(src)}"
        )
    if is_plain_value(dst) and dst:
        source_or_shards(dst)  # A bare list of numbers is refused, as it was meant as a tensor.
    leaves, sources = named_leaves(dst), named_leaves(src)
    leaves, sources = split_like(leaves, sources), split_like(sources, leaves)
    destinations = _destinations_in(dst, leaves, stream)
    plain = PlainFill(dst, stream)
    pairs: dict[str, list[_Pair]] = {}
    matched, misfits = set(), plain.misfits
    for name, leaf in leaves.items():
        try:
            if name not in sources:
                continue
            if name not in destinations:
                if has_no_memory(leaf.value):
                    raise ReadOnlyError("the destination is abstract")
                if plain.add(name, leaf, sources[name]):
                    matched.add(name)
                continue
            destination = destinations[name]
            if (source := _source_view(sources[name], destination, stream)) is None:
                continue
            matched.add(name)
            if source.shape != destination.shape:
                misfits.append(f"{name} is {source.shape}, and must be {destination.shape}")
                pairs[name] = []
            else:
                pairs[name] = _local_pairs(destination, source, stream)
        except Exception as error:
            _locate_in_destination(error, name, leaf)
            raise
    filled = {_identity_of(destinations[name]) for name in pairs}
    tied = {name for name, tensor in destinations.items() if _identity_of(tensor) in filled}
    wanted = [name for name, leaf in leaves.items() if not is_blank(leaf)]
    offered = [name for name, leaf in sources.items() if not is_blank(leaf)]
    unmatched = Unmatched(
        [name for name in wanted if name not in matched and name not in tied],
        [n for n in offered if n not in matched and (n not in leaves or is_blank(leaves[n]))],
    )
    is_disjoint = any(unmatched) and matched.isdisjoint([*wanted, *offered])
    if misfits or is_disjoint or (strict and any(unmatched)):
        raise _mismatch(unmatched, plain.obstacles, misfits, [], is_disjoint)
    fills = [Fill(name, *pair) for name, some in pairs.items() for pair in some]
    conflicts = find_conflicts(fills, lambda some: _write(some, stream, False, saturate))
    if conflicts or plain.conflicts:
        raise _mismatch(unmatched, plain.obstacles, [], conflicts + plain.conflicts, False)
    writes = _detached([(fill.dst, fill.src) for fill in fills], stream)
    for name in pairs:
        if isinstance(sharded := destinations[name], Sharded):
            sharded.begin_write()
    _write(writes, stream, non_blocking, saturate)
    plain.write()
    return None if strict else unmatched


def _local_pairs(dst: Tensor | Sharded, src: Tensor | Sharded, stream: object) -> list[_Pair]:
    if isinstance(dst, Tensor) and isinstance(src, Tensor):
        pairs = [(dst, src)]
    else:
        pairs = pairs_between(dst, src, stream)
    for pair in pairs:
        check_copy(*pair)
    return pairs


def _destinations_in(
    tree: object, leaves: dict[str, Leaf], stream: object
) -> dict[str, Tensor | Sharded]:
    again, views = named_leaves(tree), {}
    for name, leaf in leaves.items():
        value, framework, _ = leaf
        try:
            if framework is not None and not is_plain_value(value):
                shards = framework.shards_of(value)
                views[name] = shards or framework.read_destination(value, stream)
                _check_kept(views[name], value, again[name].value, stream)
        except Exception as error:
            _locate_in_destination(error, name, leaf)
            raise
    return views


def _locate_in_destination(error: Exception, name: str, leaf: Leaf) -> None:
    # An error about gradients has better advice of its own.
    is_tracked = leaf.framework is not None and leaf.framework.autograd.is_tracked(leaf.value)
    is_stuck = has_no_memory(leaf.value) or (isinstance(error, ReadOnlyError) and not is_tracked)
    if is_stuck and isinstance(error, InteropError):
        error.args = (f"{error}. For a new tree with these values, use checkpoint.restore",)
    locate(error, f"at {name!r}")


def _check_kept(view: Tensor | Sharded, value: object, again: object, stream: object) -> None:
    """Some containers, such as a lazy stack or NumPy's open .npz, make each value anew."""
    if again is value or not isinstance(view, Tensor) or not view.size:
        return
    other = source_or_shards(again, stream)
    if isinstance(other, Tensor) and other.buffer.ptr != view.buffer.ptr:
        raise ReadOnlyError(
            "the destination gives out only a copy of its values, so a write would be lost"
        )


def _detached(pairs: list[_Pair], stream: object) -> list[_Pair]:
    """The same pairs, with a copy of each source that one of the writes could change."""
    # A source that is its own destination is changed by no write but one of the same values.
    moving = [i for i, (dst, src) in enumerate(pairs) if not _is_same_view(dst, src)]
    overlaps = find_overlaps([dst for dst, _ in pairs], [pairs[i][1] for i in moving])
    at_risk = set(itertools.compress(moving, overlaps[len(pairs) :]))
    return [
        (dst, asarray(src, copy=True, stream=stream) if i in at_risk else src)
        for i, (dst, src) in enumerate(pairs)
    ]


def _is_same_view(dst: Tensor, src: Tensor) -> bool:
    is_plain_pair = is_plain(src) and is_plain(dst) and not src.dtype.is_object
    return is_plain_pair and _place_of(src) == _place_of(dst)


def _place_of(tensor: Tensor) -> Hashable:
    return tensor.data_ptr, tensor.dtype, tensor.strides


def _source_view(
    leaf: Leaf, destination: Tensor | Sharded, stream: object
) -> Tensor | Sharded | None:
    if leaf.framework is not None:
        return source_or_shards(leaf.value, stream)
    if isinstance(leaf.value, int | float | complex | np.number | np.bool_):
        return asarray(leaf.value, dtype=local_pieces(destination)[0].view.dtype)
    return None


def _identity_of(destination: Tensor | Sharded) -> Hashable:
    if isinstance(destination, Tensor):
        return memory_of(destination)
    local = local_pieces(destination)[0].view
    # A rank whose shards are empty cannot see a tie, and must not fail where the others succeed.
    return memory_of(local) if local.size else ("empty", destination.shape)


def _mismatch(
    unmatched: Unmatched,
    obstacles: dict[str, str],
    misfits: list[str],
    conflicts: list[str],
    is_disjoint: bool,
) -> MismatchError:
    advice = ""
    if conflicts:
        advice = "Untie the destinations, or leave all but one of their names out of the source"
    elif obstacles:
        advice = "Pass an object's state_dict(), use register_container, or leave these out"
    elif is_disjoint:
        advice = "No name is in both trees; rename the source's keys, or nest it to add a prefix"
    elif not misfits:
        advice = "Rename the source's keys, or pass strict=False to copy those that match"
    return mismatch_error(*unmatched, obstacles, misfits, conflicts, advice)


def mismatch_error(
    missing: list[str],
    unexpected: list[str],
    obstacles: dict[str, str],
    misfits: list[str],
    conflicts: list[str],
    advice: str,
) -> MismatchError:
    faults = {
        "missing from the source": [name for name in missing if name not in obstacles],
        "unexpected in the source": unexpected,
        "that cannot be filled": [f"{name}, as {why}" for name, why in obstacles.items()],
        "of the wrong shape": misfits,
        "tied in the destination, with different values in the source": conflicts,
    }
    lines = ["the trees do not match, and nothing was written"]
    for fault, names in faults.items():
        if names:
            more = f"; and {len(names) - _MOST_SHOWN:,} more" * (len(names) > _MOST_SHOWN)
            lines.append(f"  {len(names):,} {fault}: {'; '.join(names[:_MOST_SHOWN])}{more}")
    error = MismatchError("\n".join([*lines, advice]).rstrip())
    error.missing, error.unexpected, error.wrong_shapes = missing, unexpected, misfits
    return error


def _write(pairs: list[_Pair], stream: object, non_blocking: bool, saturate: bool) -> None:
    def write_in_order(some: list[_Pair]) -> None:
        dsts, srcs = [dst for dst, _ in some], [src for _, src in some]
        copy_many(dsts, srcs, stream=stream, non_blocking=non_blocking, saturate=saturate)

    if not mapped_files.maps or stream is not None or not all(_is_simple(dst) for dst, _ in pairs):
        return write_in_order(pairs)
    # The sources of tied destinations agree, so one of them is enough.
    distinct = {memory_of(dst): (dst, src) for dst, src in pairs}.values()
    from_files: dict[mapped_files.Reader, list[_Pair]] = {}
    others: list[_Pair] = []
    for dst, src in distinct:
        file = mapped_files.file_under(src)
        if file is not None and file.reader.takes(dst, src):
            from_files.setdefault(file.reader, []).append((dst, src))
        else:
            others.append((dst, src))
    if not from_files or any(find_overlaps([dst for dst, _ in distinct], [])):
        return write_in_order(pairs)
    write_in_order(others)
    with writing_to(dst.buffer for dst, _ in pairs):
        for reader, taken in from_files.items():
            reader.write(taken, saturate)
    return None


def _is_simple(tensor: Tensor) -> bool:
    is_forward = min(tensor.strides, default=0) >= 0
    return is_plain(tensor) and is_forward and not (tensor.is_packed or tensor.dtype.is_object)
