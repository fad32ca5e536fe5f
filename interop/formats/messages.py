"""Any protobuf message to and from a Buffer."""

from typing import TYPE_CHECKING, Any, TypeVar, cast

from interop.core.host_memory import with_room
from interop.core.native import Buffer
from interop.errors import ArgumentTypeError, FormatError, LimitError, a_type
from interop.formats import schema
from interop.formats.raw import INT32_MAX, byte_view

if TYPE_CHECKING:
    from google.protobuf.message import Message

MessageT = TypeVar("MessageT", bound="Message")


def check_message_size(nbytes: int, what: str) -> None:
    if nbytes > INT32_MAX:
        raise LimitError(
            f"{what} takes {nbytes:,} bytes or more, and a protobuf message must be under 2 GiB; "
            "split the data"
        )


def is_message(obj: object) -> bool:
    return isinstance(obj, schema.protobuf("message").Message)


def serialised(message: "Message") -> bytes:
    name = message.DESCRIPTOR.full_name
    try:
        encoded = with_room(f"the bytes of this {name}", message.SerializeToString)
    except (schema.protobuf("message").EncodeError, ValueError) as error:
        hint = " (a message must be under 2 GiB)" if message.IsInitialized() else ""
        raise FormatError(f"cannot serialise this {name}: {error}{hint}") from None
    check_message_size(len(encoded), f"this {name}")
    return encoded


def message_to_buffer(message: "Message") -> Buffer:
    r"""Serialise any protobuf message.

    Parameters
    ----------
    message : google.protobuf.message.Message

    Returns
    -------
    Buffer
        New host memory.

    Raises
    ------
    FormatError
        If the message lacks a required field, or takes 2 GiB or more.

    Examples
    --------
    >>> from google.protobuf.wrappers_pb2 import Int32Value
    >>> bytes(interop.formats.message_to_buffer(Int32Value(value=7)))
    b'\x08\x07'
    """
    if not is_message(message):
        raise ArgumentTypeError(f"expected a protobuf message, not {a_type(message)}")
    return Buffer.from_bytes(serialised(message))


def buffer_to_message(data: object, message_type: type[MessageT]) -> MessageT:
    r"""Parse any protobuf message.

    Parameters
    ----------
    data : Buffer or bytes-like
    message_type : type
        The message's class.

    Returns
    -------
    google.protobuf.message.Message
        A new one.

    Raises
    ------
    FormatError
        If `data` is None or does not parse.

    Examples
    --------
    >>> from google.protobuf.wrappers_pb2 import Int32Value
    >>> interop.formats.buffer_to_message(b"\x08\x07", Int32Value).value
    7
    """
    base = schema.protobuf("message").Message
    if not isinstance(message_type, type) or base not in message_type.__mro__[1:]:
        raise ArgumentTypeError(f"expected a protobuf message class, not {message_type!r}")
    if data is None:
        raise FormatError("there is no buffer to parse: it is None")
    view, message = byte_view(data), message_type()
    name = f"this {message.DESCRIPTOR.full_name}"
    check_message_size(len(view), name)
    try:
        with_room(name, message.ParseFromString, view)
    except (schema.protobuf("message").DecodeError, UnicodeDecodeError) as error:
        raise FormatError(f"the bytes of {name} are not valid protobuf: {error}") from None
    if not message.IsInitialized():
        missing = cast(Any, message).FindInitializationErrors()
        raise FormatError(f"{name} lacks the required fields {', '.join(missing)}")
    return message
