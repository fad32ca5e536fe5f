"""Converts every tensor of a tree, with small copies between host and GPU made together."""

from collections.abc import Hashable, Iterable
from typing import Any

from interop.copying.native import Writer
from interop.core.native import Device, DType, Tensor, view_key
from interop.errors import ArgumentTypeError, DTypeError, UnsupportedSourceError, a_type
from interop.routing import labels, native
from interop.routing.containers import container_of
from interop.routing.native import Pending, Request, framework_of, needs_grad
from interop.routing.placing import PendingShards, Source, Step, comparable
from interop.routing.trees import Leaf, Structure, flatten, locate_at, name_of


def convert_tree(tree: object, request: Request) -> Any:
    """The same containers around converted tensors."""
    return CopiedTree(tree, request).deliver(request)


def map_tensors(tree: object, request: Request, step: Step) -> Any:
    """The same containers around what `step` makes of each tensor."""
    _, structure, results, _ = _for_each_tensor(tree, request, step)
    return structure.rebuild(results)


class CopiedTree:
    """A tree, or one tensor, whose copies have all been made. Its sources may now change."""

    def __init__(self, tree: object, request: Request) -> None:
        leaves, self._structure, self._results, tensors = _for_each_tensor(
            tree, request, native.convert_or_defer
        )
        self._paths = [leaf.path for leaf in leaves]
        self._texts = {i: leaves[i].value for i, view in tensors.items() if view.dtype.is_object}
        waiting = [
            part
            for result in self._results
            for part in (result.parts if type(result) is PendingShards else (result,))
            if type(part) is Pending
        ]
        _fill(waiting, request)

    def deliver(self, request: Request) -> Any:
        """The same containers around the target's tensors."""
        delivered: dict[int, object] = {}
        results = list(self._results)
        for index, result in enumerate(results):
            if type(result) is Pending or type(result) is PendingShards:
                try:
                    if id(result) not in delivered:
                        delivered[id(result)] = result.deliver(request)
                except Exception as error:
                    locate_at(error, self._paths[index])
                    raise
                results[index] = delivered[id(result)]
        for index, source in self._texts.items():
            results[index] = labels.restore_text(results[index], [source])
        return self._structure.rebuild(results)


def _for_each_tensor(
    tree: object, request: Request, step: Step
) -> tuple[list[Leaf], Structure, list[object], dict[int, Tensor]]:
    """Gives what `step` makes of each tensor, once for tied ones, and other leaves as they are.

    Last comes the view of each tensor, by its place.
    """
    request.in_tree = framework_of(tree) is None
    if request.in_tree and container_of(tree) is None:
        raise ArgumentTypeError(
            f"{a_type(tree)} is neither a tensor nor a container; make a tensor of a number with "
            "interop.asarray, or add your own class with interop.register_container"
        )
    leaves, structure = flatten(tree)
    tensors, sharded, results = _load(leaves, request)
    if structure.has_repeats and not all(map(request.keeps_tied, tensors.values())):
        leaves, structure = flatten(tree, expand=True)
        tensors, sharded, results = _load(leaves, request)
    check_kinds((tensor.dtype for tensor in tensors.values()), request)
    tied: dict[Hashable, object] = {}
    for index, tensor in tensors.items():
        value, framework, path = leaves[index]
        assert framework is not None
        key: Hashable = index
        if request.keeps_tied(tensor):
            # Tensors over the same memory may have different gradients.
            by_object = not tensor.size or (framework is request.target and needs_grad(tensor))
            key = (id(value),) if by_object else view_key(tensor)
        try:
            if request.has_placement or index in sharded:
                source = sharded.get(index) or Source(request, framework, value, tensor)
                device = device_for(request, leaves[index], tensor)
                if index in sharded and key != index:
                    key = (id(value),)
                key = key, comparable(device)
                if key not in tied:
                    tied[key] = source.convert(device, step)
            elif key not in tied:
                tied[key] = step(request, framework, value, tensor)
        except Exception as error:
            locate_at(error, path)
            raise
        results[index] = tied[key]
    return leaves, structure, results, tensors


def device_for(request: Request, leaf: Leaf, view: Tensor | None) -> Any:
    """The device or placement that `device=` gives this leaf."""
    device = request.device_as_given
    if not (request.has_placement and callable(device)):
        return device
    return device(name_of(leaf.path), leaf.value if hasattr(leaf.value, "shape") else view)


def _load(
    leaves: list[Leaf], request: Request
) -> tuple[dict[int, Tensor], dict[int, Source], list[object]]:
    """By place: a view of each leaf that has one, or of a shard; the sharded leaves; and the
    result for each of the others."""
    tensors, sharded, results = {}, {}, [leaf.value for leaf in leaves]
    takes_text = labels.holds_strings(request.target) and request.device in (None, "cpu")
    for index, (value, framework, path) in enumerate(leaves):
        if framework is None or (path and not takes_text and labels.is_text(value)):
            results[index] = _passed(value, request)
            continue
        try:
            if (shards := framework.shards_of(value)) is None:
                tensors[index] = request.load(framework, value)
            else:
                sharded[index] = Source(request, framework, value, shards)
                tensors[index] = sharded[index].pieces[0].view
        except Exception as error:
            results[index] = None
            if isinstance(error, UnsupportedSourceError) and path and labels.is_text(value):
                results[index] = _passed(value, request)  # It has gaps, or is ragged.
            elif isinstance(error, UnsupportedSourceError):
                there = request.on(device_for(request, leaves[index], None))
                results[index] = native.keep(there, framework, value)
            if results[index] is None:
                locate_at(error, path)
                raise
    return tensors, sharded, results


def _passed(value: object, request: Request) -> object:
    """A label as it is. A column of them is copied if the tensors beside it always are."""
    return labels.detached(value) if request.always_copies else value


def check_kinds(dtypes: Iterable[DType], request: Request) -> None:
    """Refuses a `dtype=` that would cast none of a tree's tensors, which have these types."""
    if not request.in_tree or (wanted := request.dtype) is None:
        return
    found = dict.fromkeys(dtypes)
    if found and all(dtype.kind != wanted.kind for dtype in found):
        mapping = {dtype.name: wanted.name for dtype in found}
        raise DTypeError(
            f"in a tree, dtype={wanted.name!r} casts only {wanted.kind} tensors, and there are "
            f"none; to cast other kinds, name them, as in dtype={mapping}"
        )


def _fill(results: list[Pending], request: Request) -> None:
    """Writes those that are still empty."""
    writer = Writer(None, request.non_blocking, request.saturate, may_overlap=False)
    streams: dict[tuple[Device, Device], object] = {}
    writer.stream_for = lambda to, origin: streams[to, origin]
    for pending in results:
        if (source := pending.source) is not None:
            streams[pending.result.buffer.device, source.buffer.device] = pending.stream
            writer.add(pending.result, source)
            pending.source = None
    writer.run()
