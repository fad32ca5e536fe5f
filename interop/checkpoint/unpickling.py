"""Reads a pickle as data. It imports nothing, and calls only the functions that it is given.

Any other name, and whatever the pickle makes with one, becomes a Placeholder.

It builds on the standard library's Python unpickler. The C one cannot be kept from allocating
whatever size a file names, or from overflowing the stack when it hashes a deep tuple.
"""

import pickle
import struct
from argparse import Namespace
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, ClassVar

import numpy as np

from interop.api.types import DType
from interop.checkpoint import limits
from interop.checkpoint.placeholders import Placeholder
from interop.checkpoint.stored import Stored
from interop.errors import FormatError, InteropError, LimitError

_LONGEST_KEY = 64
_BYTES_BETWEEN_CHECKS = 1 << 16
_FAULTS = (pickle.UnpicklingError, struct.error, LookupError, TypeError, ValueError)


@dataclass(frozen=True, slots=True, eq=False)
class Global:
    """What a pickle gets for a name. With no `call`, it is of use only as an argument."""

    name: str
    call: Callable[..., object] | None = None
    dtype: DType | None = None  # For a class of storage.
    takes_placeholders: bool = False

    def apply(self, arguments: Sequence[object]) -> object:
        """What is made of a placeholder is one too. A class comes after its rebuilder."""
        foreign = [argument for argument in arguments if isinstance(argument, Placeholder)]
        if foreign and not self.takes_placeholders:
            return Placeholder(foreign[-1].class_name)
        return Placeholder(self.name) if self.call is None else self.call(*arguments)


class Unfinished:
    """An object whose state follows it in the pickle."""

    def set_state(self, state: Any) -> None:
        raise NotImplementedError

    def finish(self) -> object:
        raise NotImplementedError


class Record(Unfinished):
    """An object of a class that the caller has named, as its state alone."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.state: Any = None

    def set_state(self, state: Any) -> None:
        self.state = state


_SIMPLE_KEYS = (str, bytes, float, complex, type(None), np.generic, DType, Placeholder, Record)


def checked_keys(keys: Iterable[Any]) -> list[Any]:
    """Only keys that are quick to hash, and unlikely to collide, keep a dict's cost linear."""
    keys = list(keys)
    for key in keys:
        parts = [key]
        for part in parts:
            if type(part) is tuple and len(parts) + len(part) <= _LONGEST_KEY:
                parts += part
            elif not (part.bit_length() <= 64 if isinstance(part, int) else _is_simple(part)):
                raise FormatError("a key of a dict or set is not a string, number or short tuple")
    return keys


def pickled_keys(keys: Iterable[Any]) -> list[Any]:
    return checked_keys(map(_as_key, keys))


def _as_key(key: object) -> object:
    """An optimizer's state has tensors for keys, and Lightning's once had classes."""
    if isinstance(key, Global):
        return Placeholder(key.name)
    if isinstance(key, Stored | Unfinished) and not isinstance(key, Record):
        return Placeholder("torch.Tensor" if isinstance(key, Stored) else "numpy.dtype")
    parts = key[:_LONGEST_KEY] if type(key) is tuple else (key,)
    if any(isinstance(part, frozenset | Global | Stored) for part in parts):
        return Placeholder(f"builtins.{type(key).__name__}")
    return key


def _is_simple(value: object) -> bool:
    return isinstance(value, _SIMPLE_KEYS)


class _Bounded:
    """A stream that ends in an error, at its own end or at the limit on headers.

    Every so often, it calls `check`.
    """

    def __init__(self, stream: IO[bytes], check: Callable[[], None]) -> None:
        self._stream, self._check = stream, check
        self.count = self._next_check = 0

    def read(self, size: int) -> bytes:
        self.count += size
        if self.count > self._next_check:
            limits.check_header_size(self.count, "its pickle")
            self._check()
            self._next_check = min(self.count + _BYTES_BETWEEN_CHECKS, limits.MAX_HEADER_BYTES)
        if len(data := self._stream.read(size)) != size:
            raise EOFError
        return data

    def readline(self) -> bytes:
        line = self._stream.readline(limits.MAX_HEADER_BYTES + 1 - self.count)
        self.count += len(line)
        limits.check_header_size(self.count, "its pickle")
        if not line.endswith(b"\n"):
            raise EOFError
        return line


