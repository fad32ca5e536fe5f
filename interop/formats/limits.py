"""How much a decoder may make of its input."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields

from interop.errors import ArgumentError, ArgumentTypeError, LimitError, a_type

_REFERENCE_BYTES = 8
_TEXT_GROWTH = 6  # One wide character makes every other take four bytes, beside a narrow copy.

# Upper bounds on what Python's objects take, apart from their contents.
TENSOR_BYTES = 1280
VARIANT_BYTES = 384
RESOURCE_BYTES = 512
SHAPE_BYTES = 128
AXIS_BYTES = 48


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Bounds on what one call may decode, summed over all the tensors nested in it.

    A decoder raises `LimitError` before it allocates what would pass one.

    Parameters
    ----------
    max_bytes : int
        The memory that the result takes, with Python's own for each object in it.
    max_elements : int
        The number of strings, variants, resources and tensors inside variants.
    max_depth : int
        How deep variants may nest.

    Raises
    ------
    ArgumentError
        If one is not an integer of 0 or more.

    Examples
    --------
    >>> data = interop.formats.to_tensor_proto(np.array(["a", "b", "c"]))
    >>> interop.formats.from_tensor_proto(data, limits=interop.formats.Limits(max_elements=2))
    Traceback (most recent call last):
    interop.errors.LimitError: a count of 3 elements is over the limit of 2...
    """

    max_bytes: int = 4 << 30
    max_elements: int = 1 << 26
    max_depth: int = 64

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, int) or value < 0:
                raise ArgumentError(f"{field.name} must be an integer of 0 or more, not {value!r}")


DEFAULT_LIMITS = Limits()


class Budget:
    """What one call has used of its Limits. Everything is charged before it is allocated."""

    def __init__(self, limits: Limits) -> None:
        if not isinstance(limits, Limits):
            raise ArgumentTypeError(f"limits must be a Limits, not {a_type(limits)}")
        self._limits = limits
        self._bytes = self._elements = self._depth = 0

    def charge_bytes(self, nbytes: int) -> None:
        self._bytes += nbytes
        self._check(self._bytes, "max_bytes", "a decoded size of {:,} bytes")

    def charge_elements(self, count: int) -> None:
        self._elements += count
        self._check(self._elements, "max_elements", "a count of {:,} elements")
        self.charge_bytes(count * _REFERENCE_BYTES)

    def read_text(self, encoded: memoryview) -> str:
        self.charge_bytes(len(encoded) * _TEXT_GROWTH)
        return str(encoded, "utf-8", "replace")

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        self._check(self._depth, "max_depth", "a nesting of {} variants")
        try:
            yield
        except RecursionError:
            raise LimitError("the variants nest deeper than Python's recursion limit") from None
        self._depth -= 1

    def _check(self, used: int, name: str, what: str) -> None:
        allowed = getattr(self._limits, name)
        if used > allowed:
            raise LimitError(
                f"{what.format(used)} is over the limit of {allowed:,}; "
                f"to allow it, pass limits=Limits({name}=...)"
            )
