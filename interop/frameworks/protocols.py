"""Sources that belong to no framework that we know, by the protocol that they speak."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from interop.core.tensor import Tensor
from interop.errors import DTypeError, ExchangeError, UnsupportedSourceError
from interop.frameworks.numpy import has_buffer, read_array, read_array_method, refuse_mask
from interop.routing.containers import container_of
from interop.routing.framework import Framework


class Sparse(Framework):
    """Sparse matrices, which would otherwise pass through a container unconverted."""

    def __init__(self) -> None:
        super().__init__("a sparse matrix")

    def recognises(self, obj: object) -> bool:
        return hasattr(type(obj), "todense")

    def read(self, obj: Any, stream: object) -> Tensor:
        raise UnsupportedSourceError(f"a {type(obj).__name__} is sparse; call .todense() first")


class BufferProtocol(Framework):
    def __init__(self) -> None:
        super().__init__("the buffer protocol")

    def recognises(self, obj: object) -> bool:
        return has_buffer(obj)

    def read(self, obj: Any, stream: object) -> Tensor:
        refuse_mask(obj)
        try:
            # The memoryview's export also stops a bytearray or an mmap from resizing or closing.
            view = memoryview(obj)
            array = np.asarray(view)
        except (ValueError, TypeError, BufferError, NotImplementedError) as error:
            raise ExchangeError(f"cannot read this {type(obj).__name__}: {error}") from None
        # NumPy takes single characters for strings, which would lose their NULs.
        if (code := view.format.lstrip("@=<>!")) in ("c", "w"):
            unsigned = np.dtype(np.uint8 if code == "c" else np.uint32)
            array = array.view(unsigned.newbyteorder(array.dtype.byteorder))
        return read_array(array)


class ArrayInterface(Framework):
    def __init__(self) -> None:
        super().__init__("the array interface")

    def recognises(self, obj: object) -> bool:
        return hasattr(type(obj), "__array_interface__") or has_interface(
            obj, "__array_interface__"
        )

    def read(self, obj: Any, stream: object) -> Tensor:
        return read_interface(obj, "__array_interface__", _view)


class ArrayMethod(Framework):
    """Objects that have only `__array__`, such as xarray's arrays and HDF5 datasets."""

    def __init__(self) -> None:
        super().__init__("__array__")

    def recognises(self, obj: object) -> bool:
        return hasattr(type(obj), "__array__") and container_of(obj) is None

    def is_leaf(self, obj: Any) -> bool:
        dtype = getattr(obj, "dtype", None)
        if not isinstance(dtype, np.dtype):
            try:
                dtype = np.asarray(obj).dtype
            except Exception:  # It has no values, as a symbolic tensor has none.
                return False
        return dtype.kind in "biufc" or dtype.type.__module__ == "ml_dtypes"

    def read(self, obj: Any, stream: object) -> Tensor:
        # An xarray answers for its coordinates too, and one of those may be named "mask".
        if hasattr(type(obj), "mask") or "mask" in getattr(obj, "__dict__", ()):
            refuse_mask(obj)
        return read_array_method(obj)


def has_interface(obj: object, name: str) -> bool:
    """A `__getattr__` may answer for any name, or for a tensor that its container holds."""
    if hasattr(type(obj), name) or not hasattr(type(obj), "__getattr__"):
        return hasattr(obj, name)
    try:
        return container_of(obj) is None and isinstance(getattr(obj, name), dict)
    except Exception:
        return False


def read_interface(obj: object, name: str, view: Callable[[Any, Any], Tensor]) -> Tensor:
    """`view(obj, interface)` for either array interface, whose dict may hold anything."""
    interface = getattr(obj, name)
    if isinstance(interface, dict) and interface.get("mask") is not None:
        raise UnsupportedSourceError(f"the {name} has a mask, which would be lost")
    refuse_mask(obj)
    try:
        return view(obj, interface)
    except (DTypeError, UnsupportedSourceError):
        raise
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        raise ExchangeError(f"malformed {name}: {error!r}") from None


def _view(obj: Any, interface: dict[str, Any]) -> Tensor:
    data, shape = interface.get("data"), interface["shape"]
    if interface.get("version", 3) not in (2, 3):
        raise ValueError(f"version {interface['version']!r} is unknown")
    if min(shape, default=0) < 0:
        raise ValueError(f"shape {shape} is negative")
    if isinstance(data, tuple):
        if not data[0] and all(shape):
            raise ValueError("the data pointer is NULL")
        return read_array(np.asarray(SimpleNamespace(__array_interface__=interface, owner=obj)))
    memory = np.frombuffer(memoryview(obj if data is None else data), np.uint8)
    offset, strides = interface.get("offset", 0), interface.get("strides")
    tensor = read_array(np.ndarray(shape, interface["typestr"], memory, offset, strides))
    # NumPy's own check of the bounds misses negative offsets and strides that overflow.
    start = tensor.buffer.ptr - memory.ctypes.data
    if tensor.size and not 0 <= start <= memory.size - tensor.buffer.nbytes:
        raise ValueError(f"the layout reaches outside its buffer of {memory.size} bytes")
    return tensor
