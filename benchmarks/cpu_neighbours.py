"""Host copies alone and among other work: `python -m benchmarks.cpu_neighbours`."""

import argparse
import multiprocessing
import threading
import time
from functools import partial
from multiprocessing.synchronize import Barrier
from typing import Any

import numpy as np
import torch

import interop
from benchmarks.cpu_copy import verdict
from benchmarks.timing import nanoseconds, times_apart
from interop.backends.cpu import native
from interop.bench.command import describe_cpu
from interop.bench.report import size_label

TURN_SECONDS = 0.25
TURNS = 2


def alone() -> None:
    print(f"{'plain copy, ns':>14}{'interop':>11}{'NumPy':>11}{'torch':>11}{'ratio':>7}")
    ratios = []
    for power in (6, 10, 14, *range(16, 27)):
        dst, src = (np.ones(1 << power - 2, np.float32) for _ in range(2))
        calls = {
            "interop": partial(interop.copy, dst, src),
            "NumPy": partial(np.copyto, dst, src),
            "torch": partial(torch.from_numpy(dst).copy_, torch.from_numpy(src)),
        }
        seconds = [times_apart({name: call}, 15)[name] for name, call in calls.items()]
        ratios.append(min(seconds[1:]) / seconds[0])
        cells = "".join(f"{each * 1e9:11,.0f}" for each in seconds)
        print(f"{size_label(dst.nbytes):>14}{cells}{ratios[-1]:7.2f}")
    names = {"tiny": np.ones((8, 16), np.float32).T, "convert": interop.convert, "np": np}
    ours, numpy = nanoseconds(("convert(tiny, 'numpy', copy=True)", "tiny.copy()"), names)
    print(f"a tiny transposed convert: {ours:.0f} ns, and NumPy's copy {numpy:.0f} ns")
    verdict("times the better of NumPy and torch, worst", min(ratios), 0.9)
    verdict("times NumPy, for a tiny convert", numpy / ours, 0.9)


def count_copies(barrier: Barrier, counts: Any) -> None:
    src = np.ones(1 << 20, np.uint8)
    dst = src.copy()
    for _ in range(TURNS):
        for index, copy in enumerate((interop.copy, np.copyto)):
            barrier.wait()
            done, end = 0, time.perf_counter() + TURN_SECONDS
            while time.perf_counter() < end:
                copy(dst, src)
                done += 1
            with counts.get_lock():
                counts[index] += done


def among_processes() -> None:
    context = multiprocessing.get_context("fork")
    for factor in (1, 2, 4):
        count = factor * native.num_threads()
        barrier, counts = context.Barrier(count), context.Array("q", 2)
        processes = [
            context.Process(target=count_copies, args=(barrier, counts)) for _ in range(count)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        verdict(f"1 MiB copies in {count} processes, times np.copyto", counts[0] / counts[1], 0.9)


def beside_a_busy_thread() -> None:
    dsts, srcs = ([np.ones(16, np.float32) for _ in range(4)] for _ in range(2))
    calls = {
        "zeros": partial(interop.zeros, 16, "float32"),
        "copy_many": partial(interop.copy_many, dsts, srcs),
    }
    stop = threading.Event()

    def spin() -> None:
        while not stop.is_set():
            pass

    def mean_microseconds(call: partial[Any]) -> float:
        done, start = 0, time.perf_counter()
        while (now := time.perf_counter()) < start + TURN_SECONDS:
            call()
            done += 1
        return (now - start) / done * 1e6

    idle = {name: mean_microseconds(call) for name, call in calls.items()}
    thread = threading.Thread(target=spin)
    thread.start()
    for name, call in calls.items():
        # The other thread has the GIL for half of the time, so 2 is the best that can be.
        slowdown = mean_microseconds(call) / idle[name]
        verdict(
            f"tiny {name} beside a busy thread, times its cost alone", slowdown, 3, at_most=True
        )
    stop.set()
    thread.join()


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(describe_cpu())
    among_processes()  # Before torch has threads, which a fork would lose.
    beside_a_busy_thread()
    torch.set_num_threads(native.num_threads())
    alone()


if __name__ == "__main__":
    main()
