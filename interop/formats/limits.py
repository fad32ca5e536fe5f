"""How much a decoder may make of its input."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields

from interop.errors import ArgumentError, ArgumentTypeError, LimitError

_REFERENCE_BYTES = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Bounds on one call, summed over all the tensors nested in it.

    max_bytes: the decoded size. A string, variant or resource counts 8 bytes and its payload.
    max_elements: the number of strings, variants, resources and tensors inside variants.
    max_depth: how deep variants may nest.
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
            raise ArgumentTypeError(f"limits must be a Limits, not a {type(limits).__name__}")
        self._limits = limits
        self._bytes = self._elements = self._depth = 0

    def charge_bytes(self, nbytes: int) -> None:
        self._bytes += nbytes
        self._check(self._bytes, "max_bytes", "a decoded size of {:,} bytes")

    def charge_elements(self, count: int) -> None:
        self._elements += count
        self._check(self._elements, "max_elements", "a count of {:,} elements")
        self.charge_bytes(count * _REFERENCE_BYTES)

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
