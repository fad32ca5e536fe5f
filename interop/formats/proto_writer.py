"""Any tensor to TensorProto bytes, laid out as `tf.io.serialize_tensor` lays them out."""

import sys
from typing import Any

from interop.api.native import source_view
from interop.core.native import Buffer, Tensor, elements_of
from interop.errors import UnsupportedSourceError
from interop.formats import native, partial, raw, schema
from interop.formats.limits import DEFAULT_LIMITS, Budget, Limits
from interop.formats.messages import check_message_size
from interop.formats.raw import byte_view, dense_size, store_values
from interop.formats.resources import write_resource
from interop.formats.variants import encode_variant

_CONTENT_TAG = b"\x22"
_ALIGNMENT = 64


def to_tensor_proto(
    tensor: object, *, stream: object = None, limits: Limits = DEFAULT_LIMITS
) -> Buffer:
    r"""Serialise a tensor as `tf.io.serialize_tensor` does. This needs the `protobuf` extra.

    Parameters
    ----------
    tensor : tensor
        Of any framework, layout and device. Numbers are gathered straight into the result.
    stream : stream, optional
        The CUDA stream on which to read it.
    limits : Limits
        Only `max_depth` applies.

    Returns
    -------
    Buffer
        On the host.

    Raises
    ------
    DTypeError
        If TensorFlow lacks the dtype.
    LimitError
        If the result would take 2 GiB or more, which protobuf cannot read.

    Examples
    --------
    >>> bytes(interop.formats.to_tensor_proto(np.array([1, 2], "uint8")))
    b'\x08\x04\x12\x04\x12\x02\x08\x02"\x02\x01\x02'
    """
    budget = Budget(limits)
    if _only_tensorflow_reads(tensor):
        return _serialised_by_tensorflow(tensor)
    return _write(source_view(tensor, stream), stream, budget)


def _only_tensorflow_reads(obj: Any) -> bool:
    kind = getattr(sys.modules.get("tensorflow"), "Tensor", ())
    return isinstance(obj, kind) and hasattr(obj, "numpy") and not obj.dtype.is_numpy_compatible


def _serialised_by_tensorflow(obj: Any) -> Buffer:
    tf = sys.modules["tensorflow"]
    try:
        with tf.init_scope():
            return Buffer.from_bytes(byte_view(tf.io.serialize_tensor(obj)))
    except tf.errors.OpError as error:
        raise UnsupportedSourceError(f"TensorFlow cannot serialise this tensor: {error}") from None


def _write(tensor: Tensor, stream: object, budget: Budget) -> Buffer:
    dtype, what = tensor.dtype, f"the TensorProto of {tensor.dtype} {tensor.shape}"
    header = schema.serialise(
        "DtypeAndShape",
        dtype=partial.dtype_number(dtype),
        shape=partial.shape_message(tensor.shape),
    )
    if tensor.size == 0:
        return Buffer.from_bytes(header)
    if not dtype.is_object:
        buffer, content = _with_content(header, dense_size(dtype, tensor.shape), what)
        store_values(content, tensor, stream)
        return buffer

    # Before the elements are listed, since a broadcast tensor may have any number.
    check_message_size(tensor.size * (2 if dtype.name == "string" else 1), what)
    elements = elements_of(tensor)
    if dtype.name == "string":
        buffer, body = _framed(header, native.list_size(elements) + len(elements), what)
        native.write_string_fields(body, elements)
        return buffer
    payloads, total = [], 0
    for element in elements:
        is_variant = dtype.name == "variant"
        payload = _write_variant(element, stream, budget) if is_variant else write_resource(element)
        payloads.append(payload)
        total += len(payload)
        check_message_size(total, what)
    buffer, content = _with_content(header, native.list_size(payloads), what)
    native.write_list(content, payloads)
    return buffer


def _write_variant(obj: object, stream: object, budget: Budget) -> bytes:
    if obj is None:
        return b""
    with budget.nested():
        variant = encode_variant(obj)
        tensors, total = [], len(variant.metadata)
        for tensor in variant.tensors:
            tensors.append(bytes(_write(source_view(tensor, stream), stream, budget)))
            total += len(tensors[-1]) + len(native.varint(len(tensors[-1]))) + 1
            check_message_size(total, f"a {variant.type_name!r} variant")
    check_message_size(total + len(variant.type_name.encode()) + 12, "a variant")
    return schema.serialise(
        "Variant", type_name=variant.type_name, metadata=variant.metadata, tensors=tensors
    )


def _with_content(header: bytes, nbytes: int, what: str) -> tuple[Buffer, memoryview]:
    return _framed(header + _CONTENT_TAG + native.varint(nbytes), nbytes, what)


def _framed(prefix: bytes, nbytes: int, what: str) -> tuple[Buffer, memoryview]:
    """A Buffer of `prefix` and then `nbytes` to fill, and a view of those.

    They start on a 64-byte boundary, so that any framework can share the decoded tensor.
    """
    size, padding = len(prefix) + nbytes, -len(prefix) % _ALIGNMENT
    check_message_size(size, what)
    block = raw.allocate(padding + size)
    buffer = Buffer.wrap(block.ptr + padding, size, owner=block)
    view = memoryview(buffer)
    view[: len(prefix)] = prefix
    return buffer, view[len(prefix) :]
