"""Tensors by value. Stored pickles name `rebuild`, so it must stay in this module for ever."""

import copy
from pickle import PickleBuffer
from typing import Any

from interop.core.native import Tensor, as_device, as_dtype, elements_of, from_elements
from interop.errors import DeviceError, ExchangeError
from interop.transfer.flat import copy_of, flatten, unflatten, view_frame

Header = dict[str, Any]

VERSION = 1
_OBJECT_TYPES = ("string", "variant", "resource")
_FIELDS = {"version", "dtype", "shape"}
_BYTE_FIELDS = _FIELDS | {"axes", "packed", "readonly", "device"}


def holds_objects(tensor: Tensor) -> bool:
    return tensor.dtype.name in _OBJECT_TYPES


def split(tensor: Tensor) -> tuple[Header, Tensor]:
    """Plain data that describes a tensor of numbers, and its bytes, which stay on their device."""
    data, axes = flatten(tensor)
    header = {
        "version": VERSION,
        "dtype": tensor.dtype.name,
        "shape": tensor.shape,
        "axes": axes,
        "packed": tensor.is_packed,
        "readonly": tensor.readonly,
        # Pinning serves one process's GPU, and the reader may have none.
        "device": "cpu" if tensor.device == "pinned" else str(tensor.device),
    }
    return header, data


def join(header: Header, data: Tensor, *, writable: bool = False) -> Tensor:
    """The inverse of `split`. With `writable`, read-only bytes of a writable tensor are copied."""
    _check(header, _BYTE_FIELDS)
    if writable and data.readonly and not header["readonly"]:
        data = copy_of(data, None, None)
    fields = (header[name] for name in ("dtype", "shape", "axes", "packed", "readonly"))
    return unflatten(data, *fields)


def from_host(header: Header, frame: Any, *, writable: bool) -> Tensor:
    """`join` for bytes in host memory, which go back to the device that they came from."""
    _check(header, _BYTE_FIELDS)
    data = view_frame(frame.raw() if isinstance(frame, PickleBuffer) else frame)
    if header["device"] != "cpu":
        try:
            data = data.to(as_device(header["device"]))
        except DeviceError as error:
            raise DeviceError(
                f"this tensor was saved from {header['device']}, and cannot return there: {error}. "
                "Save tensor.to('cpu') for a process without that device"
            ) from None
    return join(header, data, writable=writable)


def on_host(data: Tensor) -> Tensor:
    return data if data.device in ("cpu", "pinned") else data.to("cpu")


def reduce(tensor: Tensor, protocol: int) -> tuple[Any, ...]:
    if holds_objects(tensor):
        header = {"version": VERSION, "dtype": tensor.dtype.name, "shape": tensor.shape}
        return rebuild, (header, elements_of(tensor))
    header, data = split(tensor)
    if protocol >= 5:
        return rebuild, (header, PickleBuffer(on_host(data)))
    return rebuild, (header, data.tobytes(), True)


def rebuild(header: Header, payload: Any, writable: bool = False, *later_fields: object) -> Tensor:
    """`later_fields` lets a pickle from a later release get as far as the version check."""
    _check(header, _FIELDS)
    if header["dtype"] in _OBJECT_TYPES:
        if type(payload) is not list:
            raise ExchangeError(
                f"the saved tensor is damaged: it has no {header['dtype']} elements"
            )
        return from_elements(payload, as_dtype(header["dtype"]), header["shape"])
    return from_host(header, payload, writable=writable)


def duplicate(tensor: Tensor, memo: dict[int, Any] | None) -> Tensor:
    """A copy on the same device. With a memo, a variant's elements are copied too."""
    if memo is None or tensor.dtype.name != "variant":
        return copy_of(tensor, None, None)
    elements = copy.deepcopy(elements_of(tensor), memo)
    # An element that refers back to the tensor has made the copy already.
    result: Tensor = memo.setdefault(
        id(tensor), from_elements(elements, tensor.dtype, tensor.shape)
    )
    return result


def _check(header: Header, fields: set[str]) -> None:
    version = header.get("version") if isinstance(header, dict) else None
    if version != VERSION:
        raise ExchangeError(
            f"this tensor was saved in format version {version!r}, but this release of interop "
            f"reads version {VERSION}; upgrade interop"
        )
    if missing := fields - header.keys():
        raise ExchangeError(f"the saved tensor is damaged: it has no {', '.join(sorted(missing))}")
