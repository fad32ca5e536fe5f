"""`take`: some positions of a tensor, or of each in a tree, as new tensors or into `out`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from interop.api.annotations import JaxLike, OneTensor, ResultOptions, TorchLike, Tree
from interop.api.functions import convert
from interop.api.indexing import IndexedWrite
from interop.core.allocator import Allocator
from interop.errors import ArgumentError, ArgumentTypeError, LayoutError, ReadOnlyError
from interop.routing import router
from interop.routing.framework import Framework, needs_grad, target_named
from interop.routing.request import request_for_new
from interop.routing.tree_conversion import check_kinds
from interop.routing.trees import Leaf, Path, Structure, flatten, locate_at

if TYPE_CHECKING:
    import jax
    import torch
    from numpy.typing import NDArray

    from interop.core.tensor import Tensor


class _Options(ResultOptions, total=False):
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
    out: object = None,
) -> Any:
    """The positions `index` along an axis, picked, cast and moved in one pass.

    Parameters
    ----------
    obj : tensor or tree
        From any frameworks, or `scaled`. In a tree, leaves that are no tensors pass through.
    index : list or tensor of integers
        From any framework and on any device. Negative values count from the end. As in
        `numpy.take`, its axes take the place of `axis`.
    axis : int, default 0
    to : str, optional
        The result's framework. The default is that of the first tensor.
    dtype, device, allocator : optional
        As in `convert`.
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
        If `out` has other shapes or keys than the result, or cannot be written.

    Examples
    --------
    >>> table = np.arange(8, dtype=np.float32).reshape(4, 2)
    >>> interop.take(table, [3, 0], to="torch", dtype="bfloat16")
    tensor([[6., 7.],
            [0., 1.]], dtype=torch.bfloat16)
    """
    if index is None:
        raise ArgumentTypeError("index must be a list or a tensor of integers, not None")
    if out is not None and any(option is not None for option in (to, dtype, device, allocator)):
        raise ArgumentError("out= cannot be combined with to=, dtype=, device= or allocator=")
    leaves, structure = flatten(obj, expand=True)
    if not any(leaf.framework for leaf in leaves):
        raise ArgumentTypeError(f"a {type(obj).__name__} is not a tensor, and holds none")
    write = IndexedWrite(None, index, axis, src_name="index")
    if out is None:
        return _take_new(leaves, structure, write, axis, to, dtype, device, allocator)
    _take_into(out, leaves, write)
    return out


def _take_new(
    leaves: list[Leaf],
    structure: Structure,
    write: IndexedWrite,
    axis: int,
    to: str | None,
    dtype: object,
    device: object,
    allocator: Allocator | str | None,
) -> Any:
    value, framework, path = next(leaf for leaf in leaves if leaf.framework)
    assert framework is not None
    target = framework.target_like(value) if to is None else target_named(to)
    request = request_for_new(target, dtype, device, allocator, label="take")
    request.in_tree = path is not None
    if request.has_placement:
        taken = _take_new(leaves, structure, write, axis, target.name, dtype, None, None)
        return convert(taken, target.name, device=device, allocator=allocator)
    reserved, dtypes = {}, []
    for place, (value, framework, path) in enumerate(leaves):
        if framework is None:
            continue
        try:
            source = request.load(framework, value)
            # The gradient of a plain copy, which is one of a source's traits, is not this one's.
            with_traits = None if needs_grad(source) else value
            own, deferred = router.reserve(request, with_traits, write.stand_in(source))
            write.stream = deferred.stream
            to_read = source if source.is_packed else router.prepare_source(request, source)
            write.add(deferred.result, to_read)
        except Exception as error:
            locate_at(error, path)
            raise
        is_tracked = framework is target and needs_grad(source) and target.is_tracked(value)
        reserved[place] = own, deferred, is_tracked
        dtypes.append(source.dtype)
    check_kinds(dtypes, request)
    write.run()
    results = [leaf.value for leaf in leaves]
    for place, (own, deferred, is_tracked) in reserved.items():
        result = router.deliver(request, deferred, own)
        if is_tracked:
            assert write.src_index is not None
            result = target.link_taken(result, results[place], write.src_index.flat, axis)
        results[place] = result
    return structure.rebuild(results)


def _take_into(out: object, leaves: list[Leaf], write: IndexedWrite) -> None:
    outs = {_keys(leaf.path): leaf for leaf in flatten(out, expand=True)[0] if leaf.framework}
    for value, framework, path in leaves:
        if framework is None:
            continue
        try:
            partner = outs.pop(_keys(path), None)
            if partner is None or partner.framework is None:
                raise ArgumentError("out has no tensor for this one")
            _add_pair(write, partner.framework, partner.value, framework, value)
        except Exception as error:
            locate_at(error, path)
            raise
    for leaf in outs.values():
        unmatched = ArgumentError("out has a tensor that the result lacks")
        locate_at(unmatched, leaf.path)
        raise unmatched
    write.run()


def _add_pair(
    write: IndexedWrite, target: Framework, out: object, framework: Framework, value: object
) -> None:
    destination = write.read_destination(target, out)
    source = framework.read_near(value, None, destination.device, True)
    if destination.shape != (shape := write.stand_in(source).shape):
        raise LayoutError(f"out has shape {destination.shape}, but the result has {shape}")
    if framework is target and needs_grad(source) and target.is_tracked(value):
        raise ReadOnlyError(
            "gradients cannot flow through out=, and the source requires grad; leave out= out, or "
            "call this under torch.no_grad()"
        )
    write.add(destination, source)


def _keys(path: Path | None) -> tuple[Hashable, ...]:
    return () if path is None else (*_keys(path.parent), path.key)
