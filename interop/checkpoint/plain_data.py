"""Stand-ins for the classes of plain data that a training checkpoint's pickle names."""

import math
import re
from argparse import Namespace
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np

from interop.checkpoint.files import InMemory
from interop.checkpoint.numpy_format import describe_array
from interop.checkpoint.placeholders import Placeholder
from interop.checkpoint.stored import Stored, checked_axes
from interop.checkpoint.unpickling import Global, Unfinished, pickled_keys
from interop.errors import FormatError


def expect(value: Any, *kinds: type) -> Any:
    if not isinstance(value, kinds):
        raise TypeError(f"expected a {kinds[0].__name__}, and found a {type(value).__name__}")
    return value


def _bytes(data: object = b"", encoding: object = "latin1") -> bytes:
    if not isinstance(data, str):
        return bytes(expect(data, bytes, bytearray))
    if encoding not in ("latin1", "latin-1"):
        raise ValueError("bytes are spelled in an encoding that is not Latin-1")
    return data.encode("latin1")


def _raw(data: object) -> bytes | bytearray:
    """An array's bytes, which from Python 2 have been decoded as text."""
    if isinstance(data, str):
        return data.encode("utf-8", "surrogateescape")
    return expect(data, bytes, bytearray)  # type: ignore[no-any-return]


def _ordered_dict(pairs: object = ()) -> object:
    items = [(key, value) for key, value in expect(pairs, list, tuple)]
    keys = pickled_keys(key for key, _ in items)
    return OrderedDict(zip(keys, (value for _, value in items), strict=True))


class _NumPyType(Unfinished):
    def __init__(self, code: str) -> None:
        self._descriptor = np.dtype(code)

    def set_state(self, state: Any) -> None:
        self._descriptor = self._descriptor.newbyteorder(expect(state[1], str))

    def finish(self) -> np.dtype[Any]:
        return self._descriptor


def _numpy_type(code: object, *flags: object) -> object:
    if re.fullmatch(r"[biufcSU][0-9]{1,8}", expect(code, str)):
        return _NumPyType(str(code))
    return Placeholder(f"NumPy value of type {code!s:.40}")  # Objects, dates or records.


def _values(descriptor: np.dtype[Any], data: bytes | bytearray, count: int) -> Any:
    if len(data) != count * descriptor.itemsize:
        raise FormatError("a NumPy value in it has the wrong number of bytes")
    if descriptor.kind == "U":  # NumPy does not check the characters.
        data.decode("utf-32-le" if descriptor.isnative else "utf-32-be", "surrogatepass")
    return np.frombuffer(data, descriptor) if data else np.zeros(min(count, 1), descriptor)


def _scalar(kind: object, data: object = b"") -> object:
    return _values(expect(kind, _NumPyType).finish(), _raw(data), 1)[0]


class _NumPyArray(Unfinished):
    """An array of numbers is a tensor like any other. One of text stays as it is."""

    def __init__(self, *ignored: object) -> None:
        self._state: Any = None
        self._value: object = None
        self.axes: tuple[int, ...] | None = None  # Permutes what is stored.

    def set_state(self, state: Any) -> None:
        shape, kind, is_fortran, data = expect(state, tuple)[-4:]
        if isinstance(kind, Placeholder):
            self._value = kind
            return
        descriptor = expect(kind, _NumPyType).finish()
        self._state = checked_axes(shape, "shape"), descriptor, bool(is_fortran), data

    def finish(self) -> object:
        if self._value is None:
            if self._state is None:
                raise FormatError("a NumPy array in it has no values")
            shape, descriptor, is_fortran, data = self._state
            values = _values(descriptor, data := bytes(_raw(data)), math.prod(shape))
            stored = describe_array(InMemory(data), 0, descriptor, shape, is_fortran)
            axes = self.axes or range(len(shape))
            if sorted(axes) != list(range(len(shape))):
                raise FormatError("a NumPy array in it has a wrong order of axes")
            if isinstance(stored, Stored):
                sizes, strides = (tuple(each[i] for i in axes) for each in (shape, stored.strides))
                self._value = stored.part(0, sizes, strides)
            else:
                values = values.reshape(shape, order="F" if is_fortran else "C")
                self._value = values.transpose(axes).copy()
        return self._value


def _from_buffer(
    data: object, kind: object, shape: object, order: object, axes: object = None
) -> _NumPyArray:
    if order not in ("C", "F", "K"):
        raise ValueError("an array is neither row-major nor column-major")
    array = _NumPyArray()
    array.set_state((shape, kind, order == "F", data))
    if order == "K":
        array.axes = checked_axes(axes, "order of axes")
    return array


_BUILTINS: dict[str, Callable[..., object] | None] = {
    "set": lambda items=(): set(pickled_keys(expect(items, list, tuple))),
    "frozenset": lambda items=(): frozenset(pickled_keys(expect(items, list, tuple))),
    "bytes": _bytes,
    "bytearray": lambda *arguments: bytearray(_bytes(*arguments)),
    "complex": lambda real, imaginary: complex(expect(real, float), expect(imaginary, float)),
    **dict.fromkeys(["dict", "list", "int", "long", "float"]),  # A defaultdict's factory.
}
_NUMPY: dict[str, Callable[..., object]] = {
    "multiarray.scalar": _scalar,
    "multiarray._reconstruct": _NumPyArray,
    "numeric._frombuffer": _from_buffer,
}


def _instance_of(kind: object, *ignored: object) -> Placeholder:
    """For the functions that make an object of the class that they are given."""
    if isinstance(kind, Global):
        return Placeholder(kind.name)
    return Placeholder(kind.class_name if isinstance(kind, Placeholder) else "object")


_MAKERS = [
    *(f"{m}.{name}" for m in ("copyreg", "copy_reg") for name in ("_reconstructor", "__newobj__")),
    "torch._utils._rebuild_wrapper_subclass",
]
_CALLS: dict[str, Callable[..., object] | None] = {
    "collections.OrderedDict": _ordered_dict,
    "collections.Counter": lambda counts: Counter(expect(counts, dict)),
    "argparse.Namespace": lambda: Namespace(),
    "_codecs.encode": _bytes,
    "numpy.dtype": _numpy_type,
    "numpy.ndarray": None,
    **{
        f"{m}.{name}": call for m in ("builtins", "__builtin__") for name, call in _BUILTINS.items()
    },
    **{f"numpy.{m}.{name}": call for m in ("core", "_core") for name, call in _NUMPY.items()},
}
_WITH_PLACEHOLDERS: dict[str, Callable[..., object]] = {
    "collections.defaultdict": lambda factory=None: {},
    **dict.fromkeys(_MAKERS, _instance_of),
}
NAMES = {name: Global(name, call) for name, call in _CALLS.items()} | {
    name: Global(name, call, takes_placeholders=True) for name, call in _WITH_PLACEHOLDERS.items()
}
