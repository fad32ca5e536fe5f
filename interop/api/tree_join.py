"""The trees of `stack` and `concat`: lines up the items' leaves, and builds the result around them.

A *column* is what every item has at one leaf. Those of tensors and numbers go to the `Joiner`. Text
and other objects are joined here.
"""

import reprlib
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

import numpy as np

from interop.api import rows, worker_memory
from interop.api.native import Joiner, Output, holds_numbers, is_plain_list
from interop.api.padding import Padding, Shaping
from interop.errors import ArgumentError, ArgumentTypeError, a_type
from interop.routing import labels
from interop.routing.containers import container_of
from interop.routing.native import framework_of, is_placement, request_for_new, target_named
from interop.routing.placing import target_for
from interop.routing.slots import Slots
from interop.routing.tree_conversion import check_kinds
from interop.routing.trees import Leaf, flatten, locate_at


class TreeJoin:
    """One call. Nothing is written until every column has been read and prepared."""

    def __init__(
        self,
        items: Iterable[object],
        new_axis: bool,
        axis: int,
        padding: Padding | None,
        out: object,
    ) -> None:
        self._items, self._new_axis, self._axis = _listed(items), new_axis, axis
        self._padding, self._out = padding, out
        # Each column goes to one of these, by its index.
        self._outputs: dict[int, Output] = {}
        self._texts: list[int] = []
        self._lists: list[int] = []
        self._puts: list[Callable[[], object]] = []  # They write lists into `out`.

    def run(self, to: str | None, dtype: object, device: object, allocator: object) -> Any:
        if self._out is not None and not (to is dtype is device is allocator is None):
            raise ArgumentError(
                "out= decides the result's framework, dtype and memory, so it cannot "
                "go with to=, dtype=, device= or allocator="
            )
        self._line_up()
        self._joiner = joiner = self._new_joiner(to, dtype, device, allocator)
        self._each(self._read, range(len(self._leaves)))
        # Now the numbers have chosen the framework, which may have no tensor for text.
        self._each(self._join_text, self._texts)
        if self._out is not None:
            self._slots = Slots(self._out)
            self._each(self._prepare_list, self._lists)
        if dtype is not None:
            check_kinds([output.source_dtype for output in self._outputs.values()], joiner.casts)
        self._allocate = worker_memory.allocate if worker_memory.is_in_worker() else None
        self._each(self._prepare, self._outputs)
        if self._padding is not None:
            self._padding.check_used()
        return self._finish()

    def _line_up(self) -> None:
        leaves, structure = flatten(self._items[0], expand=True, is_leaf=self._is_leaf)
        self._leaves, self._structure = leaves, structure
        self._in_tree = not leaves or leaves[0].path is not None
        self._fills: list[object] = [None] * len(leaves)
        self._shapings: list[Shaping | None] = [None] * len(leaves)
        if (padding := self._padding) is not None:
            padding.check_keys(paths := [leaf.path for leaf in leaves])
            self._fills = [*map(padding.value_at, paths)]
            self._shapings = [*map(padding.shaping_at, paths)]
        self._columns = structure.columns(self._items, "items[{}]")
        self._results: list[object] = [None] * len(leaves)
        self._outs: list[object] = [None] * len(leaves)
        if self._out is not None:
            self._outs = [column[0] for column in structure.columns([self._out], "out")]

    def _is_leaf(self, node: object) -> bool:
        if self._new_axis:
            is_padded = self._padding is not None and is_plain_list(node)
            return is_padded or labels.is_non_tensor_data(node)
        # An item that is itself a tuple or a list may be a record, with a field in each place.
        return _is_batch(node) or (node is not self._items[0] and _is_batch_of_labels(node))

    def _new_joiner(
        self, to: str | None, dtype: object, device: object, allocator: object
    ) -> Joiner:
        if to is None and device is not None and is_placement(device):
            to = target_for(device)
        # A function chooses each leaf's device later, when the target is known.
        choose, device = (device, None) if callable(device) else (None, device)
        target = target_named("interop" if to is None else to)
        label = "stack" if self._new_axis else "concat"
        request = request_for_new(target, None, device, allocator, label=label)
        has_target, has_out = to is not None, self._out is not None
        return Joiner(
            self._new_axis, self._axis, request, dtype, choose, self._in_tree, has_target, has_out
        )

    def _each(self, step: Callable[[int], None], indices: Iterable[int]) -> None:
        """Takes a step for these columns. An error says which leaf it concerns."""
        for index in indices:
            try:
                step(index)
            except Exception as error:
                locate_at(error, self._leaves[index].path)
                raise

    def _read(self, index: int) -> None:
        column, fill = self._columns[index], self._fills[index]
        framework = self._leaves[index].framework
        # A frame of text is no tensor, but its columns can be mixed up as well.
        if reader := framework or (not self._new_axis and framework_of(column[0])):
            reader.check_alike(column)
        if framework and self._in_tree and self._out is None and _text_in(column) is not None:
            self._texts.append(index)
        elif holds_numbers(column) and not _is_empty_text(column, fill):
            is_shaped = self._shapings[index] is not None
            self._outputs[index] = self._joiner.read(column, fill, is_shaped, self._outs[index])
        else:
            self._results[index] = _as_list(column, self._new_axis)
            self._lists.append(index)

    def _join_text(self, index: int) -> None:
        column = self._columns[index]
        target = self._joiner.choose_target(text := _text_in(column))
        name = target.name if labels.holds_strings(target) else _own_target(text)
        padding = self._padding and self._padding.of_leaf(self._leaves[index].path)
        alone = TreeJoin(column, self._new_axis, self._axis, padding, None)
        self._results[index] = alone.run(name, None, None, None)

    def _prepare_list(self, index: int) -> None:
        if not (self._results[index] is self._outs[index] is None):
            place = Leaf(self._outs[index], None, self._leaves[index].path)
            self._puts.append(rows.column_writer(self._slots, place, self._results[index]))

    def _prepare(self, index: int) -> None:
        fill, shaping, path = self._fills[index], self._shapings[index], self._leaves[index].path
        self._joiner.prepare(self._outputs[index], fill, shaping, self._allocate, path)

    def _finish(self) -> Any:
        outputs, results = self._outputs, self._results
        for index, result in zip(outputs, self._joiner.finish(), strict=True):
            results[index] = result
        if self._out is not None:
            for put in self._puts:
                put()
            return self._out
        if outputs and not self._in_tree and outputs[0].source_dtype.is_object:
            return labels.restore_text(results[0], self._items)
        if self._new_axis and self._lists and self._in_tree:
            # In a batch, a list with no tensor in it has one element for each row.
            self._structure.make_tuples(unless={*outputs, *self._texts}.__contains__)
        return self._structure.rebuild(results)


def _listed(items: Iterable[object]) -> list[object]:
    if type(items) not in (list, tuple) and (
        framework_of(items) is not None
        or isinstance(items, Set | Mapping | str)
        or not isinstance(items, Iterable)
    ):
        raise ArgumentTypeError(f"items must be a list of tensors or of trees, not {a_type(items)}")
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
                f"items[{index}] has {a_type(value)}, where items[0] has {reprlib.repr(column[0])}"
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
