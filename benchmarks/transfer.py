"""Times handing tensors to another process, beside torch.multiprocessing and NumPy's pickle.

python -m benchmarks.transfer

A time runs from the call that sends to the receiver's answer, which is the last value of each
tensor and is checked. The receiver has dropped the tensors by then.
"""

import functools
import multiprocessing
import pickle
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
import torch.multiprocessing  # Importing it teaches pipes to send torch tensors as handles.

import interop
from benchmarks.timing import best_times
from interop.transfer import share

MIB = 1 << 20
LEAVES = 1000


def answer(connection: Connection) -> None:
    torch.set_num_threads(1)
    while (tensors := connection.recv()) is not None:
        last = [tensor[-1].tolist() for tensor in tensors]
        del tensors
        connection.send(last)


def hand_over(connection: Connection, make: Callable[[], list[Any]], expected: list[int]) -> None:
    tensors = make()
    connection.send(tensors)
    if connection.recv() != expected:
        raise AssertionError("the receiver saw wrong values")


def rivals(
    connection: Connection, arrays: list[Any], *, already_shared: bool, by_value: bool
) -> dict[str, Callable[[], None]]:
    """torch shares a tensor in place, so each turn views the arrays anew."""
    ways: dict[str, Callable[[], list[Any]]] = {
        "interop": lambda: share(arrays),
        "torch": lambda: [torch.from_numpy(array) for array in arrays],
    }
    if already_shared:
        ours, theirs = ways["interop"](), [each.share_memory_() for each in ways["torch"]()]
        ways = {"interop": lambda: ours, "torch": lambda: theirs}
    if by_value:
        ways["numpy"] = lambda: arrays
    expected = [int(array[-1]) for array in arrays]
    return {
        name: functools.partial(hand_over, connection, make, expected)
        for name, make in ways.items()
    }


def noise(nbytes: int, count: int = 1) -> list[Any]:
    rng = np.random.default_rng(nbytes)
    return [rng.integers(0, 256, nbytes, np.uint8) for _ in range(count)]


def pickle_trip(obj: object) -> None:
    buffers: list[pickle.PickleBuffer] = []
    pickle.loads(pickle.dumps(obj, 5, buffer_callback=buffers.append), buffers=buffers)


def report(cases: dict[str, dict[str, Callable[[], None]]], rounds: int) -> dict[str, float]:
    flat = {f"{case}/{name}": call for case in cases for name, call in cases[case].items()}
    times = best_times(flat, rounds)
    for case in cases:
        cells = [times.get(f"{case}/{name}") for name in ("interop", "torch", "numpy")]
        row = "".join(f"{'-':>12}" if cell is None else f"{cell * 1e3:>12.3f}" for cell in cells)
        print(f"{case:<40}{row}", flush=True)
    return times


def main() -> None:
    near, far = multiprocessing.Pipe()
    receiver = multiprocessing.get_context("spawn").Process(target=answer, args=(far,), daemon=True)
    receiver.start()
    far.close()
    shared = functools.partial(rivals, near, already_shared=True, by_value=False)
    private = functools.partial(rivals, near, already_shared=False, by_value=True)
    print(f"{'ms':<40}{'interop':>12}{'torch':>12}{'numpy':>12}")
    small, large, tree = "1 MiB, shared", "256 MiB, shared", f"{LEAVES:,} x 4 KiB, not yet shared"
    times = report({small: shared(noise(MIB)), large: shared(noise(256 * MIB))}, rounds=200)
    times |= report(
        {tree: private(noise(4096, LEAVES)), "32 MiB, not yet shared": private(noise(32 * MIB))},
        rounds=5,
    )
    # More than a process keeps for reuse, so every turn pays for fresh pages.
    fresh = rivals(near, noise(256 * MIB), already_shared=False, by_value=False)
    report({"256 MiB, not yet shared": fresh}, rounds=3)
    near.send(None)
    receiver.join()
    (array,) = noise(256 * MIB)
    trips = {"interop": interop.asarray(array), "numpy": array}
    report(
        {
            "256 MiB, pickled out of band and back": {
                name: functools.partial(pickle_trip, obj) for name, obj in trips.items()
            }
        },
        rounds=20,
    )
    print()
    for meaning, over, under, goal in (
        ("256 MiB over 1 MiB", f"{large}/interop", f"{small}/interop", "at most 2"),
        ("256 MiB over torch", f"{large}/interop", f"{large}/torch", "at most 1"),
        ("torch's tree over ours", f"{tree}/torch", f"{tree}/interop", "at least 10"),
    ):
        print(f"{meaning:<40}{times[over] / times[under]:>12.2f}   goal: {goal}")


if __name__ == "__main__":
    main()
