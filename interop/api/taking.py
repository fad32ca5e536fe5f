"""`take`: some positions of a tensor, or of each in a tree, as new tensors or into `out`."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, Unpack, cast, overload

import numpy as np

from interop.api import rows
from interop.api.annotations import JaxLike, OneTensor, ResultOptions, TorchLike, Tree
from interop.api.list_columns import ListColumns, is_padded
from interop.api.native import IndexedWrite, convert, holds_numbers
from interop.api.padding import Padding, PadOptions, padding_of
from interop.core.native import Allocator
from interop.errors import (
    ArgumentError,
    ArgumentTypeError,
    IndexingError,
    LayoutError,
    ReadOnlyError,
    a_type,
)
from interop.routing import labels, native
from interop.routing.native import (
    Framework,
    Request,
    framework_of,
    needs_grad,
    request_for_new,
    target_named,
)
from interop.routing.slots import Slots
from interop.routing.tree_conversion import check_kinds
from interop.routing.trees import Leaf, Path, flatten, keys_of, locate_at, name_of

if TYPE_CHECKING:
    import jax
    import torch
    from numpy.typing import NDArray

    from interop.api.native import Positions
    from interop.core.native import Tensor


class _Options(ResultOptions, PadOptions, total=False):
    axis: int


@overload
def take(
    obj: Tree, index: object, *, to: str | None = None, **options: Unpack[_Options]
) -> Any: ...
@overload
def take(
    obj: OneTensor, index: object, *, to: Literal["numpy"], **options: Unpack[_Options]
) -> NDArray[Any]: ...
@overload
def take(
    obj: OneTensor, index: object, *, to: Literal["interop"], **options: Unpack[_Options]
) -> Tensor: ...
@overload
def take(
    obj: OneTensor, index: object, *, to: Literal["torch"], **options: Unpack[_Options]
) -> torch.Tensor: ...
@overload
def take(
    obj: OneTensor, index: object, *, to: Literal["jax"], **options: Unpack[_Options]
) -> jax.Array: ...
@overload
def take(obj: NDArray[Any], index: object, **options: Unpack[_Options]) -> NDArray[Any]: ...
@overload
def take(obj: Tensor, index: object, **options: Unpack[_Options]) -> Tensor: ...
@overload
def take(obj: TorchLike, index: object, **options: Unpack[_Options]) -> torch.Tensor: ...
@overload
def take(obj: JaxLike, index: object, **options: Unpack[_Options]) -> jax.Array: ...
@overload
def take(
    obj: object,
    index: object,
    *,
    to: str | None = None,
    out: object = None,
    **options: Unpack[_Options],
) -> Any: ...
def take(
    obj: object,
    index: object,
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
    """The positions `index` along an axis, picked, cast and moved in one pass.

    Parameters
    ----------
    obj : tensor or tree
        From any frameworks, or `scaled`. In a tree, lists of labels and columns of text or dates
        are indexed too. Single values, such as a name, pass through.
    index : list or tensor of integers
        From any framework and on any device. Negative values count from the end. As in
        `numpy.take`, its axes take the place of `axis`.
    axis : int, default 0
    to : str, optional
        The result's framework. The default is that of the first tensor.
    dtype, device, allocator : optional
        As in `convert`.
    pad, pad_to, pad_multiple, pad_side : optional
        As in `stack`, for the rows of Arrow's columns of lists, which may then differ in length.
    out : tensor or tree, optional
        What to write into, in place of `to`, `dtype`, `device` and `allocator`.

    Returns
    -------
    tensor or tree
        New tensors, which share no memory with `obj`, or else `out`.

    Raises
    ------
    IndexError
        If `axis` or a value of `index` is out of range. Nothing has been written.
    ValueError
        If a list or a column has another length than the tensors, or if `out` has other shapes or
        keys than the result, or cannot be written.

    Examples
    --------
    >>> table = np.arange(8, dtype=np.float32).reshape(4, 2)
    >>> interop.take(table, [3, 0], to="torch", dtype="bfloat16")
    tensor([[6., 7.],
            [0., 1.]], dtype=torch.bfloat16)
    >>> interop.take({"x": np.arange(3), "file": ["a", "b", "c"]}, [2, 0])
    {'x': array([2, 0]), 'file': ['c', 'a']}
    """
    if index is None:
        raise ArgumentTypeError("index must be a list or a tensor of integers, not None")
    if out is not None and any(option is not None for option in (to, dtype, device, allocator)):
        raise ArgumentError("out= cannot be combined with to=, dtype=, device= or allocator=")
    leaves, structure = flatten(obj, expand=True, is_leaf=_is_whole)
    if not any(leaf.framework or _has_labels(leaf) for leaf in leaves):
        raise ArgumentTypeError(f"{a_type(obj)} is not a tensor, and holds none")
    padding = padding_of(pad, pad_to, pad_multiple, pad_side)
    taking = _Taking(leaves, index, axis, padding)
    if out is not None:
        taking.fill(out)
        return out
    numeric = taking.tensors | taking.lists
    first = numeric[min(numeric)] if numeric else None
    target: Framework | None
    if to is not None:
        target = target_named(to)
    else:
        target = first.framework.target_like(first.value) if first and first.framework else None
    request = request_for_new(
        target or target_named("numpy"), dtype, device, allocator, label="take"
    )
    request.in_tree = leaves[0].path is not None
    if request.has_placement:
        name = request.target.name
        pads = padding.options if padding else {}
        taken = take(obj, taking.positions(), axis=axis, to=name, dtype=dtype, **pads)
        return convert(taken, name, device=device, allocator=allocator)
    lists = None
    if padding is not None:
        uncast = request_for_new(request.target, None, device, allocator, label="take")
        lists = ListColumns(padding, uncast, dtype, request.in_tree, False)
    return structure.rebuild(taking.make(request, target, lists))


def _is_whole(node: object) -> bool:
    return rows.is_rows(node) or labels.is_non_tensor_data(node)


def _has_labels(leaf: Leaf) -> bool:
    """A bare list of numbers is more likely meant as a tensor than as a column of labels."""
    is_bare = leaf.path is None and isinstance(leaf.value, list | tuple)
    return rows.is_column(leaf) and not (is_bare and holds_numbers(list(leaf.value)))


@contextmanager
def _at(path: Path | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        locate_at(error, path)
        raise


class _Taking:
    """One call. Every leaf is checked before the first is written."""

    def __init__(
        self, leaves: list[Leaf], index: object, axis: int, padding: Padding | None
    ) -> None:
        self._leaves, self._axis, self._padding = leaves, axis, padding
        self._writes = [IndexedWrite(None, index, axis, src_name="index")]
        self._index = cast("Positions", self._writes[0].src_index)
        self._sizes: dict[int, Path | None] = {}  # Along the axis, and a tensor that has each.
        self._vectors: list[tuple[int, Path | None]] = []
        self.tensors: dict[int, Leaf] = {}
        self.lists: dict[int, Leaf] = {}
        self._columns: dict[int, Leaf] = {}
        for place, leaf in enumerate(leaves):
            try:
                if padding is not None and is_padded(leaf, padding):
                    self.lists[place] = leaf
                elif rows.is_column(leaf) and not _is_lone_string_tensor(leaf):
                    self._columns[place] = leaf
                elif leaf.framework:
                    self.tensors[place] = leaf
                else:
                    rows.check_has_no_rows(leaf.value)
            except Exception as error:
                locate_at(error, leaf.path)
                raise
        if padding is not None:
            padding.check_keys([leaf.path for leaf in leaves])
            if self.lists and axis != 0:
                raise IndexingError("rows of a column of lists can be taken only along axis 0")

    def positions(self) -> NDArray[np.int64]:
        return np.array(self._index.flat, np.int64).reshape(self._index.shape)

    def make(
        self, request: Request, target: Framework | None, lists: ListColumns | None
    ) -> list[object]:
        """The result for each leaf. Without a target, each column stays in its own framework."""
        reserved, dtypes = {}, []
        for place, (value, framework, path) in self.tensors.items():
            assert framework is not None
            try:
                source = request.load(framework, value)
                write, axis = self._write_for(source, path)
                # A source's traits include the gradient of a plain copy, which is not this one's.
                model = None if needs_grad(source) else value
                pending = native.reserve_result(request, write.taken_from(source), model)
                write.stream = pending.stream
                to_read = source if source.is_packed else native.prepare_source(request, source)
                write.add(pending.result, to_read)
            except Exception as error:
                locate_at(error, path)
                raise
            is_tracked = (
                framework is target and needs_grad(source) and framework.autograd.is_tracked(value)
            )
            reserved[place] = pending, axis if is_tracked else None
            dtypes.append(source.dtype)
        if lists is not None:
            self._add_lists(lists, dict.fromkeys(self.lists))
            dtypes += lists.source_dtypes()
        check_kinds(dtypes, request)
        results = [leaf.value for leaf in self._leaves]
        for place, taken in self._take_columns().items():
            with _at(self._leaves[place].path):
                results[place] = _for_target(taken, self._leaves[place], request, target)
        for write in self._writes:
            write.run()
        for place, result in lists.finish().items() if lists else ():
            results[place] = result
        for place, (pending, tracked_axis) in reserved.items():
            try:
                result = pending.deliver(request)
            except Exception as error:
                locate_at(error, self._leaves[place].path)
                raise
            if tracked_axis is not None:
                flat = self._index.flat
                result = request.target.autograd.link_taken(
                    result, results[place], flat, tracked_axis
                )
            results[place] = result
        return results

    def fill(self, out: object) -> None:
        found = flatten(out, expand=True, is_leaf=lambda node: _is_whole(node) or _is_empty(node))
        outs = {keys_of(leaf.path): leaf for leaf in found[0]}
        for value, framework, path in self.tensors.values():
            with _at(path):
                partner = _partner(outs, path)
                assert framework is not None and partner.framework is not None
                self._add_pair(partner.framework, partner.value, framework, value, path)
        lists = None
        if self._padding is not None:
            request = request_for_new(target_named("interop"), None, None, None, label="take")
            lists, partners = ListColumns(self._padding, request, None, True, True), {}
            for place, (_, _, path) in self.lists.items():
                with _at(path):
                    partners[place] = _partner(outs, path).value
            self._add_lists(lists, partners)
        slots, puts = Slots(out), []
        for place, taken in self._take_columns().items():
            with _at(path := self._leaves[place].path):
                puts.append(rows.column_writer(slots, outs.pop(keys_of(path), None), taken))
        for leaf in outs.values():
            if leaf.framework:
                with _at(leaf.path):
                    raise ArgumentError("out has a tensor that the result lacks")
        for write in self._writes:
            write.run()
        if lists is not None:
            lists.finish()
        for put in puts:
            put()

    def _add_lists(self, lists: ListColumns, outs: dict[int, Any]) -> None:
        for place, (column, _, path) in self.lists.items():
            with _at(path):
                self._check_size(size := len(column))
                self._sizes.setdefault(size, path)
                self._index.check_range(0, size)
                lists.add(
                    place, column, path, np.asarray(self.positions() % max(size, 1)), outs[place]
                )
        assert self._padding is not None
        self._padding.check_used()

    def _add_pair(
        self, target: Framework, out: object, framework: Framework, value: object, path: Path | None
    ) -> None:
        destination = self._writes[0].read_destination(target, out)
        source = framework.read_near(value, None, destination.device, True)
        write, _ = self._write_for(source, path)
        if destination.shape != (shape := write.taken_from(source).shape):
            raise LayoutError(f"out has shape {destination.shape}, but the result has {shape}")
        if framework is target and needs_grad(source) and target.autograd.is_tracked(value):
            raise ReadOnlyError(
                "gradients cannot flow through out=, and the source requires grad; call this "
                "without out=, or under torch.no_grad()"
            )
        write.add(destination, source)

    def _write_for(self, source: Tensor, path: Path | None) -> tuple[IndexedWrite, int]:
        """The write that takes from this tensor, and its axis."""
        if -source.ndim <= self._axis < source.ndim:
            self._sizes.setdefault(source.shape[self._axis], path)
        elif source.ndim == 1 and path is not None:
            # Along any axis, `stack` makes one vector of the items' numbers.
            self._vectors.append((len(source), path))
            if len(self._writes) == 1:
                self._writes.append(IndexedWrite(None, self.positions(), 0, src_name="index"))
            return self._writes[1], 0
        return self._writes[0], self._axis

    def _take_columns(self) -> dict[int, object]:
        if self._vectors and not self._sizes:
            with _at(self._vectors[0][1]):
                raise IndexingError(f"axis {self._axis} is out of range for a tensor of one axis")
        for size, path in self._vectors:
            with _at(path):
                self._check_size(size)
        taken = {}
        for place, (value, _, path) in self._columns.items():
            with _at(path):
                self._check_size(size := rows.size_along(value, self._axis))
                self._sizes.setdefault(size, path)
                self._index.check_range(self._axis, size)
                taken[place] = self._take_column(value, size)
        return taken

    def _take_column(self, column: Any, size: int) -> object:
        positions = np.asarray(self.positions() % max(size, 1))
        if _is_string_tensor(column):
            return take(column, positions, axis=self._axis if len(column.shape) > 1 else 0)
        return rows.take_rows(column, positions, self._axis)

    def _check_size(self, size: int) -> None:
        for other, path in self._sizes.items():
            if other != size:
                raise LayoutError(
                    f"it has {size} rows, but {name_of(path)!r} has {other} along axis "
                    f"{self._axis}; leave out of the tree what has no value for each row"
                )


def _partner(outs: dict[tuple[Hashable, ...], Leaf], path: Path | None) -> Leaf:
    partner = outs.pop(keys_of(path), None)
    if partner is None or partner.framework is None:
        raise ArgumentError("the result has a tensor here, but out has none")
    return partner


def _is_empty(node: object) -> bool:
    return type(node) in (list, tuple) and not node


def _is_string_tensor(value: object) -> bool:
    """Whether its strings are bytes in a framework's tensor, which only the copy engine indexes."""
    framework = framework_of(value)
    is_array = isinstance(value, np.ndarray) or labels.is_arrow_column(value)
    return framework is not None and framework.is_target and not is_array


def _is_lone_string_tensor(leaf: Leaf) -> bool:
    return leaf.path is None and _is_string_tensor(leaf.value)


def _for_target(taken: object, leaf: Leaf, request: Request, target: Framework | None) -> object:
    """Text goes to a target that has string tensors, as in `convert`."""
    if leaf.framework is not None and leaf.path is None:
        if target is None and request.dtype is None and request.device is None:
            return taken
        return convert(taken, request.target.name, dtype=request.dtype, device=request.device)
    if target is None or leaf.framework is None:
        return taken
    is_own = leaf.framework.target_like(leaf.value) is target
    is_wanted = labels.is_text(taken) and labels.holds_strings(target)
    return convert(taken, target.name) if is_wanted and not is_own else taken
