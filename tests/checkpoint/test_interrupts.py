"""However Ctrl-C lands in a read, no thread writes to the destination once the call has ended."""

import itertools
import signal
import sys
import threading
import time

import numpy as np
import pytest

import interop
from interop import checkpoint
from interop.checkpoint import crew
from interop.checkpoint.progress import Meter
from tests.checkpoint.support import recorded_reads
from tests.support import no_collections


def interrupt_at(moment):
    """A trace function that raises at one of the lines in the functions that `Crew.run` calls."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "call":
            return trace if frame.f_code is not crew.Crew.run.__code__ else None
        if event == "line" and next(lines) == moment:
            raise KeyboardInterrupt
        return trace

    return trace


@no_collections()
def test_at_every_line_that_the_caller_runs():
    late, ended = [], set()

    def run(moment):
        def work(jobs, is_helper):
            for job in jobs:
                time.sleep(0.002 * is_helper)
                if moment in ended:
                    late.append((moment, job))
                yield 1

        team, meter, before = crew.Crew(iter(range(6)), work), Meter(None, 0), sys.gettrace()
        sys.settrace(interrupt_at(moment))
        try:
            team.run(3, meter)
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(before)
            ended.add(moment)
        return False

    assert len(list(itertools.takewhile(run, itertools.count()))) > 30
    time.sleep(0.05)
    assert not late


@pytest.mark.parametrize("presses", [1, 3])
@no_collections()
def test_a_fill_waits_for_a_slow_read(presses, tmp_path, small_pieces, monkeypatch):
    checkpoint.save(tmp_path, {"w": np.ones(1000)})
    model, opened = {"w": np.zeros(1000)}, checkpoint.open(tmp_path)
    main, first, reading = threading.get_ident(), threading.Lock(), threading.Event()
    finished = threading.Event()

    def slow(offset):
        if threading.get_ident() == main:
            reading.wait(60)
        elif first.acquire(blocking=False):
            reading.set()
            for _ in range(presses):
                time.sleep(0.05)  # The caller has done the rest, and is waiting.
                signal.pthread_kill(main, signal.SIGINT)
            time.sleep(0.05)
            finished.set()

    with recorded_reads(monkeypatch, slow), pytest.raises(KeyboardInterrupt):
        interop.copy(model, opened)
    assert finished.is_set()
