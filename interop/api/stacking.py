"""`stack` and `concat`: many trees become one, leaf by leaf."""

from __future__ import annotations

import operator
import reprlib
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from interop.api.annotations import JaxLike, OneTensor, ResultOptions, TorchLike, Tree
from interop.api.joining import Join, Joiner, holds_numbers, is_plain_list, listed_items
from interop.core.allocator import Allocator
from interop.core.tensor import Tensor
from interop.errors import ArgumentError, ArgumentTypeError
from interop.routing.containers import container_of
from interop.routing.tree_conversion import check_kinds
from interop.routing.trees import Path, flatten, locate_at

if TYPE_CHECKING:
    import jax
    import torch
    from numpy.typing import NDArray

# Takes the target's name and a tensor to imitate. Gives the result and a view of it, or None.
WorkerAllocate = Callable[[str, Tensor], tuple[object, Tensor] | None]

_load_worker_allocate: Callable[[], WorkerAllocate] | None = None


class _Options(ResultOptions, total=False):
    axis: int
    pad: object


@overload
def stack(items: Iterable[Tree], *, to: str | None = None, **options: Unpack[_Options]) -> Any: ...
@overload
def stack(
    items: Iterable[OneTensor], *, to: Literal["numpy"], **options: Unpack[_Options]
) -> NDArray[Any]: ...
@overload
def stack(
    items: Iterable[OneTensor], *, to: Literal["interop"], **options: Unpack[_Options]
) -> Tensor: ...
@overload
def stack(
    items: Iterable[OneTensor], *, to: Literal["torch"], **options: Unpack[_Options]
) -> torch.Tensor: ...
@overload
def stack(
    items: Iterable[OneTensor], *, to: Literal["jax"], **options: Unpack[_Options]
) -> jax.Array: ...
@overload
def stack(items: Iterable[NDArray[Any]], **options: Unpack[_Options]) -> NDArray[Any]: ...
@overload
def stack(items: Iterable[Tensor], **options: Unpack[_Options]) -> Tensor: ...
@overload
def stack(items: Iterable[TorchLike], **options: Unpack[_Options]) -> torch.Tensor: ...
@overload
def stack(items: Iterable[JaxLike], **options: Unpack[_Options]) -> jax.Array: ...
@overload
def stack(
    items: Iterable[object],
    *,
    to: str | None = None,
    out: object = None,
    **options: Unpack[_Options],
) -> Any: ...
def stack(
    items: Iterable[object],
    *,
    axis: int = 0,
    to: str | None = None,
    dtype: object = None,
    device: object = None,
    allocator: Allocator | str | None = None,
    pad: object = None,
    out: object = None,
) -> Any:
    """Join tensors, or trees of them, along a new axis.

    Each value is written once, straight into the result. Python numbers become tensors, and
    strings and other objects become lists, so `stack` can be a DataLoader's `collate_fn`. In a
    DataLoader's worker, it writes into shared memory.

    Parameters
    ----------
    items : iterable
        Tensors of any frameworks, layouts and devices, or trees that have the same keys.
    axis : int
        Where the new axis goes in each result.
    to : str, optional
        The result's framework. The default is that of the first tensor.
    dtype : dtype or mapping, optional
        What to cast to, as in `convert`. After that, the items' types must agree.
    device : device, optional
        Where the result goes. By default, each leaf stays on the first item's device. As in
        `convert`, it may be a sharding, a mesh with placements, or a function that gives one.
    allocator : Allocator or str, optional
        What provides the result's memory, such as "shared" or "pinned".
    pad : number or mapping, optional
        The value that fills ragged items out to the largest shape, at the end of each axis. A
        mapping gives a value for each key of the tree. With `pad`, a list of numbers is one tensor.
    out : tensor or tree, optional
        Where to write, in place of `to`, `dtype`, `device` and `allocator`.

    Returns
    -------
    tensor or tree
        The first item's containers around new tensors, or `out`.

    Raises
    ------
    ValueError
        If there are no items, or their keys, shapes or dtypes differ. The message names the item
        and the path, and nothing has been written.

    Examples
    --------
    >>> samples = [{"ids": np.array([5, 6, 7]), "label": 1, "file": "a.txt"},
    ...            {"ids": np.array([8]), "label": 0, "file": "b.txt"}]
    >>> batch = interop.stack(samples, pad=0)
    >>> batch["ids"].tolist(), batch["label"].tolist(), batch["file"]
    ([[5, 6, 7], [8, 0, 0]], [1, 0], ['a.txt', 'b.txt'])
    """
    return _join(items, True, axis, to, dtype, device, allocator, pad, out)


