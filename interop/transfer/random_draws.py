"""Tells whether reading a source ahead would change the order of seeded random draws."""

import functools
import pickle
import sys
from collections.abc import Callable, Iterator
from typing import Any

_ITEMS_ON_TRIAL = 2


class DrawWatch:
    """Watches the global generators during one pass over a source.

    The first items are pulled while the loop waits, which shows who draws from which generator.
    A source may draw for its first item, as a shuffle does, and still be read ahead, for as long as
    the loop leaves that generator alone.
    """

    def __init__(self) -> None:
        self._pulled = 0
        self._must_keep_order = False
        # The generators that the source drew from, each as its latest item left it.
        self._drawn: dict[str, object] = {}

    def allows_reading_ahead(self) -> bool:
        self._note_draws_by_the_loop()
        return self._pulled >= _ITEMS_ON_TRIAL and not self._must_keep_order

    def pull(self, source: Iterator[object]) -> object:
        self._note_draws_by_the_loop()
        if self._must_keep_order:
            return next(source)
        if self._pulled < _ITEMS_ON_TRIAL:
            before = _all_states()
            item = next(source)
            drawn = {key: state for key, state in _all_states().items() if state != before.get(key)}
            self._must_keep_order = bool(drawn) and self._pulled > 0
            self._drawn |= drawn
        else:
            item = next(source)
            self._drawn = self._states_of_drawn()
        self._pulled += 1
        return item

    def _note_draws_by_the_loop(self) -> None:
        if not self._must_keep_order:
            self._must_keep_order = self._states_of_drawn() != self._drawn

    def _states_of_drawn(self) -> dict[str, object]:
        readers = _state_readers() if self._drawn else {}
        return {key: readers[key]() for key in self._drawn}


def _all_states() -> dict[str, object]:
    return {key: read() for key, read in _state_readers().items()}


def _state_readers() -> dict[str, Callable[[], object]]:
    """For each global generator, a function whose result changes with every draw."""
    readers: dict[str, Callable[[], object]] = {}
    if random := sys.modules.get("random"):
        readers["random"] = random.getstate
    if numpy_random := sys.modules.get("numpy.random"):
        readers["numpy"] = lambda: pickle.dumps(numpy_random.get_state(legacy=False))
    if torch := sys.modules.get("torch"):
        for generator in (torch.default_generator, *torch.cuda.default_generators):
            readers[f"torch {generator.device}"] = functools.partial(_torch_state, generator)
    return readers


def _torch_state(generator: Any) -> object:
    return generator.get_state().numpy().tobytes()
