"""The bytes of a TfLiteTensor, which keeps its type and shape elsewhere."""

import math
from collections.abc import Iterable
from typing import Literal, SupportsIndex

import numpy as np

from interop.api import copy, empty
from interop.api.functions import source_view
from interop.core.buffer import Buffer
from interop.core.dtype import as_dtype
from interop.core.objects import adopt_list, elements_of
from interop.core.tensor import Tensor
from interop.errors import ArgumentError, DTypeError, FormatError, LayoutError, LimitError
from interop.formats import raw, wire
from interop.formats.limits import DEFAULT_LIMITS, Budget, Limits
from interop.formats.tflite.resources import resource_handle, resource_id
from interop.formats.type_numbers import TfLiteType

_VARIANT_REFUSAL = (
    "TFLite holds a variant as a pointer into TensorFlow, which means nothing as bytes; "
    "use interop.formats.to_tensor_proto"
)


def check_dims(shape: raw.Shape) -> None:
    if any(size >= raw.INT32_MAX for size in shape):
        raise LayoutError(f"TFLite's sizes are int32 and at most 2**31 - 2, unlike {shape}")


def shape_and_type(tensor: object) -> tuple[raw.Shape, TfLiteType]:
    """The dims and type that TFLite would give any framework's tensor."""
    source = source_view(tensor)
    check_dims(source.shape)
    return source.shape, TfLiteType.of(source.dtype)


def to_bytes(tensor: object, *, stream: object = None) -> Buffer:
    """Any tensor in TFLite's layout: sub-byte values packed, strings behind a table of offsets,
    and resources as their int32 ids."""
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
    """The tensor in a TfLiteTensor's bytes. `dtype` is a TfLiteType or any dtype that has one.

    Numbers are viewed, except that sub-byte values are unpacked. For a resource tensor,
    `resources` must say what the bytes are, since two ids and one pointer have the same size.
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
    wire.write_offset_table(buffer, strings)
    return buffer


def _read_strings(data: memoryview, count: int, budget: Budget) -> list[bytes]:
    stored, payload_size = wire.measure_offset_table(data)
    if stored != count:
        raise FormatError(f"the bytes hold {stored:,} strings, but the shape has {count:,}")
    budget.charge_elements(count)
    budget.charge_bytes(payload_size)
    return wire.read_offset_table(data, count)
