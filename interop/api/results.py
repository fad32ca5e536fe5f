"""New tensors that a feature fills itself, as from a file: reserve each, fill it, deliver it."""

from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any

from interop.core.native import DType
from interop.routing import placing
from interop.routing.native import (
    Pending,
    TensorMeta,
    cast_for,
    is_placement,
    request_for_new,
    target_named,
)
from interop.routing.placing import PendingShards
from interop.routing.tree_conversion import check_kinds

__all__ = ["Pending", "PendingShards", "Results", "TensorMeta"]


class Results:
    """The results of one call, whose arguments mean what they do for `convert`."""

    def __init__(
        self,
        to: str | None = None,
        dtype: object = None,
        device: object = None,
        allocator: object = None,
        *,
        label: str,
    ) -> None:
        self.to = to or (placing.target_for(device) if is_placement(device) else "interop")
        self._casting_to = partial(
            Results, self.to, device=device, allocator=allocator, label=label
        )
        self._request = request_for_new(
            target_named(self.to), dtype, device, allocator, label=label
        )

    @property
    def in_tree(self) -> bool:
        """Whether the tensors are leaves of a tree, where `dtype` casts only those of its kind."""
        return self._request.in_tree

    @in_tree.setter
    def in_tree(self, in_tree: bool) -> None:
        self._request.in_tree = in_tree

    @property
    def may_share_memory(self) -> bool:
        """Whether two results may be one tensor. JAX cannot donate one buffer twice."""
        return not self._request.target.describe()["immutable"]

    def dtype_for(self, source: DType) -> DType:
        return cast_for(self._request, source)

    def for_leaf(self, shape: tuple[int, ...], source: DType) -> "Results":
        """These arguments for one tensor of a checkpoint, which keeps 32 bits if it is a scalar.

        Optimizers count their steps in float32 scalars, and in bfloat16 257 would become 256.
        """
        cast = self.dtype_for(source)
        if shape or not (
            self.in_tree and cast.kind == source.kind and cast.bits < 32 <= source.bits
        ):
            return self
        return self._casting_to(dtype="float32" if source.name == "float64" else None)

    def check_kinds(self, dtypes: Iterable[DType]) -> None:
        """Refuses a `dtype` that would cast none of the tensors, which have these types."""
        check_kinds(dtypes, self._request)

    def device_for(self, name: str, meta: TensorMeta) -> Any:
        device = self._request.device_as_given
        is_function = self._request.has_placement and callable(device)
        return device(name, meta.zeros()) if is_function else device

    @staticmethod
    def device_key(device: object) -> Hashable:
        return placing.comparable(device)

    def reserve(self, meta: TensorMeta, device: object = None) -> Pending | PendingShards:
        """Memory for one result, on the `device_for` it. The caller fills each of its `regions`."""
        return placing.reserve(self._request.on(device), meta)

    def deliver(self, pending: Pending | PendingShards) -> Any:
        return pending.deliver(self._request)
