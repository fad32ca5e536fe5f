"""The variant types that TensorFlow itself registers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from interop.core.native import DType, Tensor
from interop.errors import DTypeError, FormatError
from interop.formats import native, partial
from interop.formats.raw import INT32_MAX, checked_int
from interop.formats.type_numbers import TfDataType
from interop.formats.variants import as_sequence, as_tensor, register_variant

_LIST_NAME = "tensorflow::TensorList"


@dataclass(frozen=True, slots=True, init=False, eq=False)
class TensorList:
    """TensorFlow's list of tensors, as the element of a variant tensor.

    Parameters
    ----------
    elements : iterable of tensor
        Of any framework. None is an unset element.
    element_dtype : dtype, optional
        By default, that of the elements.
    element_shape : tuple, optional
        None stands for an unknown rank or size.
    max_elements : int, optional
        The most that the list may grow to.

    Raises
    ------
    DTypeError
        If the dtypes differ.

    Examples
    --------
    >>> interop.formats.TensorList([torch.ones(2), None]).element_dtype
    DType('float32')
    """

    elements: tuple[Tensor | None, ...]
    element_dtype: DType | None
    element_shape: partial.PartialShape
    max_elements: int | None

    def __init__(
        self,
        elements: Iterable[object] = (),
        *,
        element_dtype: object = None,
        element_shape: partial.PartialShape = None,
        max_elements: int | None = None,
    ) -> None:
        tensors = tuple(e if e is None else as_tensor(e) for e in as_sequence(elements))
        if max_elements is not None:
            max_elements = checked_int(max_elements, "max_elements", 0, INT32_MAX)
        object.__setattr__(self, "elements", tensors)
        object.__setattr__(self, "element_dtype", _one_dtype(tensors, element_dtype))
        object.__setattr__(self, "element_shape", partial.checked_partial_shape(element_shape))
        object.__setattr__(self, "max_elements", max_elements)


@dataclass(frozen=True, slots=True, init=False, eq=False)
class Optional:
    """tf.data's optional value, as the element of a variant tensor.

    Parameters
    ----------
    components : iterable of tensor, optional
        Of any framework. None means that it has no value.

    Raises
    ------
    ArgumentTypeError
        If a component is not a tensor.

    Examples
    --------
    >>> interop.formats.Optional([np.arange(2)]).components[0].tolist()
    [0, 1]
    """

    components: tuple[Tensor, ...] | None

    def __init__(self, components: Iterable[object] | None = None) -> None:
        if components is not None:
            components = tuple(map(as_tensor, as_sequence(components)))
        object.__setattr__(self, "components", components)


def decoding_bytes(type_name: str, metadata_bytes: int) -> int:
    """A bound on what decoding makes of metadata. Each byte of a list's may be a size or a hole."""
    return metadata_bytes * (32 if type_name == _LIST_NAME else 1)


def _one_dtype(elements: Iterable[Tensor | None], declared: object) -> DType | None:
    dtypes = {element.dtype for element in elements if element is not None}
    if declared is not None:
        dtypes.add(TfDataType.of(declared).dtype)
    if len(dtypes) > 1:
        raise DTypeError(f"a TensorList has one dtype, not {sorted(map(str, dtypes))}")
    return next(iter(dtypes), None)


def _encode_list(value: TensorList) -> tuple[bytes, list[Tensor]]:
    holes = [index for index, element in enumerate(value.elements) if element is None]
    bound = -1 if value.max_elements is None else value.max_elements
    numbers = [len(holes), *holes, partial.dtype_number(value.element_dtype), bound]
    shape = partial.shape_message(value.element_shape).SerializeToString()
    # `interop.convert` walks into a list, and may have replaced its elements.
    tensors = [as_tensor(element) for element in value.elements if element is not None]
    _one_dtype(tensors, value.element_dtype)
    return b"".join(map(native.varint, numbers)) + shape, tensors


def _decode_list(metadata: bytes, tensors: tuple[Tensor, ...]) -> TensorList:
    cursor = native.Cursor(metadata)
    hole_count = cursor.read_varint()
    elements: list[Tensor | None] = []
    placed = 0
    for holes_before in range(hole_count):
        hole = cursor.read_varint()
        if not len(elements) <= hole <= holes_before + len(tensors):
            raise FormatError(f"the unset element {hole} is out of order or past the list's end")
        elements += [*tensors[placed : hole - holes_before], None]
        placed = hole - holes_before
    dtype, bound = partial.read_dtype(cursor.read_varint()), cursor.read_varint()
    return TensorList(
        [*elements, *tensors[placed:]],
        element_dtype=dtype,
        element_shape=partial.read_shape(
            [memoryview(metadata)[cursor.position :]], "the element shape"
        ),
        max_elements=None if bound == 2**64 - 1 else bound,
    )


def _encode_optional(value: Optional) -> tuple[bytes, tuple[Tensor, ...]]:
    return bytes([value.components is not None]), value.components or ()


def _decode_optional(metadata: bytes, tensors: tuple[Tensor, ...]) -> Optional:
    if metadata not in (b"\0", b"\1"):
        raise FormatError("its metadata must be one byte, 0 or 1")
    if metadata == b"\0" and tensors:
        raise FormatError("it has tensors but no value")
    return Optional(tensors if metadata == b"\1" else None)


def _decode_tensor(metadata: bytes, tensors: tuple[Tensor, ...]) -> Tensor:
    if metadata or len(tensors) != 1:
        raise FormatError("it must hold one tensor and no metadata")
    return tensors[0]


def _register_scalar(type_name: str, cls: type[Any], stored_as: str) -> None:
    dtype = np.dtype(stored_as)

    def encode(value: object) -> tuple[bytes, tuple[()]]:
        try:
            return np.array(value, dtype).tobytes(), ()
        except OverflowError:
            raise FormatError(
                f"a variant stores {type_name} as {dtype}, which cannot hold {value}"
            ) from None

    def decode(metadata: bytes, tensors: tuple[Tensor, ...]) -> object:
        if tensors or len(metadata) != dtype.itemsize or (cls is bool and metadata[0] > 1):
            raise FormatError(f"it must hold one {dtype} as its metadata, and no tensors")
        return cls(np.frombuffer(metadata, dtype)[0])

    register_variant(type_name, cls, encode=encode, decode=decode)


register_variant(_LIST_NAME, TensorList, encode=_encode_list, decode=_decode_list)
register_variant(
    "tensorflow::data::Optional", Optional, encode=_encode_optional, decode=_decode_optional
)
register_variant("tensorflow::Tensor", Tensor, encode=lambda t: (b"", [t]), decode=_decode_tensor)
_register_scalar("bool", bool, "bool")
_register_scalar("int", int, "int32")
_register_scalar("float", np.float32, "float32")
_register_scalar("double", float, "float64")
