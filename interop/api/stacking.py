"""`stack` and `concat`: many trees become one, leaf by leaf."""

from __future__ import annotations

from collections.abc import Iterable, Sized
from typing import TYPE_CHECKING, Any, Literal, Unpack, cast, overload

import numpy as np

from interop.api.annotations import JaxLike, OneTensor, ResultOptions, TorchLike, Tree
from interop.api.padding import PadOptions, padding_of
from interop.api.taking import take
from interop.api.tree_join import TreeJoin
from interop.core.native import Allocator, Tensor
from interop.errors import ArgumentError
from interop.frameworks.pyarrow.lists import is_list_column, is_table

if TYPE_CHECKING:
    import jax
    import torch
    from numpy.typing import NDArray


class _Options(ResultOptions, PadOptions, total=False):
    axis: int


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
    pad_to: object = None,
    pad_multiple: object = None,
    pad_side: object = "right",
    out: object = None,
) -> Any:
    """Join tensors, or trees of them, along a new axis.

    Each value is written once, straight into the result. Python numbers become tensors, and
    strings and other objects become lists, so `stack` can be a DataLoader's `collate_fn`. In a
    DataLoader's worker, it writes into shared memory.

    Parameters
    ----------
    items : iterable
        Tensors of any frameworks, layouts and devices, or trees that have the same keys. Or an
        Arrow table or column of lists, whose rows are the items.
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
        mapping gives a value for each key of the tree, and may have no other keys. With `pad`, a
        list of numbers is one tensor.
    pad_to : int, shape or mapping, optional
        The size of an item's first axis once it is padded, or its whole shape, in which None stands
        for the largest size. A larger item is refused.
    pad_multiple : int or mapping, optional
        Rounds the size of the first axis up to a multiple, so that batches have few shapes.
    pad_side : "right", "left" or mapping
        Whether the padding along the first axis comes after an item's values, or before them.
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
    padding = padding_of(pad, pad_to, pad_multiple, pad_side)
    if type(items) is list or not (is_list_column(items) or is_table(items)):
        return TreeJoin(items, True, axis, padding, out).run(to, dtype, device, allocator)
    if axis != 0:
        raise ArgumentError("Arrow's rows are stacked only along axis 0; transpose the result")
    every_row = np.arange(len(cast(Sized, items)))
    return take(
        items,
        every_row,
        to=to,
        dtype=dtype,
        device=device,
        allocator=allocator,
        out=out,
        **(padding.options if padding else {}),
    )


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
    pad_to: object = None,
    pad_multiple: object = None,
    pad_side: object = "right",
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
    pad_to, pad_multiple, pad_side : optional
        As for `stack`, for the first of the other axes. In a whole shape, put None at `axis`.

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
    padding = padding_of(pad, pad_to, pad_multiple, pad_side)
    return TreeJoin(items, False, axis, padding, out).run(to, dtype, device, allocator)
