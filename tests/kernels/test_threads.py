"""The thread pool, the GIL, and the choice of instruction set."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import interop
from interop.backends.cpu import native
from tests.support import run_script

PRELUDE = """
        import os, pathlib, signal, threading
        import numpy as np
        import interop

        def workers():
            tasks = pathlib.Path("/proc/self/task").iterdir()
            return sum((task / "comm").read_text() == "interop-copy\\n" for task in tasks)

        src = np.arange(1 << 21, dtype=np.int32).reshape(1024, -1).T
        expected = src.copy()

        def copy():
            dst = np.zeros_like(expected)
            interop.copy(dst, src)
            assert np.array_equal(dst, expected)
"""


def test_workers_start_only_when_needed_and_obey_the_limit():
    run_script(f"""{PRELUDE}
        interop.set_num_threads(4)
        interop.copy(np.empty(1000), np.ones(1000))
        assert workers() == 0
        interop.set_num_threads(1)
        copy()
        assert workers() == 0
        interop.set_num_threads(4)
        copy()
        assert workers() == 3
    """)


def test_the_default_follows_affinity():
    run_script(f"""{PRELUDE}
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        copy()
        assert workers() == 0
    """)


@pytest.mark.parametrize(("value", "limit"), [("1", 1), ("1,4", 1), ("1x", 999), ("0", 999)])
def test_the_default_follows_omp_num_threads(value, limit):
    run_script(f"""{PRELUDE}
        from interop.backends.cpu import native

        os.environ.pop("OMP_NUM_THREADS", None)
        cores = native.num_threads()
        os.environ["OMP_NUM_THREADS"] = "{value}"
        if (child := os.fork()) == 0:  # A child works out its default afresh.
            os._exit(native.num_threads() != min(cores, {limit}))
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_the_default_is_one_thread_in_a_data_loader_worker():
    run_script(f"""{PRELUDE}
        from torch.utils.data import DataLoader

        def workers_after_a_copy(count):
            if count:
                interop.set_num_threads(count)
            copy()
            return workers()

        copy()
        loader = DataLoader([0, 3], None, num_workers=1, collate_fn=workers_after_a_copy)
        assert list(loader) == [0, 2]
    """)


def test_a_child_forked_in_mid_copy_gets_its_own_workers():
    run_script(f"""{PRELUDE}
        def copy_forever():
            dst = np.empty_like(expected)
            while True:
                interop.copy(dst, src)

        interop.set_num_threads(3)
        copy()
        threading.Thread(target=copy_forever, daemon=True).start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                copy()
                os._exit(workers())
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    """)


def test_concurrent_callers():
    def work(seed):
        src = np.random.default_rng(seed).integers(0, 1000, (700, 500 + seed), np.int32).T
        expected = src.astype(np.float32)
        for turn in range(10):
            interop.set_num_threads(1 + (seed + turn) % 4)
            dst = np.zeros(src.shape, np.float32)
            interop.copy(dst, src)
            assert np.array_equal(dst, expected)

    with ThreadPoolExecutor(6) as executor:
        list(executor.map(work, range(6)))


def lets_another_thread_run(work):
    work()
    gate, ran = threading.Lock(), []
    gate.acquire()
    other = threading.Thread(target=lambda: ran.append(gate.acquire()))
    interval = sys.getswitchinterval()
    # The interpreter never takes the GIL away now, so the other thread runs only if it is given.
    sys.setswitchinterval(1000)
    try:
        other.start()
        gate.release()
        for _ in range(1000):
            if not ran:
                work()
        return bool(ran)
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.parametrize("size", [1000, 1 << 19])
@pytest.mark.parametrize("name", ["copy", "copy_many", "take"])
def test_only_large_work_releases_the_gil(name, size):
    dst, src = (interop.zeros((2, size), "float32") for _ in range(2))
    dsts, srcs, index = [dst[0], dst[1]], [src[1], src[0]], interop.asarray([1, 0])
    work = {
        "copy": lambda: interop.copy(dst, src),
        "copy_many": lambda: interop.copy_many(dsts, srcs),
        "take": lambda: interop.copy(dst, src, src_index=index),
    }
    assert lets_another_thread_run(work[name]) == (size > 1000)


def test_small_zeros_keep_the_gil():
    assert not lets_another_thread_run(lambda: interop.zeros(1000, "float32"))


@pytest.mark.parametrize("count", [0, -1, 1025, 2**70, 1.5, "2", None])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(interop.InteropError):
        interop.set_num_threads(count)
    assert native.num_threads() == 3


def test_the_best_instruction_set_is_the_default():
    assert native.instruction_set() == native.instruction_sets()[0]
    assert native.instruction_sets()[-1] == "baseline"
    with pytest.raises(interop.InteropError, match="baseline, not 'mmx'"):
        native.select_instruction_set("mmx")
