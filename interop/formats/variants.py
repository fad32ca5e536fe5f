"""Variants as they are serialised, and the registry that turns them into objects and back."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from interop.api.native import values_of
from interop.core.locking import holding
from interop.core.native import Tensor
from interop.errors import ArgumentError, ArgumentTypeError, FormatError, a_type
from interop.routing.native import framework_of

T = TypeVar("T")


def as_sequence(tensors: Iterable[T]) -> tuple[T, ...]:
    if framework_of(tensors) is not None or not isinstance(tensors, Iterable):
        raise ArgumentTypeError(f"expected a list of tensors, not {a_type(tensors)}")
    return tuple(tensors)


def as_tensor(obj: object) -> Tensor:
    """Refuses numbers and lists: in a list of tensors, they mean that a level is missing."""
    if framework_of(obj) is None:
        raise ArgumentTypeError(f"{a_type(obj)} is not a tensor; make an array of it")
    return values_of(obj)


def _check_type_name(type_name: object) -> None:
    if not isinstance(type_name, str):
        raise ArgumentTypeError(f"a type name must be a str, not {a_type(type_name)}")
    try:
        type_name.encode()
    except UnicodeEncodeError:
        raise ArgumentError(f"the type name {type_name!r} is not valid text") from None


@dataclass(frozen=True, slots=True, init=False, eq=False)
class Variant:
    """One variant in serialised form.

    Parameters
    ----------
    type_name : str
        The name that its type is registered under. An unset variant has "".
    metadata : bytes
    tensors : iterable of tensor
        Of any framework.

    Raises
    ------
    FormatError
        If it has content but no type name.

    Examples
    --------
    >>> interop.formats.Variant("my.Type", b"v1", [torch.ones(2)]).tensors[0].shape
    (2,)
    """

    type_name: str
    metadata: bytes
    tensors: tuple[Tensor, ...]

    def __init__(
        self, type_name: str, metadata: bytes = b"", tensors: Iterable[object] = ()
    ) -> None:
        _check_type_name(type_name)
        if not isinstance(metadata, bytes | bytearray | memoryview):
            raise ArgumentTypeError(f"metadata must be bytes, not {a_type(metadata)}")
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
    """Let objects of a class be serialised as variants.

    Parameters
    ----------
    type_name : str
        The name to store.
    cls : type
        Its subclasses do not inherit the registration.
    encode : callable
        `encode(obj)` gives `(metadata, tensors)`.
    decode : callable
        `decode(metadata, tensors)` undoes that. It sees untrusted bytes, and may raise to refuse
        them.

    Raises
    ------
    ArgumentError
        If the name or the class is registered already.

    Examples
    --------
    >>> import collections
    >>> Named = collections.namedtuple("Named", "name values")
    >>> interop.formats.register_variant(
    ...     "my.Named",
    ...     Named,
    ...     encode=lambda obj: (obj.name.encode(), [obj.values]),
    ...     decode=lambda metadata, tensors: Named(metadata.decode(), *tensors),
    ... )
    >>> interop.formats.encode_variant(Named("cat", np.ones(2))).metadata
    b'cat'
    """
    _check_type_name(type_name)
    if not isinstance(cls, type) or not callable(encode) or not callable(decode):
        raise ArgumentTypeError("cls must be a class, and encode and decode must be callable")
    if not type_name or cls in (Variant, type(None)):
        raise ArgumentError(
            "an empty type name, NoneType and Variant cannot be registered: they stand for an "
            "unset or an undecoded variant"
        )
    with holding(_registering):
        if taken := _by_name.get(type_name) or _by_class.get(cls):
            raise ArgumentError(
                f"{taken.cls.__qualname__} is already registered as {taken.type_name!r}"
            )
        _by_name[type_name] = _by_class[cls] = _Codec(type_name, cls, encode, decode)


def encode_variant(obj: object) -> Variant:
    """Put a registered object in serialised form.

    Parameters
    ----------
    obj : object
        None gives an unset variant.

    Returns
    -------
    Variant

    Raises
    ------
    ArgumentTypeError
        If its class is not registered.

    Examples
    --------
    >>> interop.formats.encode_variant(2.5).type_name
    'double'
    """
    if obj is None:
        return Variant("")
    if isinstance(obj, Variant):
        return obj
    codec = _by_class.get(type(obj))
    if codec is None:
        raise ArgumentTypeError(
            f"{a_type(obj)} has no variant encoder; add one with interop.formats.register_variant"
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
    """Make the registered object that a `Variant` stands for.

    Parameters
    ----------
    variant : Variant
    keep_unknown : bool
        Give `variant` back if its type has no decoder, in place of an error.

    Returns
    -------
    object
        None if the variant is unset.

    Raises
    ------
    FormatError
        If its type has no decoder, or the decoder fails.

    Examples
    --------
    >>> interop.formats.decode_variant(interop.formats.Variant("bool", bytes([1])))
    True
    """
    if not isinstance(variant, Variant):
        raise ArgumentTypeError(f"expected a Variant, not {a_type(variant)}")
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
            f"the decoder of {codec.type_name!r} gave {a_type(obj)}, not an instance of "
            f"{codec.cls.__qualname__}"
        )
    return obj
