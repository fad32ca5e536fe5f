"""Timing that is fair between rivals on a noisy machine."""

import math
import time
from collections.abc import Callable, Mapping

MIN_SAMPLE_SECONDS = 2e-4

Call = Callable[[], object]


def _seconds_per_call(function: Call, calls: int, finish: Call | None) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function()
    if finish:
        finish()
    return (time.perf_counter() - start) / calls


def sample_times(
    named_callables: Mapping[str, Call],
    rounds: int,
    *,
    pause: float = 0.0,
    finish: Call | None = None,
) -> dict[str, list[float]]:
    """The seconds that one call of each took, in each of the rounds in which they take turns.

    Quick callables are repeated until a sample is long enough to time. `pause` seconds pass before
    each turn, so that the spinning worker threads of one library do not slow the next. `finish`
    ends each sample, and waits for work that the calls only queued.
    """
    calls = {}
    for name, function in named_callables.items():
        _seconds_per_call(function, 1, finish)
        once = _seconds_per_call(function, 1, finish)
        calls[name] = math.ceil(MIN_SAMPLE_SECONDS / max(once, 1e-7))
    samples: dict[str, list[float]] = {name: [] for name in named_callables}
    for _ in range(rounds):
        for name, function in named_callables.items():
            if pause:
                time.sleep(pause)
            samples[name].append(_seconds_per_call(function, calls[name], finish))
    return samples


def best_times(
    named_callables: Mapping[str, Call],
    rounds: int,
    *,
    pause: float = 0.0,
    finish: Call | None = None,
) -> dict[str, float]:
    """The least of each one's `sample_times`."""
    samples = sample_times(named_callables, rounds, pause=pause, finish=finish)
    return {name: min(seconds) for name, seconds in samples.items()}
