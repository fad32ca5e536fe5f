"""A source's own account of how far it has been read, which a resumed run gives back to it."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

# torchdata and Hugging Face's datasets use the first name, and grain's iterators the second.
_GETTERS = ("state_dict", "get_state")


class Position(NamedTuple):
    state: Any
    error: Exception | None = None  # It matters only to a program that asks for the position.

    def get(self) -> Any:
        if self.error is not None:
            raise self.error
        return copy.deepcopy(self.state)


def getter_of(iterable: object, iterator: object) -> Callable[[], object] | None:
    for name in _GETTERS:
        for holder in (iterable, iterator):
            if callable(getattr(type(holder), name, None)):
                getter: Callable[[], object] = getattr(holder, name)
                return getter
    return None


def position_from(getter: Callable[[], object] | None) -> Position | None:
    """A copy, since a source may go on to change what it gave."""
    if getter is None:
        return None
    try:
        return Position(copy.deepcopy(getter()))
    except Exception as error:
        return Position(None, error.with_traceback(None))