@overload
def concat(items: Iterable[Tree], *, to: str | None = None, **options: Unpack[_Options]) -> Any: ...
@overload
def concat(
    items: Iterable[OneTensor], *, to: Literal["numpy"], **options: Unpack[_Options]
) -> NDArray[Any]: ...
@overload
def concat(
    items: Iterable[OneTensor], *, to: Literal["interop"], **options: Unpack[_Options]
) -> Tensor: ...
@overload
def concat(
    items: Iterable[OneTensor], *, to: Literal["torch"], **options: Unpack[_Options]
) -> torch.Tensor: ...
@overload
def concat(
    items: Iterable[OneTensor], *, to: Literal["jax"], **options: Unpack[_Options]
) -> jax.Array: ...
@overload
def concat(items: Iterable[NDArray[Any]], **options: Unpack[_Options]) -> NDArray[Any]: ...
@overload
def concat(items: Iterable[Tensor], **options: Unpack[_Options]) -> Tensor: ...
@overload
def concat(items: Iterable[TorchLike], **options: Unpack[_Options]) -> torch.Tensor: ...
@overload
def concat(items: Iterable[JaxLike], **options: Unpack[_Options]) -> jax.Array: ...
@overload
def concat(
    items: Iterable[object],
    *,
    to: str | None = None,
    out: object = None,
    **options: Unpack[_Options],
) -> Any: ...
def concat(
    items: Iterable[object],
    *,
    axis: int = 0,
    to: str | None = None,
    dtype: object = None,
    device: object = None,
    allocator: Allocator | str | None = None,
    pad: object = None,
    out: object = None,
) -> Any:
    """Join tensors, or trees of them, along an axis that they have.

    It works as `stack` does. A list of numbers is one tensor, and lists of strings are joined, so
    batches from `stack` can be made into a larger one.

    Parameters
    ----------
    items : iterable
        Tensors of any frameworks, layouts and devices, or trees that have the same keys.
    axis : int
        The axis along which the items follow each other.
    to, dtype, device, allocator, out : optional
        As for `stack`.
    pad : number or mapping, optional
        The value that fills the other axes out to the largest item's size.

    Returns
    -------
    tensor or tree
        The first item's containers around new tensors, or `out`.

    Raises
    ------
    ValueError
        If there are no items, or their keys, dtypes or other axes differ. The message names the
        item and the path, and nothing has been written.

    Examples
    --------
    >>> interop.concat([np.ones((1, 2), "int8"), np.full((2, 1), 7, "int8")], pad=-1).tolist()
    [[1, 1], [7, -1], [7, -1]]
    """
    return _join(items, False, axis, to, dtype, device, allocator, pad, out)


def declare_worker_memory(load: Callable[[], WorkerAllocate]) -> None:
    """`load()` gives what allocates results in a DataLoader's worker. It is called only there."""
    global _load_worker_allocate
    _load_worker_allocate = load


def _join(
    items: Iterable[object],
    new_axis: bool,
    axis: int,
    to: str | None,
    dtype: object,
    device: object,
    allocator: object,
    pad: object,
    out: object,
) -> Any:
    items = listed_items(items)
    if out is not None and not (to is dtype is device is allocator is None):
        raise ArgumentError(
            "out= decides the result's framework, dtype and memory, so it cannot "
            "go with to=, dtype=, device= or allocator="
        )
    is_leaf = (None if pad is None else is_plain_list) if new_axis else _is_batch
    leaves, structure = flatten(items[0], expand=True, is_leaf=is_leaf)
    columns = structure.columns(items, "items[{}]")
    outs = [None] * len(leaves) if out is None else [c[0] for c in structure.columns([out], "out")]
    in_tree = not leaves or leaves[0].path is not None
    joiner = Joiner(new_axis, axis, to, dtype, device, allocator, in_tree, out is not None)
    results: list[object] = [None] * len(leaves)
    joins: dict[int, Join] = {}
    index = 0
    try:
        for index, column in enumerate(columns):
            if framework := leaves[index].framework:
                framework.check_alike(column)
            if holds_numbers(column):
                joins[index] = joiner.read(column, _pad_at(pad, leaves[index].path), outs[index])
            else:
                results[index] = _as_list(column, new_axis)
    except Exception as error:
        locate_at(error, leaves[index].path)
        raise
    if dtype is not None:
        check_kinds([join.source_dtype for join in joins.values()], joiner.request)
    allocate = _worker_allocate()
    try:
        for index, join in joins.items():
            joiner.prepare(join, allocate, leaves[index].path)
    except Exception as error:
        locate_at(error, leaves[index].path)
        raise
    for index, result in zip(joins, joiner.finish(), strict=True):
        results[index] = result
    if out is not None and all(map(operator.is_, results, outs)):
        return out
    return structure.rebuild(results)


def _is_batch(node: object) -> bool:
    """Whether it is a list of numbers, or one that `stack` could have made of other objects."""
    return is_plain_list(node) or (
        type(node) is list and not holds_numbers(node) and not any(map(container_of, node))
    )


def _pad_at(pad: object, path: Path | None) -> object:
    """A mapping's value for a key covers all that lies under that key."""
    if path is None or pad is None:
        return pad
    outer = _pad_at(pad, path.parent)
    return outer.get(path.key) if isinstance(outer, Mapping) else outer


def _as_list(column: list[object], new_axis: bool) -> list[object] | None:
    """The result for leaves that are neither tensors nor numbers."""
    kinds = set(map(type, column))
    if kinds == {type(None)}:
        return None
    if kinds == {str}:
        return column
    is_whole = is_plain_list if new_axis else _is_batch
    for index, value in enumerate(column):
        if container_of(value) is not None and not is_whole(value):
            raise ArgumentTypeError(
                f"items[{index}] has a {type(value).__name__}, "
                f"where items[0] has {reprlib.repr(column[0])}"
            )
    if new_axis:
        return column
    if list in kinds and type(None) in kinds:
        raise ArgumentError(
            f"items[{[value is None for value in column].index(True)}] has None where others have "
            "a list; give it a list with one None for each row"
        )
    return [each for value in column for each in (value if type(value) is list else [value])]


def _worker_allocate() -> WorkerAllocate | None:
    get_worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    if get_worker_info is None or get_worker_info() is None or _load_worker_allocate is None:
        return None
    return _load_worker_allocate()
