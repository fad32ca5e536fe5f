"""`stack` and `concat`: many trees become one, leaf by leaf."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Mapping, Set, Sized
from typing import TYPE_CHECKING, Any, Literal, Unpack, cast, overload

import numpy as np

from interop.api import rows, worker_memory
from interop.api.annotations import JaxLike, OneTensor, ResultOptions, TorchLike, Tree
from interop.api.native import Joiner, Output, holds_numbers, is_plain_list
from interop.api.padding import Padding, PadOptions, Shaping, padding_of
from interop.api.taking import take
from interop.core.native import Allocator, Tensor
from interop.errors import ArgumentError, ArgumentTypeError
from interop.frameworks.pyarrow.lists import is_list_column, is_table
from interop.routing import labels
from interop.routing.containers import container_of
from interop.routing.native import framework_of, is_placement, request_for_new, target_named
from interop.routing.placing import target_for
from interop.routing.slots import Slots
from interop.routing.tree_conversion import check_kinds
from interop.routing.trees import Leaf, flatten, locate_at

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
        return _join(items, True, axis, to, dtype, device, allocator, padding, out)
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
    return _join(items, False, axis, to, dtype, device, allocator, padding, out)


def _join(
    items: Iterable[object],
    new_axis: bool,
    axis: int,
    to: str | None,
    dtype: object,
    device: object,
    allocator: object,
    padding: Padding | None,
    out: object,
) -> Any:
    items = _listed(items)
    if out is not None and not (to is dtype is device is allocator is None):
        raise ArgumentError(
            "out= decides the result's framework, dtype and memory, so it cannot "
            "go with to=, dtype=, device= or allocator="
        )
    first = items[0]

    def is_leaf(node: object) -> bool:
        if new_axis:
            return (padding is not None and is_plain_list(node)) or labels.is_non_tensor_data(node)
        # An item that is itself a tuple or a list may be a record, with a field in each place.
        return _is_batch(node) or (node is not first and _is_batch_of_labels(node))

    leaves, structure = flatten(first, expand=True, is_leaf=is_leaf)
    fills: list[object] = [None] * len(leaves)
    shapings: list[Shaping | None] = [None] * len(leaves)
    if padding is not None:
        padding.check_keys(paths := [leaf.path for leaf in leaves])
        fills, shapings = [*map(padding.value_at, paths)], [*map(padding.shaping_at, paths)]
    columns = structure.columns(items, "items[{}]")
    outs = [None] * len(leaves) if out is None else [c[0] for c in structure.columns([out], "out")]
    in_tree = not leaves or leaves[0].path is not None
    if to is None and device is not None and is_placement(device):
        to = target_for(device)
    # A function chooses each leaf's device later, when the target is known.
    choose, device = (device, None) if callable(device) else (None, device)
    target = target_named("interop" if to is None else to)
    label = "stack" if new_axis else "concat"
    request = request_for_new(target, None, device, allocator, label=label)
    joiner = Joiner(
        new_axis, axis, request, dtype, choose, in_tree, to is not None, out is not None
    )
    results: list[object] = [None] * len(leaves)
    outputs: dict[int, Output] = {}
    texts, lists, puts = [], [], []
    index = 0
    try:
        for index, column in enumerate(columns):
            framework = leaves[index].framework
            # A frame of text is no tensor, but its columns can be mixed up as well.
            if reader := framework or (not new_axis and framework_of(column[0])):
                reader.check_alike(column)
            fill = fills[index]
            if framework and in_tree and out is None and _text_in(column) is not None:
                texts.append(index)
            elif holds_numbers(column) and not _is_empty_text(column, fill):
                outputs[index] = joiner.read(column, fill, shapings[index] is not None, outs[index])
            else:
                results[index] = _as_list(column, new_axis)
                lists.append(index)
        # Now the numbers have chosen the framework, which may have no tensor for text.
        for index in texts:
            column, own = columns[index], padding and padding.of_leaf(leaves[index].path)
            target = joiner.choose_target(text := _text_in(column))
            name = target.name if labels.holds_strings(target) else _own_target(text)
            results[index] = _join(column, new_axis, axis, name, None, None, None, own, None)
        if out is not None:
            slots = Slots(out)
            for index in lists:
                if not (results[index] is outs[index] is None):
                    place = Leaf(outs[index], None, leaves[index].path)
                    puts.append(rows.column_writer(slots, place, results[index]))
    except Exception as error:
        locate_at(error, leaves[index].path)
        raise
    if dtype is not None:
        check_kinds([output.source_dtype for output in outputs.values()], joiner.casts)
    allocate = worker_memory.allocate if worker_memory.is_in_worker() else None
    try:
        for index, output in outputs.items():
            joiner.prepare(output, fills[index], shapings[index], allocate, leaves[index].path)
    except Exception as error:
        locate_at(error, leaves[index].path)
        raise
    if padding is not None:
        padding.check_used()
    for index, result in zip(outputs, joiner.finish(), strict=True):
        results[index] = result
    if out is not None:
        for put in puts:
            put()
        return out
    if outputs and not in_tree and outputs[0].source_dtype.is_object:
        return labels.restore_text(results[0], items)
    if new_axis and lists and in_tree:
        # In a batch, a list with no tensor in it has one element for each row.
        structure.make_tuples(unless={*outputs, *texts}.__contains__)
    return structure.rebuild(results)


def _listed(items: Iterable[object]) -> list[object]:
    if type(items) not in (list, tuple) and (
        framework_of(items) is not None
        or isinstance(items, Set | Mapping | str)
        or not isinstance(items, Iterable)
    ):
        raise ArgumentTypeError(
            f"items must be a list of tensors or of trees, not a {type(items).__name__}"
        )
    if not (listed := list(items)):
        raise ArgumentError("there are no items, so the result's shape is unknown")
    return listed


def _is_batch(node: object) -> bool:
    """Whether it is a list of numbers, or one that `stack` could have made of other objects."""
    return is_plain_list(node) or (
        type(node) is list and not holds_numbers(node) and not any(map(container_of, node))
    )


def _is_batch_of_labels(node: object) -> bool:
    """Any list with no tensor in it, or a tuple of text, such as `default_collate` makes."""
    if type(node) is tuple:
        return bool(node) and all(isinstance(each, str | bytes) for each in node)
    return (type(node) is list and rows.is_rows(node)) or labels.is_non_tensor_data(node)


def _text_in(column: list[Any]) -> object:
    """The array of text that says what the column is, or None if that is one of numbers."""
    typed = column[0]
    if isinstance(typed, np.ndarray) and not typed.size:
        typed = next((each for each in column if getattr(each, "size", 1)), typed)
    return typed if framework_of(typed) and labels.is_text(typed) else None


def _is_empty_text(column: list[object], pad: object) -> bool:
    return isinstance(pad, str | bytes) and all(type(each) is list and not each for each in column)


def _own_target(tensor: object) -> str:
    framework = framework_of(tensor)
    assert framework is not None
    return framework.target_like(tensor).name


def _as_list(column: list[Any], new_axis: bool) -> list[object] | None:
    """The result for leaves that are neither tensors nor numbers."""
    kinds = set(map(type, column))
    if kinds == {type(None)}:
        return None
    if kinds == {str}:
        return column
    if any(map(labels.is_non_tensor_data, column)):
        column = [each.tolist() if labels.is_non_tensor_data(each) else each for each in column]
        if new_axis:
            return column
    if not new_axis:
        column = [_rows_in(value) for value in column]
        kinds = set(map(type, column))
    for index, value in enumerate(column):
        is_whole = is_plain_list(value) if new_axis else _is_batch(value) or rows.is_rows(value)
        if container_of(value) is not None and not is_whole:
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


def _rows_in(value: object) -> object:
    """A list of the rows of any column of labels. Any other value is one row."""
    if labels.is_foreign_column(value):
        return labels.as_python_list(value)
    return list(value) if isinstance(value, tuple | range) and rows.is_rows(value) else value
