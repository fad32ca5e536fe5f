"""The `pad=` of `stack` and `concat`, which may give a value for each key of the tree."""

import reprlib
from collections.abc import Hashable, Mapping
from typing import Any

from interop.errors import ArgumentError
from interop.routing.trees import Path


def check_pad_keys(
    pad: Mapping[Any, object], paths: list[tuple[Hashable, ...]], above: tuple[Hashable, ...]
) -> None:
    """`paths` has the keys of each leaf, from those of `pad` on."""
    for key, value in pad.items():
        below = [path[1:] for path in paths if path[:1] == (key,)]
        if not below:
            known = list(dict.fromkeys(path[0] for path in paths if path))
            raise ArgumentError(
                f"pad{''.join(f'[{each!r}]' for each in above)} has the key {key!r}, which names "
                "nothing; the items have "
                + (f"the keys {reprlib.repr(known)}" if known else "no keys")
                + " there" * bool(above)
            )
        if isinstance(value, Mapping):
            check_pad_keys(value, below, (*above, key))


def pad_at(pad: object, path: Path | None) -> object:
    """A mapping's value for a key covers all that lies under that key."""
    if path is None or pad is None:
        return pad
    outer = pad_at(pad, path.parent)
    return outer.get(path.key) if isinstance(outer, Mapping) else outer
