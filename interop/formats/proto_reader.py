"""TensorProto bytes to a Tensor, in every encoding that TensorFlow reads."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from interop.api import copy
from interop.core.host_memory import with_room
from interop.core.native import DType, Tensor, adopt_list
from interop.core.resource import ResourceHandle
from interop.errors import ArgumentTypeError, FormatError
from interop.formats import messages, native, partial, raw, variants
from interop.formats.builtin_variants import decoding_bytes
from interop.formats.limits import DEFAULT_LIMITS, TENSOR_BYTES, VARIANT_BYTES, Budget, Limits
from interop.formats.lists import read_items
from interop.formats.native import Message
from interop.formats.raw import Shape, byte_view, check_size, checked_shape, view_values
from interop.formats.resources import read_resource

# Far more than 64 named axes need.
_MAX_HEADER_BYTES = 1 << 20

# Other dtypes are in `int_val`, apart from the floats of one byte.
_TYPED_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "complex64": "scomplex_val",
    "complex128": "dcomplex_val",
    "float16": "half_val",
    "bfloat16": "half_val",
    "int64": "int64_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
    "bool": "bool_val",
}
# For variants and resources: the field, and the type that checks an entry to its full depth.
_MESSAGE_FIELDS = {
    "variant": ("variant_val", "WholeVariant"),
    "resource": ("resource_handle_val", "ResourceHandle"),
}


def from_tensor_proto(
    data: Any, *, limits: Limits = DEFAULT_LIMITS, keep_unknown: bool = False
) -> Tensor:
    """Read TensorFlow's serialised TensorProto. This needs the `protobuf` extra.

    Parameters
    ----------
    data : bytes-like, Buffer, tensor or message
        The bytes, a string scalar of any framework that holds them, or a TensorProto message.
    limits : Limits
        How much may be decoded.
    keep_unknown : bool
        Give a `Variant` for a variant whose type has no decoder, in place of an error.

    Returns
    -------
    Tensor
        On the host. Numbers in `tensor_content` are a view of `data`.

    Raises
    ------
    FormatError
        If the bytes are truncated or inconsistent.
    LimitError
        If they describe more than `limits` allows.

    Examples
    --------
    >>> data = interop.formats.to_tensor_proto(torch.arange(3))
    >>> interop.formats.from_tensor_proto(data).tolist()
    [0, 1, 2]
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
    return with_room("this tensor", lambda: _Reader(Budget(limits), keep_unknown).tensor(view))


class _Reader:
    def __init__(self, budget: Budget, keep_unknown: bool) -> None:
        self._budget = budget
        self._keep_unknown = keep_unknown

    def tensor(self, data: memoryview, *, nested: bool = False) -> Tensor:
        proto = Message("Tensor", data, "the tensor's header and values")
        dtype, shape = _read_header(proto)
        count = math.prod(shape)
        content = proto.view("tensor_content") if count else data[:0]
        if dtype.is_object:
            self._budget.charge_elements(count)
        else:
            if content:
                check_size(content, dtype, shape)
            self._budget.charge_bytes(count * dtype.itemsize)
        _check_unused(proto, dtype, 0 if content else count)
        if nested:
            self._budget.charge_bytes(16 * len(shape))
        if dtype.name == "string":
            return adopt_list(self._strings(data, proto, content, count), dtype, shape)
        if dtype.is_object:
            return adopt_list(self._objects(proto, content, dtype, count), dtype, shape)
        if not content:
            return _expanded(proto, dtype, shape)
        # A variant's element would otherwise keep the whole input, and change with it.
        return view_values(memoryview(bytes(content)) if nested else content, dtype, shape)

    def _strings(
        self, data: memoryview, proto: Message, content: memoryview, count: int
    ) -> list[bytes]:
        if content:
            return read_items(content, count, self._budget)
        given = min(proto.count("string_val"), count)
        needed, last = native.measure_string_fields(data, given)
        self._budget.charge_bytes(needed + last * (count - given))
        return native.read_string_fields(data, given, count)

    def _objects(self, proto: Message, content: memoryview, dtype: DType, count: int) -> list[Any]:
        payloads: Iterator[memoryview]
        if content:
            payloads = native.view_list(content, count, native.measure_list(content, count)[0])
        else:
            payloads = itertools.islice(proto.entries(_MESSAGE_FIELDS[dtype.name][0]), count)
        is_variant = dtype.name == "variant"
        elements: list[Any] = [None if is_variant else ResourceHandle()] * count
        for index, payload in enumerate(payloads):
            if payload and is_variant:
                elements[index] = self._variant(payload)
            elif payload:
                elements[index] = read_resource(payload, self._budget)
        return elements

    def _variant(self, payload: memoryview) -> object:
        message, budget = Message("Variant", payload, "a variant"), self._budget
        type_name, metadata = budget.read_text(message.view("type_name")), message.view("metadata")
        if not self._keep_unknown:
            variants.check_known(type_name)
        budget.charge_elements(message.count("tensors"))
        budget.charge_bytes(
            VARIANT_BYTES
            + decoding_bytes(type_name, len(metadata))
            + TENSOR_BYTES * message.count("tensors")
        )
        with budget.nested():
            tensors = [self.tensor(each, nested=True) for each in message.entries("tensors")]
            variant = variants.Variant(type_name, bytes(metadata), tensors)
            return variants.decode_variant(variant, keep_unknown=self._keep_unknown)


def _read_header(proto: Message) -> tuple[DType, Shape]:
    if (nbytes := proto.nbytes("dtype") + proto.nbytes("shape")) > _MAX_HEADER_BYTES:
        raise FormatError(f"the dtype and shape take {nbytes:,} bytes, over 1 MiB")
    dtype = partial.read_dtype(proto.integer("dtype", 32))
    if dtype is None:
        raise FormatError("the TensorProto has no dtype")
    sizes, _ = partial.read_sizes(proto.entries("shape"), raw.MAX_AXES, "the shape")
    return dtype, checked_shape(sizes, dtype)


def _check_unused(proto: Message, dtype: DType, used: int) -> None:
    """As in TensorFlow, even values that will not be used must be well formed."""
    for kind, (field, type_name) in _MESSAGE_FIELDS.items():
        entries = itertools.islice(proto.entries(field), used if dtype.name == kind else 0, None)
        for entry in filter(None, entries):
            Message(type_name, entry, f"an unused {kind}")


def _expanded(proto: Message, dtype: DType, shape: Shape) -> Tensor:
    parts = 2 if dtype.name.startswith("complex") else 1
    count = math.prod(shape)
    buffer = raw.allocate(count * dtype.itemsize)
    stored = np.frombuffer(memoryview(buffer), np.uint8)
    if dtype.name.startswith("float") and dtype.itemsize == 1:
        values = proto.view("float8_val")[:count]
        given = len(values)
        stored[:given] = np.frombuffer(values, np.uint8)
    else:
        field, width = _TYPED_FIELDS.get(dtype.name, "int_val"), dtype.itemsize // parts
        given = proto.read_numbers(field, buffer, width, dtype.name == "bool") // parts
    if dtype.bits < 8:
        stored[:given] &= (1 << dtype.bits) - 1
    tensor = Tensor.from_buffer(buffer, dtype, (count,))
    if given:
        copy(tensor[given:], tensor[given - 1])
    else:
        stored[:] = 0
    return tensor.reshape(shape)
