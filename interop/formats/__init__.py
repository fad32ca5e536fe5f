"""TensorFlow's serialised tensors and TFLite's types, without TensorFlow."""

from interop.core.resource import ResourceHandle
from interop.errors import FormatError, LimitError
from interop.formats import tflite
from interop.formats.builtin_variants import Optional, TensorList
from interop.formats.limits import Limits
from interop.formats.lists import decode_list, encode_list
from interop.formats.messages import buffer_to_message, message_to_buffer
from interop.formats.proto_reader import from_tensor_proto
from interop.formats.proto_writer import to_tensor_proto
from interop.formats.status import TfLiteStatus, TfStatus
from interop.formats.type_numbers import FlatbufferType, TfDataType, TfLiteType
from interop.formats.variants import Variant, decode_variant, encode_variant, register_variant

__all__ = [
    "FlatbufferType",
    "FormatError",
    "LimitError",
    "Limits",
    "Optional",
    "ResourceHandle",
    "TensorList",
    "TfDataType",
    "TfLiteStatus",
    "TfLiteType",
    "TfStatus",
    "Variant",
    "buffer_to_message",
    "decode_list",
    "decode_variant",
    "encode_list",
    "encode_variant",
    "from_tensor_proto",
    "message_to_buffer",
    "register_variant",
    "tflite",
    "to_tensor_proto",
]
