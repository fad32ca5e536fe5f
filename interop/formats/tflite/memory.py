"""The bytes of a TfLiteTensor, which keeps its type and shape elsewhere."""

import math
from collections.abc import Iterable
from typing import Literal, SupportsIndex

import numpy as np

from interop.api import copy, empty
from interop.api.native import source_view
from interop.core.native import Buffer, Tensor, adopt_list, as_dtype, elements_of
from interop.errors import ArgumentError, DTypeError, FormatError, LayoutError, LimitError
from interop.formats import native, raw
from interop.formats.limits import DEFAULT_LIMITS, Budget, Limits
from interop.formats.tflite.resources import resource_handle, resource_id
from interop.formats.type_numbers import TfLiteType

_VARIANT_REFUSAL = (
    "TFLite holds a variant as a pointer into TensorFlow, which means nothing as bytes; "
    "use interop.formats.to_tensor_proto"
)


def check_dims(shape: raw.Shape) -> None:
    if any(size >= raw.INT32_MAX for size in shape):
        raise LayoutError(
            f"the shape {shape} is too large: TFLite's sizes are int32, and at most 2**31 - 2"
        )


def shape_and_type(tensor: object) -> tuple[raw.Shape, TfLiteType]:
    """Find the dims and type that TFLite would give a tensor.

    Parameters
    ----------
    tensor : tensor
        Of any framework.

    Returns
    -------
    shape : tuple of int
    type : TfLiteType

    Raises
    ------
    DTypeError
        If TFLite lacks the dtype.
    LayoutError
        For a size of `2**31 - 1` or more.

    Examples
    --------
    >>> interop.formats.tflite.shape_and_type(torch.ones(2, 3))
    ((2, 3), <TfLiteType.FLOAT32: 1>)
    """
    source = source_view(tensor)
    check_dims(source.shape)
    return source.shape, TfLiteType.of(source.dtype)


def to_bytes(tensor: object, *, stream: object = None) -> Buffer:
    """Lay a tensor out as the memory of a TfLiteTensor.

    Sub-byte values are packed, strings follow a table of offsets, and resources are int32 ids.

    Parameters
    ----------
    tensor : tensor
        Of any framework, layout and device.
    stream : stream, optional
        The CUDA stream on which to read it.

    Returns
    -------
    Buffer
        On the host.

    Raises
    ------
    DTypeError
        For variants, and for types that TFLite lacks.

    Examples
    --------
    >>> bytes(interop.formats.tflite.to_bytes(interop.asarray([1, 2], dtype="int4"))).hex()
    '21'
    """
    source = source_view(tensor, stream)
    shape_and_type(source)
    if source.dtype.name == "variant":
        raise DTypeError(_VARIANT_REFUSAL)
    if source.dtype.name == "string":
        return _write_strings(source)
    if source.dtype.name == "resource":
        ids = [resource_id(handle) for handle in elements_of(source)]
        return Buffer.from_bytes(np.array(ids, np.int32).tobytes())
    buffer = raw.allocate(raw.dense_size(source.dtype, source.shape, packed=True))
    raw.store_values(memoryview(buffer), source, stream)
    return buffer


def from_bytes(
    data: object,
    dtype: object,
    shape: Iterable[SupportsIndex],
    *,
    resources: Literal["ids", "pointer"] | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Tensor:
    """Read the memory of a TfLiteTensor.

    Parameters
    ----------
    data : bytes-like
    dtype : TfLiteType or dtype
    shape : tuple of int
    resources : {"ids", "pointer"}, optional
        For a resource tensor, what the bytes are, since two ids and one pointer have the same size.
        A pointer is refused.
    limits : Limits
        How much may be decoded.

    Returns
    -------
    Tensor
        Numbers are a view of `data`, except that sub-byte values are unpacked.

    Raises
    ------
    FormatError
        If the bytes do not fit the type and shape, or pass the limits.

    Examples
    --------
    >>> interop.formats.tflite.from_bytes(bytes([0x21]), "int4", (2,)).tolist()
    [1, 2]
    """
    element = TfLiteType.of(dtype).dtype
    dims = raw.checked_shape(shape, element)
    check_dims(dims)
    view, budget, count = raw.byte_view(data), Budget(limits), math.prod(dims)
    if element.name == "variant":
        raise DTypeError(_VARIANT_REFUSAL)
    if element.name == "string":
        return adopt_list(_read_strings(view, count, budget), element, dims)
    if element.name == "resource":
        _check_resource_tag(resources)
        ids = raw.view_values(view, as_dtype("int32"), (count,))
        budget.charge_elements(count)
        return adopt_list([resource_handle(number) for number in ids.tolist()], element, dims)
    values = raw.view_values(view, element, dims, packed=True)
    budget.charge_bytes(count * element.itemsize)
    return unpacked_copy(values) if element.bits < 8 else values


def _check_resource_tag(tag: object) -> None:
    if tag == "pointer":
        raise FormatError("a pointer to a TensorFlow tensor cannot be followed from its bytes")
    if tag != "ids":
        raise ArgumentError(
            "a resource tensor's size does not say what it holds; pass resources='ids' for "
            f"TFLite's int32 ids, not {tag!r}"
        )


def unpacked_copy(values: Tensor) -> Tensor:
    result = empty(values.shape, values.dtype, label="formats")
    copy(result, values)
    return result


def check_string_size(count: int, payload_size: int = 0) -> int:
    nbytes = 4 * (count + 2) + payload_size
    if nbytes > raw.INT32_MAX:
        raise LimitError(f"TFLite's strings must fit in 2 GiB, and these take {nbytes:,} or more")
    return nbytes


def _write_strings(tensor: Tensor) -> Buffer:
    check_string_size(tensor.size)
    strings = elements_of(tensor)
    buffer = raw.allocate(check_string_size(len(strings), sum(map(len, strings))))
    native.write_offset_table(buffer, strings)
    return buffer


def _read_strings(data: memoryview, count: int, budget: Budget) -> list[bytes]:
    stored, payload_size = native.measure_offset_table(data)
    if stored != count:
        raise FormatError(f"the bytes hold {stored:,} strings, but the shape has {count:,}")
    budget.charge_elements(count)
    budget.charge_bytes(payload_size)
    return native.read_offset_table(data, count)
