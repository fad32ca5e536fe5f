"""The padding options of `stack`, `concat` and `take`. Each may give a value for each key."""

import operator
import reprlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from interop.errors import ArgumentError, ArgumentTypeError, LayoutError
from interop.routing.trees import Path, keys_of


class PadOptions(TypedDict, total=False):
    pad: object
    pad_to: object
    pad_multiple: object
    pad_side: object


class Padding:
    """The options of one call."""

    def __init__(self, pad: object, pad_to: object, pad_multiple: object, pad_side: object) -> None:
        self.options: PadOptions = {"pad": pad}
        if pad_to is not None:
            self.options["pad_to"] = pad_to
        if pad_multiple is not None:
            self.options["pad_multiple"] = pad_multiple
        if pad_side != "right":
            self.options["pad_side"] = pad_side
        self._shaping = {name: value for name, value in self.options.items() if name != "pad"}
        if self._shaping and pad is None:
            raise ArgumentError(f"{next(iter(self._shaping))}= needs pad=, the value to pad with")
        self._pad, self._shaped = pad, list[Path | None]()

    def check_keys(self, paths: Sequence[Path | None]) -> None:
        for name, value in self.options.items():
            if isinstance(value, Mapping):
                _check_keys(name, value, [keys_of(path) for path in paths], ())

    def value_at(self, path: Path | None) -> object:
        return _at(self._pad, path)

    def shaping_at(self, path: Path | None) -> "Shaping | None":
        """None if this leaf is only filled out on the right, to its largest item."""
        if not self._shaping or self.value_at(path) is None:
            return None
        to, multiple, side = (
            _at(self._shaping.get(name), path) for name in ("pad_to", "pad_multiple", "pad_side")
        )
        if to is None and multiple is None and side is None:
            return None
        if side not in (None, "left", "right"):
            raise ArgumentError(f"pad_side must be 'left' or 'right', not {side!r}")
        if isinstance(to, tuple | list):
            to = tuple(None if size is None else _count("pad_to", size, 0) for size in to)
        elif to is not None:
            to = _count("pad_to", to, 0)
        step = 1 if multiple is None else _count("pad_multiple", multiple, 1)
        return Shaping(to, step, side == "left", path, self._shaped)

    def of_leaf(self, path: Path | None) -> "Padding":
        """The same options, for a call that is given this leaf alone."""
        return _LeafPadding(self, path)

    def check_used(self) -> None:
        """Refuses an option, or a key of one, that has shaped no tensor."""
        if self._shaping:
            paths = [keys_of(path) for path in self._shaped]
            for name, value in self._shaping.items():
                _check_used(name, value, paths)


class _LeafPadding(Padding):
    def __init__(self, outer: Padding, path: Path | None) -> None:
        super().__init__(outer.value_at(path), None, None, "right")
        self._own = outer.shaping_at(path)

    def shaping_at(self, path: Path | None) -> "Shaping | None":
        return self._own


def padding_of(pad: object, to: object, multiple: object, side: object) -> Padding | None:
    is_default = pad is None and to is None and multiple is None and side == "right"
    return None if is_default else Padding(pad, to, multiple, side)


class Shaping(NamedTuple):
    """The shape that one leaf's items are padded to, and the side that the padding goes on."""

    to: int | tuple[int | None, ...] | None
    multiple: int
    is_left: bool
    path: Path | None
    shaped: list[Path | None]  # The call's leaves that have an axis to be padded.

    def apply(self, largest: tuple[int, ...], joined: int) -> tuple[int, list[int]] | None:
        """The items' first axis other than `joined`, and their shape. None if there is no such."""
        axis = 1 if joined == 0 else 0
        if axis >= len(largest):
            return None
        wanted: list[int | None] = [None] * len(largest)
        if not isinstance(self.to, tuple):
            wanted[axis] = self.to
        elif len(self.to) != len(largest):
            raise LayoutError(f"pad_to is {self.to}, but the items have {len(largest)} axes")
        elif joined >= 0 and self.to[joined] is not None:
            raise LayoutError(f"the items are joined along axis {joined}; put None there in pad_to")
        else:
            wanted = list(self.to)
        if (fixed := wanted[axis]) is None:
            wanted[axis] = -(-largest[axis] // self.multiple) * self.multiple
        elif fixed % self.multiple:
            raise ArgumentError(f"pad_to={fixed} is not a multiple of pad_multiple={self.multiple}")
        self.shaped.append(self.path)
        return axis, [old if new is None else new for old, new in zip(largest, wanted, strict=True)]


def _count(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise ArgumentTypeError(f"{name} takes integers, not {reprlib.repr(value)}")
    if not least <= (count := operator.index(value)) < 1 << 62:
        raise ArgumentError(f"{name} cannot be {count}")
    return count


def _at(option: object, path: Path | None) -> object:
    """A mapping's value for a key covers all that lies under that key."""
    if path is None or not isinstance(option, Mapping):
        return option
    outer = _at(option, path.parent)
    return outer.get(path.key) if isinstance(outer, Mapping) else outer


def _check_keys(
    name: str,
    option: Mapping[Any, object],
    paths: list[tuple[Hashable, ...]],
    above: tuple[Hashable, ...],
) -> None:
    """`paths` has the keys of each leaf, from those of `option` on."""
    for key, value in option.items():
        below = [path[1:] for path in paths if path[:1] == (key,)]
        if not below:
            known = list(dict.fromkeys(path[0] for path in paths if path))
            raise ArgumentError(
                f"{name}{''.join(f'[{each!r}]' for each in above)} has the key {key!r}, which "
                "names nothing; the items have "
                + (f"the keys {reprlib.repr(known)}" if known else "no keys")
                + " there" * bool(above)
            )
        if isinstance(value, Mapping):
            _check_keys(name, value, below, (*above, key))


def _check_used(name: str, option: object, paths: list[tuple[Hashable, ...]]) -> None:
    if isinstance(option, Mapping):
        for key, value in option.items():
            _check_used(
                f"{name}[{key!r}]", value, [each[1:] for each in paths if each[:1] == (key,)]
            )
    elif option is not None and not paths:
        raise ArgumentError(
            f"{name} applies to nothing; it needs a value in pad=, and items with an axis to pad"
        )