class _Unpickler(pickle._Unpickler):
    stack: list[Any]
    metastack: list[list[Any]]
    read: Callable[[int], bytes]

    def __init__(self, stream: IO[bytes], names: Mapping[str, object]) -> None:
        self._input, self._names = _Bounded(stream, self._check_size), names
        self._copied = 0
        self._contained = 0  # Values that have left the stack for a container.
        # Python 2 kept text and bytes in one type. This decoding loses neither.
        super().__init__(self._input, encoding="utf-8", errors="surrogateescape")

    def _check_size(self) -> None:
        """Refuses a pickle that is over the limits now, before the rest of it takes any memory."""
        if len(self.metastack) > 2 * limits.MAX_DEPTH:  # A call's arguments are marked too.
            raise limits.too_deep()
        waiting = len(self.stack) + sum(map(len, self.metastack))
        limits.check_value_count(self._contained + waiting // 2)  # Half may be keys.

    def pop_mark(self) -> list[Any]:
        items: list[Any] = super().pop_mark()  # type: ignore[misc]
        self._contained += len(items)
        return items

    def _use_up(self, arguments: Sequence[Any]) -> None:
        """What describes a tensor, such as its shape, is no value of the checkpoint."""
        self._contained -= len(arguments) + sum([len(a) for a in arguments if type(a) is tuple])

    def _storage(self) -> None:
        if type(identity := self.stack.pop()) is tuple:
            self._use_up(identity)
        self.stack.append(self.persistent_load(identity))

    def _append(self) -> None:
        self._contained += 1
        value = self.stack.pop()
        self._extend([value])

    def _appends(self) -> None:
        self._extend(self.pop_mark())

    def _extend(self, items: list[Any]) -> None:
        if not isinstance(target := self.stack[-1], Placeholder):
            list.extend(target, items)

    def _short_tuple(self, length: int) -> None:
        self._contained += length
        self.stack[-length:] = [tuple([self.stack[i] for i in range(-length, 0)])]

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        return self._names[path] if path in self._names else Placeholder(path)

    def get_extension(self, code: int) -> None:
        raise FormatError(f"it asks for pickle extension {code}, which is not plain data")

    def _call(self, function: object, arguments: object) -> object:
        if not isinstance(function, Global | Placeholder):
            raise FormatError("its pickle calls something that is not a function")
        if not isinstance(arguments, tuple | list):
            raise TypeError("the arguments of a call are not a tuple")
        self._charge([arguments, *arguments])
        self._use_up(arguments)
        if isinstance(function, Placeholder):
            return Placeholder(function.class_name)
        return function.apply(arguments)

    def _charge(self, values: Iterable[object]) -> None:
        """A few bytes can have one large value copied again and again."""
        sized = [v for v in values if isinstance(v, Sized) and not isinstance(v, Placeholder)]
        self._copied += sum(map(len, sized))
        if self._copied > 8 * self._input.count:
            raise LimitError("its pickle copies the same values over and over")

    def _instantiate(self, function: object, arguments: list[Any]) -> None:
        self.stack.append(self._call(function, arguments))

    def _reduce(self) -> None:
        arguments = self.stack.pop()
        self.stack[-1] = self._call(self.stack[-1], arguments)

    def _new_with_keywords(self) -> None:
        if self.stack.pop() and not isinstance(self.stack[-2], Placeholder):
            raise TypeError("a call has keyword arguments")
        self._reduce()

    def _build(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, Placeholder):
            return
        if isinstance(target, Unfinished):
            target.set_state(state)
        elif type(target) is Namespace and type(state) is dict:
            if not all(type(name) is str for name in state):
                raise TypeError("an attribute's name is not a string")
            self._charge([state])
            vars(target).update(state)
        elif type(target) is not OrderedDict:
            raise TypeError(f"it sets the state of a {type(target).__name__}")
        elif type(state) is dict and isinstance(state.get("_metadata"), dict):
            # Its modules' versions. Without them, torch loads a state_dict as it would an old one.
            vars(target)["_metadata"] = state["_metadata"]

    def _update(self, items: list[Any]) -> None:
        if isinstance(target := self.stack[-1], Placeholder):
            return
        if not isinstance(target, dict):
            raise TypeError(f"it sets an item of a {type(target).__name__}")
        self._contained -= len(items) // 2  # The keys.
        for key, value in zip(pickled_keys(items[::2]), items[1::2], strict=True):
            target[key] = value

    def _set_item(self) -> None:
        value, key = self.stack.pop(), self.stack.pop()
        self._contained += 2
        self._update([key, value])

    def _set_items(self) -> None:
        self._update(self.pop_mark())

    def _dict(self) -> None:
        items = self.pop_mark()
        self.stack.append({})
        self._update(items)

    def _add_items(self) -> None:
        items = self.pop_mark()
        if not isinstance(target := self.stack[-1], Placeholder):
            set.update(target, pickled_keys(items))

    def _frozenset(self) -> None:
        items = pickled_keys(self.pop_mark())
        self.stack.append(frozenset(items))

    def _bytearray(self) -> None:
        self.stack.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))

    dispatch: ClassVar[dict[int, Any]] = pickle._Unpickler.dispatch | {
        pickle.BINPERSID[0]: _storage,
        pickle.APPEND[0]: _append,
        pickle.APPENDS[0]: _appends,
        pickle.TUPLE1[0]: partial(_short_tuple, length=1),
        pickle.TUPLE2[0]: partial(_short_tuple, length=2),
        pickle.TUPLE3[0]: partial(_short_tuple, length=3),
        pickle.REDUCE[0]: _reduce,
        pickle.NEWOBJ[0]: _reduce,
        pickle.NEWOBJ_EX[0]: _new_with_keywords,
        pickle.BUILD[0]: _build,
        pickle.SETITEM[0]: _set_item,
        pickle.SETITEMS[0]: _set_items,
        pickle.DICT[0]: _dict,
        pickle.ADDITEMS[0]: _add_items,
        pickle.FROZENSET[0]: _frozenset,
        pickle.BYTEARRAY8[0]: _bytearray,
    }
    del dispatch[pickle.READONLY_BUFFER[0]]  # Only for buffers outside the pickle.


def unpickle(
    stream: IO[bytes], names: Mapping[str, object], persistent_load: Callable[[Any], object]
) -> Any:
    """The next object in the stream. `names` has a value for each "module.name" that is known."""
    unpickler = _Unpickler(stream, names)
    unpickler.persistent_load = persistent_load  # type: ignore[method-assign,assignment]
    try:
        return unpickler.load()
    except InteropError:
        raise
    except EOFError:
        raise FormatError("its pickle is cut off") from None
    except (*_FAULTS, AttributeError, OverflowError) as error:
        raise FormatError(f"its pickle is damaged: {type(error).__name__}: {error}") from None
    finally:
        vars(unpickler).clear()  # Its stream refers back to it, and the cycle would keep its memo.
