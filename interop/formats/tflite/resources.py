"""TFLite's resource variables, as TensorFlow's handles name them."""

import re
from typing import SupportsIndex

from interop.core.resource import ResourceHandle
from interop.errors import ArgumentTypeError, FormatError, a_type
from interop.formats.raw import INT32_MAX, INT32_MIN, checked_int

_PREFIX = "tflite_resource_variable:"
# Stricter than int(), which takes underscores and other scripts' digits.
_IDENTIFIER = re.compile(_PREFIX + r"\s*([+-]?)0*(\d{1,10})\s*", re.ASCII)


def resource_handle(id: SupportsIndex) -> ResourceHandle:
    """Make the handle of a TFLite resource variable.

    Parameters
    ----------
    id : int
        An int32, which is unique only in its interpreter.

    Returns
    -------
    ResourceHandle

    Raises
    ------
    ValueError
        If `id` is out of range.

    Examples
    --------
    >>> interop.formats.tflite.resource_handle(7).name
    'tflite_resource_variable:7'
    """
    number = checked_int(id, "a resource's int32 id", INT32_MIN, INT32_MAX)
    return ResourceHandle(name=f"{_PREFIX}{number}")


def resource_id(handle: ResourceHandle | str) -> int:
    """Read the id of a TFLite resource variable from its handle.

    Parameters
    ----------
    handle : ResourceHandle or str
        The handle, or its name.

    Returns
    -------
    int

    Raises
    ------
    FormatError
        If the name is not one that `resource_handle` gives.

    Examples
    --------
    >>> interop.formats.tflite.resource_id("tflite_resource_variable:7")
    7
    """
    name = handle.name if isinstance(handle, ResourceHandle) else handle
    if not isinstance(name, str):
        raise ArgumentTypeError(f"expected a ResourceHandle or a str, not {a_type(name)}")
    match = _IDENTIFIER.fullmatch(name)
    if match is None or not INT32_MIN <= (number := int(match[1] + match[2])) <= INT32_MAX:
        raise FormatError(
            f"{name[:200]!r} is not a TFLite resource's name, which is {_PREFIX!r} followed by an "
            "int32"
        )
    return number
