"""Sources that belong to no framework that we know, by the protocol that they speak."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from interop.core.native import Tensor
from interop.errors import ArgumentError, DTypeError, ExchangeError, UnsupportedSourceError, a_type
from interop.frameworks.containers import find_container
from interop.frameworks.data_frames import check_column_order, is_reordered
from interop.frameworks.numpy.native import has_buffer, read_array, read_array_method, refuse_mask
from interop.routing.containers import container_of
from interop.routing.native import Framework, reread


class Sparse(Framework):
    """Sparse matrices, which would otherwise pass through a container unconverted."""

    def __init__(self) -> None:
        super().__init__("a sparse matrix")

    def recognises(self, obj: object) -> bool:
        return hasattr(type(obj), "todense")

    def read(self, obj: Any, stream: object) -> Tensor:
        raise UnsupportedSourceError(f"{a_type(obj)} is sparse; call .todense() first")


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
        return hasattr(type(obj), "__array__") and not is_collection(obj)

    def is_leaf(self, obj: Any) -> bool:
        dtype = getattr(obj, "dtype", None)
        if not isinstance(dtype, np.dtype):
            try:
                dtype = np.asarray(obj).dtype
            except Exception:
                # A symbolic tensor has no values to convert. Ragged rows have, so `read` refuses.
                return _has_rows(obj)
        return _has_numbers(dtype)

    def read(self, obj: Any, stream: object) -> Tensor:
        # An xarray answers for its coordinates too, and one of those may be named "mask".
        if hasattr(type(obj), "mask") or "mask" in getattr(obj, "__dict__", ()):
            refuse_mask(obj)
        is_lazy = hasattr(type(obj), "__dask_graph__") and obj.__dask_graph__() is not None
        return read_array_method(_Computed(obj) if is_lazy else obj)

    def check_alike(self, objs: list[Any]) -> None:
        check_column_order(objs)
        first = getattr(objs[0], "dims", None)  # xarray's names for the axes.
        for position, obj in enumerate(objs if isinstance(first, tuple) else ()):
            dims = getattr(obj, "dims", None)
            if isinstance(dims, tuple) and isinstance(first, tuple) and is_reordered(dims, first):
                raise ArgumentError(f"items[{position}] has the axes {dims}, not {first}")


def _has_rows(obj: Any) -> bool:
    try:
        return len(obj) > 0
    except Exception:
        return False


def _has_numbers(dtype: np.dtype[Any]) -> bool:
    if dtype.names:
        return any(_has_numbers(dtype[name].base) for name in dtype.names)
    return dtype.kind in "biufc" or dtype.type.__module__ == "ml_dtypes"


class _Computed:
    """A Dask collection. Its own `__array__` drops the masks and nulls of its chunks."""

    def __init__(self, collection: Any) -> None:
        self._collection = collection

    def __array__(self, dtype: object = None, copy: object = None) -> Any:
        values = self._collection.compute()
        if type(values) is not np.ndarray:
            reread(values, None)  # It refuses what would lose its meaning.
        return np.asarray(values)


def is_collection(obj: object) -> bool:
    """Whether it is a container even if it offers itself as one array, as a table of columns may.

    Being a dataclass or a sequence says only how a class is written: a zarr array is a dataclass.
    """
    return isinstance(obj, Mapping) or find_container(obj) is not None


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
