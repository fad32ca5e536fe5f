"""TensorFlow's messages, in a private descriptor pool so that they live beside any TensorFlow.

Only the wire format matters, so fields take the type that suits the reader. Floats are read as
their bits, which keeps NaN payloads. Nested tensors stay bytes, for the limits to count.
"""

import threading
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

from interop.core.locking import holding
from interop.errors import MissingFrameworkError

# Each field is a number, a type and a name. "*" marks one that repeats.
MESSAGES = {
    "Dim": ["1 int64 size", "2 string name"],
    "Shape": ["2 *Dim dim", "3 bool unknown_rank"],
    "DtypeAndShape": ["1 int32 dtype", "2 Shape shape"],
    "Tensor": [
        "1 int32 dtype",
        "2 *bytes shape",
        "4 bytes tensor_content",
        "5 *fixed32 float_val",
        "6 *fixed64 double_val",
        "7 *int32 int_val",
        "8 *bytes string_val",
        "9 *fixed32 scomplex_val",
        "10 *int64 int64_val",
        "11 *bool bool_val",
        "12 *fixed64 dcomplex_val",
        "13 *int32 half_val",
        "14 *bytes resource_handle_val",
        "15 *bytes variant_val",
        "16 *uint32 uint32_val",
        "17 *uint64 uint64_val",
        "18 bytes float8_val",
    ],
    "Variant": ["1 string type_name", "2 bytes metadata", "3 *bytes tensors"],
    "ResourceHandle": [
        "1 string device",
        "2 string container",
        "3 string name",
        "4 uint64 hash_code",
        "5 string maybe_type_name",
        "6 *DtypeAndShape dtypes_and_shapes",
    ],
}
# The same with nothing left as bytes, to check entries that are not decoded.
MESSAGES["WholeVariant"] = [*MESSAGES["Variant"][:2], "3 *WholeTensor tensors"]
MESSAGES["WholeTensor"] = [
    *(field for field in MESSAGES["Tensor"] if "*bytes" not in field),
    "2 Shape shape",
    "14 *ResourceHandle resource_handle_val",
    "15 *WholeVariant variant_val",
]


_classes: dict[str, Any] = {}
_building = threading.Lock()


def fields_of(message_name: str) -> Iterator[tuple[int, bool, str, str]]:
    """Each field's number, whether it repeats, its type and its name."""
    for number, kind, name in map(str.split, MESSAGES[message_name]):
        yield int(number), kind[0] == "*", kind.removeprefix("*"), name


def protobuf(module: str) -> ModuleType:
    try:
        return import_module(f"google.protobuf.{module}")
    except ImportError as error:
        raise MissingFrameworkError(
            f"this needs protobuf: pip install 'tensor-interop[protobuf]' ({error})"
        ) from error


def _build_classes() -> dict[str, Any]:
    file = protobuf("descriptor_pb2").FileDescriptorProto(name="interop.proto", syntax="proto3")
    for message_name in MESSAGES:
        described = file.message_type.add(name=message_name)
        for number, repeats, kind, name in fields_of(message_name):
            field = described.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if repeats else field.LABEL_OPTIONAL
            if kind in MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = protobuf("descriptor_pool").DescriptorPool()
    pool.Add(file)
    class_for = protobuf("message_factory").GetMessageClass
    return {name: class_for(pool.FindMessageTypeByName(name)) for name in MESSAGES}


def new(name: str, /, **fields: object) -> Any:
    if not _classes:
        with holding(_building):  # Messages from two pools cannot be mixed.
            _classes.update(_classes or _build_classes())
    return _classes[name](**fields)


def serialise(name: str, /, **fields: object) -> bytes:
    encoded: bytes = new(name, **fields).SerializeToString()
    return encoded
