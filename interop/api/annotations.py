"""What the overloads of the public functions are made of.

A framework is recognised here by its methods, and not by its class. To a type checker, the class of
one that is not installed is `Any`, and an overload that took it would match every argument.
"""

from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias, TypedDict

from interop.api.native import Scaled
from interop.core.native import Allocator


class SupportsDLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


class TorchLike(SupportsDLPack, Protocol):
    def untyped_storage(self) -> Any: ...


class JaxLike(SupportsDLPack, Protocol):
    @property
    def addressable_shards(self) -> Any: ...


# What is surely no tree. `__array__` would not tell, since Arrow's tables have it too.
OneTensor: TypeAlias = SupportsDLPack | Scaled
# Its overload comes first, since pyright takes the first for an argument of unknown type.
Tree: TypeAlias = Mapping[Any, Any] | list[Any] | tuple[Any, ...]


class ResultOptions(TypedDict, total=False):
    dtype: object
    device: object
    allocator: Allocator | str | None
