"""TensorProto bytes to a Tensor, in every encoding that TensorFlow reads."""

import math
from typing import Any

import numpy as np

from interop.api import copy
from interop.core.dtype import DType
from interop.core.objects import adopt_list
from interop.core.resource import ResourceHandle
from interop.core.tensor import Tensor
from interop.errors import ArgumentTypeError, FormatError
from interop.formats import messages, partial, raw, schema, variants, wire
from interop.formats.limits import DEFAULT_LIMITS, Budget, Limits
from interop.formats.lists import read_items
from interop.formats.raw import Shape, byte_view, check_size, checked_shape, view_values
from interop.formats.resources import read_resource

# Far more than 64 named axes need. It keeps a huge shape from being parsed.
_MAX_HEADER_BYTES = 1 << 20

# A dtype's typed field, and the NumPy type in which the schema reads that field's values.
_TYPED_FIELDS = {
    "float32": ("float_val", "uint32"),
    "float64": ("double_val", "uint64"),
    "complex64": ("scomplex_val", "uint32"),
    "complex128": ("dcomplex_val", "uint64"),
    "float16": ("half_val", "int32"),
    "bfloat16": ("half_val", "int32"),
    "int64": ("int64_val", "int64"),
    "uint32": ("uint32_val", "uint32"),
    "uint64": ("uint64_val", "uint64"),
    "bool": ("bool_val", "bool"),
}


def from_tensor_proto(
    data: Any, *, limits: Limits = DEFAULT_LIMITS, keep_unknown: bool = False
) -> Tensor:
    """The host Tensor that a serialised TensorProto describes.

    `data` is bytes, a Buffer, a string scalar of any framework, or a TensorProto message. Numbers
    in `tensor_content` are viewed, not copied. With `keep_unknown`, a variant whose type has no
    decoder becomes a Variant in place of an error.
    """
    if messages.is_message(data):
        # Another kind, such as ONNX's TensorProto, could parse as a different tensor.
        if "tensor_content" not in data.DESCRIPTOR.fields_by_name:
            raise ArgumentTypeError(
                f"expected TensorFlow's TensorProto, not the message {data.DESCRIPTOR.full_name}"
            )
        data = messages.serialised(data)
    view = byte_view(data)
    messages.check_message_size(len(view), "this TensorProto")
    return _Reader(Budget(limits), keep_unknown).tensor(view)


