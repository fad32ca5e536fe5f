"""A user's own case, from the text of `--case`."""

import re

from interop.api import copy, empty
from interop.bench.cases import Case
from interop.core.native import DType
from interop.errors import ArgumentError

HELP = """\
a case of your own is key=value pairs in one argument, such as
  --case "shape=32,224,224,3 dtype=uint8 axes=0,3,1,2 to=float16"

  shape    of a dense array
  dtype    its type (default: float32)
  steps    slice its first axes with these steps, as in x[::1, ::2]
  axes     then permute it
  to       the type of the dense destination (default: the same)
  gather   read only this many random rows
  scatter  write only this many random rows"""
_KEYS = ("shape", "dtype", "steps", "axes", "to", "gather", "scatter")


def parse_case(text: str) -> Case:
    given: dict[str, str] = {}
    for word in text.split():
        key, _, value = word.partition("=")
        if key not in _KEYS or key in given:
            raise ArgumentError(
                f"unexpected {word!r}; give each of {', '.join(_KEYS)} once at most"
            )
        given[key] = value
    shape = _integers(given, "shape")
    if not 1 <= len(shape) <= 64 or min(shape) < 1:
        raise ArgumentError("a case needs a shape of 1 to 64 positive sizes, such as shape=512,512")
    axes = _integers(given, "axes") or tuple(range(len(shape)))
    if sorted(axes) != list(range(len(shape))):
        raise ArgumentError(f"axes must have each of 0 to {len(shape) - 1} once")
    steps = _integers(given, "steps")
    if len(steps) > len(shape) or 0 in steps:
        raise ArgumentError("steps must be at most one for each axis, and not 0")
    dtype = DType(given.get("dtype", "float32")).name
    cast = DType(given.get("to", dtype)).name
    # Its values are made from float32, and an empty copy refuses what is no cast.
    for source, destination in (("float32", dtype), (dtype, cast)):
        copy(empty(0, destination), empty(0, source))
    counts = [_integers(given, key) for key in ("gather", "scatter")]
    gather, scatter = (sum(count) for count in counts)
    case = Case(" ".join(text.split()), dtype, shape, axes, cast, steps, 0, gather, scatter)
    if any(counts) and (sum(map(len, counts)) > 1 or not 1 <= gather + scatter <= case.rows):
        raise ArgumentError(f"a case can gather or scatter 1 to {case.rows} rows, but not do both")
    return case


def _integers(given: dict[str, str], key: str) -> tuple[int, ...]:
    if key not in given:
        return ()
    if not re.fullmatch(r"-?[0-9]{1,18}([,x]-?[0-9]{1,18})*", given[key]):
        raise ArgumentError(f"{key} must be integers with commas between, not {given[key]!r}")
    return tuple(map(int, re.split("[,x]", given[key])))
