"""TensorFlow's list coding: a varint length for each item, then the items back to back."""

from collections.abc import Iterable

from interop.core.host_memory import with_room
from interop.core.native import Buffer
from interop.errors import ArgumentTypeError, a_type
from interop.formats import native, raw
from interop.formats.limits import DEFAULT_LIMITS, Budget, Limits
from interop.formats.raw import byte_view, checked_int


def encode_list(items: Iterable[object]) -> Buffer:
    r"""Write TensorFlow's list coding: a varint length for each item, and then the items.

    Parameters
    ----------
    items : iterable of bytes-like

    Returns
    -------
    Buffer
        It does not record the number of items.

    Raises
    ------
    ArgumentTypeError
        If `items` is not a list of bytes.

    Examples
    --------
    >>> bytes(interop.formats.encode_list([b"ab", b"c"]))
    b'\x02\x01abc'
    """
    if not isinstance(items, Iterable) or isinstance(items, str | bytes):
        raise ArgumentTypeError(f"expected a list of bytes, not {a_type(items)}")
    payloads = [item if type(item) is bytes else byte_view(item).tobytes() for item in items]
    buffer = raw.allocate(native.list_size(payloads))
    native.write_list(buffer, payloads)
    return buffer


def decode_list(data: object, count: int, *, limits: Limits = DEFAULT_LIMITS) -> list[bytes]:
    r"""Read TensorFlow's list coding.

    Parameters
    ----------
    data : bytes-like
    count : int
        The number of items.
    limits : Limits

    Returns
    -------
    list of bytes

    Raises
    ------
    FormatError
        If the items do not fill `data` exactly, or pass the limits.

    Examples
    --------
    >>> interop.formats.decode_list(b"\x02\x01abc", 2)
    [b'ab', b'c']
    """
    count = checked_int(count, "count", 0, 2**63 - 1)
    view, budget = byte_view(data), Budget(limits)
    budget.charge_elements(count)
    return read_items(view, count, budget)


def read_items(data: memoryview, count: int, budget: Budget) -> list[bytes]:
    payload_size, needed = native.measure_list(data, count)
    budget.charge_bytes(needed)
    return with_room(f"{count:,} strings", native.read_list, data, count, payload_size)