class _Reader:
    def __init__(self, budget: Budget, keep_unknown: bool) -> None:
        self._budget = budget
        self._keep_unknown = keep_unknown

    def tensor(self, data: memoryview) -> Tensor:
        scan = wire.Scan(data)
        dtype, shape = _read_header(scan.header)
        count = math.prod(shape)
        content = data[scan.content] if count else data[:0]
        if not dtype.is_object:
            return self._numbers(scan, content, dtype, shape)
        self._budget.charge_elements(count)
        fields = _typed_fields(scan, dtype, 0 if content else count)
        if content:
            elements = read_items(content, count, self._budget)
        elif dtype.name == "string":
            elements = self._string_fields(data, min(scan.string_count, count), count)
        else:
            elements = self._message_fields(fields, dtype, count)
        del scan, fields  # Each holds a copy of all that is nested here.
        if dtype.name == "variant":
            self._decode_variants(elements, count)
        elif dtype.name == "resource":
            self._decode_resources(elements, count)
        return adopt_list(elements, dtype, shape)

    def _numbers(self, scan: wire.Scan, content: memoryview, dtype: DType, shape: Shape) -> Tensor:
        if content:
            check_size(content, dtype, shape)
        self._budget.charge_bytes(math.prod(shape) * dtype.itemsize)
        fields = _typed_fields(scan, dtype, 0)
        return view_values(content, dtype, shape) if content else _expanded(fields, dtype, shape)

    def _string_fields(self, data: memoryview, given: int, count: int) -> list[bytes]:
        total, last = wire.measure_string_fields(data, given)
        self._budget.charge_bytes(total + last * (count - given))
        strings = wire.read_string_fields(data, given)
        if given < count:
            strings += (strings[-1:] or [b""]) * (count - given)
        return strings

    def _message_fields(self, fields: Any, dtype: DType, count: int) -> list[bytes]:
        entries = fields.variant_val if dtype.name == "variant" else fields.resource_handle_val
        payloads: list[bytes] = entries[:count]
        self._budget.charge_bytes(sum(map(len, payloads)))
        return payloads

    def _decode_resources(self, elements: list[Any], count: int) -> None:
        blank = ResourceHandle()
        for index, payload in enumerate(elements):
            elements[index] = read_resource(payload, self._budget) if payload else blank
        elements += [blank] * (count - len(elements))

    def _decode_variants(self, elements: list[Any], count: int) -> None:
        """In place, so that a level of nesting holds only the one copy that was charged."""
        for index in range(len(elements)):
            if elements[index]:
                elements[index] = self._variant_parts(elements[index])
                elements[index] = self._variant(*elements[index])
            else:
                elements[index] = None
        elements += [None] * (count - len(elements))

    def _variant_parts(self, payload: bytes) -> tuple[str, bytes, list[bytes]]:
        message = schema.parse("Variant", payload, "a variant")
        if not self._keep_unknown:
            variants.check_known(message.type_name)
        self._budget.charge_elements(len(message.tensors))
        return message.type_name, message.metadata, message.tensors[:]

    def _variant(self, type_name: str, metadata: bytes, encoded: list[bytes]) -> object:
        with self._budget.nested():
            tensors = [self.tensor(memoryview(each)) for each in encoded]
            variant = variants.Variant(type_name, metadata, tensors)
            return variants.decode_variant(variant, keep_unknown=self._keep_unknown)


def _read_header(encoded: bytearray) -> tuple[DType, Shape]:
    if len(encoded) > _MAX_HEADER_BYTES:
        raise FormatError(f"the dtype and shape take {len(encoded):,} bytes, over 1 MiB")
    header = schema.parse("DtypeAndShape", encoded, "the tensor's dtype and shape")
    dtype = partial.read_dtype(header.dtype)
    if dtype is None:
        raise FormatError("the TensorProto has no dtype")
    return dtype, checked_shape([dim.size for dim in header.shape.dim], dtype)


def _typed_fields(scan: wire.Scan, dtype: DType, used: int) -> Any:
    """As in TensorFlow, even values that will not be used must be well formed."""
    fields = schema.parse("TypedFields", scan.rest, "the tensor's values")
    for kind, message_name, entries in (
        ("variant", "WholeVariant", fields.variant_val),
        ("resource", "ResourceHandle", fields.resource_handle_val),
    ):
        for index in range(used if dtype.name == kind else 0, len(entries)):
            schema.parse(message_name, entries[index], f"an unused {kind}")
    return fields


def _expanded(fields: Any, dtype: DType, shape: Shape) -> Tensor:
    parts = 2 if dtype.name.startswith("complex") else 1
    count = math.prod(shape)
    if dtype.name.startswith("float") and dtype.itemsize == 1:
        values = np.frombuffer(fields.float8_val, np.uint8)
    else:
        name, read_as = _TYPED_FIELDS.get(dtype.name, ("int_val", "int32"))
        values = np.asarray(getattr(fields, name), read_as)
    given = min(len(values) // parts, count)

    buffer = raw.allocate(count * dtype.itemsize)
    bits = np.frombuffer(memoryview(buffer), f"u{dtype.itemsize // parts}").reshape(count, parts)
    bits[:given] = values[: given * parts].reshape(given, parts)  # Integers wrap.
    if dtype.bits < 8:
        bits[:given] &= (1 << dtype.bits) - 1
    tensor = Tensor.from_buffer(buffer, dtype, (count,))
    if given:
        copy(tensor[given:], tensor[given - 1])
    else:
        bits[:] = 0
    return tensor.reshape(shape)
