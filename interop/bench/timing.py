"""Timing that is fair between rivals on a noisy machine."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

MIN_SAMPLE_SECONDS = 2e-4
ROUNDS = 3  # Of each pass of `python -m interop bench`.

Call = Callable[[], object]
Rivals = Mapping[str, Call]


def rivals_of(ours: Call, stages: Sequence[Rivals]) -> Rivals:
    return {"ours": ours, **{name: call for stage in stages for name, call in stage.items()}}


def together(executor: ThreadPoolExecutor, calls: Sequence[Call]) -> None:
    futures = [executor.submit(call) for call in calls[1:]]
    calls[0]()
    for future in futures:
        future.result()


def _seconds_per_call(function: Call, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return (time.perf_counter() - start) / calls


def sample_times(
    named_callables: Mapping[str, Call], rounds: int, *, pause: float = 0.0
) -> dict[str, list[float]]:
    """The seconds that one call of each took, in each of the rounds in which they take turns.

    Quick callables are repeated until a sample is long enough to time. `pause` seconds pass before
    each turn, so that the spinning worker threads of one library do not slow the next.
    """
    calls = {}
    for name, function in named_callables.items():
        _seconds_per_call(function, 1)
        once = _seconds_per_call(function, 1)
        calls[name] = math.ceil(MIN_SAMPLE_SECONDS / max(once, 1e-7))
    samples: dict[str, list[float]] = {name: [] for name in named_callables}
    for _ in range(rounds):
        for name, function in named_callables.items():
            if pause:
                time.sleep(pause)
            samples[name].append(_seconds_per_call(function, calls[name]))
    return samples


def best_times(
    named_callables: Mapping[str, Call], rounds: int, *, pause: float = 0.0
) -> dict[str, float]:
    """The least of each one's `sample_times`."""
    samples = sample_times(named_callables, rounds, pause=pause)
    return {name: min(seconds) for name, seconds in samples.items()}
