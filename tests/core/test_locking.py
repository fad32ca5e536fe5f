import signal
import threading

import pytest

from interop.core.locking import holding
from tests.support import no_collections


def test_the_lock_is_held_only_inside_the_block():
    lock = threading.Lock()
    with pytest.raises(KeyError), holding(lock):
        assert lock.locked()
        raise KeyError
    assert not lock.locked()


def test_an_interrupt_at_any_point_leaves_the_lock_free():
    lock = threading.Lock()

    def spin(seconds):
        signal.setitimer(signal.ITIMER_REAL, seconds)
        while True:
            with holding(lock):
                pass

    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for microseconds in range(20, 220):
            # The collector's callbacks would swallow the interrupt.
            with no_collections(), pytest.raises(KeyboardInterrupt):
                spin(microseconds * 1e-6)
            assert not lock.locked()
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_a_block_that_is_never_left_gives_up_the_lock():
    lock = threading.Lock()
    holding(lock).__enter__()
    assert not lock.locked()
