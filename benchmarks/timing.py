"""Timing: as `python -m interop bench` does, and for calls that take under a microsecond."""

import math
import time
import timeit
from collections.abc import Mapping

import numpy as np

from interop.bench.timing import Call, best_times

__all__ = ["best_times", "nanoseconds", "times_apart", "touch_free_memory"]

SPIN_SECONDS = 0.05  # OpenMP's workers hold their cores for nearly this long after their work.


def times_apart(calls: Mapping[str, Call], rounds: int) -> dict[str, float]:
    """For one library's calls, once the workers of the library before have gone to sleep."""
    time.sleep(SPIN_SECONDS)
    return {name: best_times({name: call}, rounds)[name] for name, call in calls.items()}


def nanoseconds(statements: tuple[str, str], names: dict[str, object]) -> list[float]:
    """The best of many short turns. Statements, since a lambda would cost as much as a view."""
    timers = [timeit.Timer(statement, globals=names) for statement in statements]
    calls = math.ceil(0.1 / min(timers[1].repeat(3, 100)))
    turns = [[timer.timeit(calls) for timer in timers] for _ in range(200)]
    return [min(times) / calls * 1e9 for times in zip(*turns, strict=True)]


def touch_free_memory(nbytes: int) -> None:
    """A virtual machine's host may take back free pages, and is then slow to provide them again."""
    np.ones(nbytes, np.uint8)
