"""Variants as they are serialised, and the registry that turns them into objects and back."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from interop.api import asarray
from interop.core.tensor import Tensor
from interop.errors import ArgumentError, ArgumentTypeError, FormatError
from interop.routing.framework import framework_of

T = TypeVar("T")


def as_sequence(tensors: Iterable[T]) -> tuple[T, ...]:
    if framework_of(tensors) is not None or not isinstance(tensors, Iterable):
        raise ArgumentTypeError(f"expected a list of tensors, not a {type(tensors).__name__}")
    return tuple(tensors)


def as_tensor(obj: object) -> Tensor:
    """Refuses numbers and lists: in a list of tensors, they mean that a level is missing."""
    if framework_of(obj) is None:
        raise ArgumentTypeError(f"a {type(obj).__name__} is not a tensor; make an array of it")
    return asarray(obj)


def _check_type_name(type_name: object) -> None:
    if not isinstance(type_name, str):
        raise ArgumentTypeError(f"a type name is a str, not a {type(type_name).__name__}")
    try:
        type_name.encode()
    except UnicodeEncodeError:
        raise ArgumentError(f"the type name {type_name!r} is not valid text") from None


@dataclass(frozen=True, slots=True, init=False, eq=False)
class Variant:
    """One variant in serialised form. `tensors` may come from any framework."""

    type_name: str
    metadata: bytes
    tensors: tuple[Tensor, ...]

    def __init__(
        self, type_name: str, metadata: bytes = b"", tensors: Iterable[object] = ()
    ) -> None:
        _check_type_name(type_name)
        if not isinstance(metadata, bytes | bytearray | memoryview):
            raise ArgumentTypeError(f"metadata must be bytes, not a {type(metadata).__name__}")
        object.__setattr__(self, "type_name", type_name)
        object.__setattr__(self, "metadata", bytes(metadata))
        object.__setattr__(self, "tensors", tuple(map(as_tensor, as_sequence(tensors))))
        if not type_name and (self.metadata or self.tensors):
            raise FormatError("a variant has content but no type name")


@dataclass(frozen=True, slots=True)
class _Codec(Generic[T]):
    type_name: str
    cls: type[T]
    encode: Callable[[T], tuple[bytes, Iterable[object]]]
    decode: Callable[[bytes, tuple[Tensor, ...]], T]


_by_name: dict[str, _Codec[Any]] = {}
_by_class: dict[type, _Codec[Any]] = {}
_registering = threading.Lock()


def register_variant(
    type_name: str,
    cls: type[T],
    *,
    encode: Callable[[T], tuple[bytes, Iterable[object]]],
    decode: Callable[[bytes, tuple[Tensor, ...]], T],
) -> None:
    """Let objects of exactly the class `cls` be serialised as variants named `type_name`.

    `encode(obj)` gives the metadata and the tensors, and `decode(metadata, tensors)` undoes it.
    `decode` sees untrusted bytes, and may raise to refuse them.
    """
    _check_type_name(type_name)
    if not isinstance(cls, type) or not callable(encode) or not callable(decode):
        raise ArgumentTypeError("cls must be a class, and encode and decode must be callable")
    if not type_name or cls in (Variant, type(None)):
        raise ArgumentError("the empty name and None mean an unset variant, and Variant is raw")
    with _registering:
        if taken := _by_name.get(type_name) or _by_class.get(cls):
            raise ArgumentError(
                f"{taken.cls.__qualname__} is already registered as {taken.type_name!r}"
            )
        _by_name[type_name] = _by_class[cls] = _Codec(type_name, cls, encode, decode)


def encode_variant(obj: object) -> Variant:
    """The serialised form of a registered object. None gives an unset Variant."""
    if obj is None:
        return Variant("")
    if isinstance(obj, Variant):
        return obj
    codec = _by_class.get(type(obj))
    if codec is None:
        raise ArgumentTypeError(
            f"a {type(obj).__qualname__} has no variant encoder; add one with "
            "interop.formats.register_variant"
        )
    parts = codec.encode(obj)
    if not isinstance(parts, tuple) or len(parts) != 2:
        raise ArgumentTypeError(f"the encoder of {codec.type_name!r} must give (metadata, tensors)")
    return Variant(codec.type_name, *parts)


def check_known(type_name: str) -> None:
    if type_name and type_name not in _by_name:
        raise FormatError(
            f"the variant type {type_name[:200]!r} has no decoder; add one with "
            "interop.formats.register_variant, or pass keep_unknown=True to keep it as a Variant"
        )


def decode_variant(variant: Variant, *, keep_unknown: bool = False) -> Any:
    """The registered object that a Variant stands for, or None if it is unset."""
    if not isinstance(variant, Variant):
        raise ArgumentTypeError(f"expected a Variant, not a {type(variant).__name__}")
    if not keep_unknown:
        check_known(variant.type_name)
    codec = _by_name.get(variant.type_name)
    if codec is None:
        return variant if variant.type_name else None
    try:
        obj = codec.decode(variant.metadata, variant.tensors)
    except (MemoryError, RecursionError, ImportError):
        raise
    except Exception as error:
        raise FormatError(f"cannot decode a {codec.type_name!r} variant: {error}") from error
    if type(obj) is not codec.cls:
        raise FormatError(
            f"the decoder of {codec.type_name!r} gave a {type(obj).__qualname__}, "
            f"not a {codec.cls.__qualname__}"
        )
    return obj
