"""Runs the paths of a long job at a usual size and at ten times that, to show that they are linear.

python -m benchmarks.growth

A time is the least CPU time of three runs, so other load on the machine matters little.
"""

import contextlib
import functools
import multiprocessing
import os
import pickle
import time
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler

import numpy as np

import interop
from interop import formats
from interop.transfer import prefetch, share

Action = Callable[[], object]


def chunks_with_gaps(count: int) -> list[interop.Tensor]:
    held = [interop.empty(66_000, "uint8", allocator="shared") for _ in range(2 * count)][::2]
    interop.memory.trim()
    return held


def allocate_with_gaps(count: int) -> Action:
    return functools.partial(chunks_with_gaps, count)


def fork_with_gaps(count: int) -> Action:
    def fork(_: object) -> None:
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)

    return functools.partial(fork, chunks_with_gaps(count))


def handles_on_their_way(count: int) -> Action:
    tensor = share(np.ones(1))
    return lambda: list(map(pickle.loads, [ForkingPickler.dumps(tensor) for _ in range(count)]))


def failed_pickles(count: int) -> Action:
    def fail() -> None:
        for _ in range(count):
            with contextlib.suppress(TypeError):
                ForkingPickler.dumps([share(np.ones(10_000)), os])

    return fail


def pipes_closed_unread(count: int) -> Action:
    def abandon() -> None:
        for _ in range(count):
            reader, writer = multiprocessing.Pipe(duplex=False)
            with reader, writer:
                writer.send(share(np.ones(10_000)))

    return abandon


def kept_labels(count: int) -> Action:
    batch = {"label": np.array(1), "features": [np.ones(7000) for _ in range(8)]}
    return lambda: [share(batch)["label"] for _ in range(count)]


def prefetched_items(count: int) -> Action:
    return functools.partial(list, prefetch([np.ones(8)] * count, "numpy"))


def epochs_left_early(count: int) -> Action:
    loader = prefetch([np.ones(8)] * 8, "numpy")
    return lambda: [next(iter(loader)) for _ in range(count)]


def decoded_strings(count: int) -> Action:
    data = formats.to_tensor_proto(interop.asarray([b"eleven long"] * count, dtype="string"))
    return functools.partial(formats.from_tensor_proto, data)


def unused_entries(count: int) -> Action:
    data = bytes(formats.to_tensor_proto(np.ones(1))) + b"\x7a\0" * count
    return functools.partial(formats.from_tensor_proto, data, limits=formats.Limits(max_bytes=1024))


def copy_many_with_a_repeat(count: int) -> Action:
    dsts, srcs = (list(np.zeros((count, 4))) for _ in range(2))
    dsts[-1] = dsts[0]
    return functools.partial(interop.copy_many, dsts, srcs)


USUAL_SIZES = {
    allocate_with_gaps: 400,
    fork_with_gaps: 400,
    handles_on_their_way: 1000,
    failed_pickles: 200,
    pipes_closed_unread: 100,
    kept_labels: 200,
    prefetched_items: 500,
    epochs_left_early: 50,
    decoded_strings: 100_000,
    unused_entries: 200_000,
    copy_many_with_a_repeat: 100_000,
}


def cpu_seconds(action: Action) -> float:
    start = time.process_time()
    action()
    return time.process_time() - start


def main() -> None:
    print(f"{'ms of CPU':<28}{'size':>10}{'usual':>10}{'ten times':>12}{'ratio':>8}")
    for prepare, size in USUAL_SIZES.items():
        usual, large = (min(map(cpu_seconds, [prepare(n)] * 3)) for n in (size, 10 * size))
        name = prepare.__name__.replace("_", " ")
        row = f"{name:<28}{size:>10,}{usual * 1e3:>10.1f}{large * 1e3:>12.1f}{large / usual:>8.1f}"
        print(row, flush=True)


if __name__ == "__main__":
    main()
