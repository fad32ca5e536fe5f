"""Scales and indices where they are hardest: `python -m benchmarks.cpu_fused`.

A scaled transpose runs beside the same copy with no scale, and `take` along the last axis beside
torch's `index_select`. Each writes into a destination that exists, and is checked first.
"""

from functools import partial
from statistics import geometric_mean

import numpy as np
import torch

import interop
from benchmarks.cpu_copy import verdict
from benchmarks.timing import best_times, times_apart
from interop.backends.cpu import native
from interop.bench.cases import filled
from interop.bench.command import describe_cpu

ROUNDS = 5
RNG = np.random.default_rng(0)
TRANSPOSES = (
    ("float32", "float32", (4096, 4096)),
    ("float32", "bfloat16", (4000, 5000)),
    ("float16", "float16", (5000, 6000)),
    ("uint8", "float32", (5003, 4007)),
    ("int8", "bfloat16", (4096, 7168)),
)
# The type, the source's shape, and how many columns are taken.
TAKES = (
    ("float32", (4096, 4096), 2048),
    ("float32", (4096, 4096), 64),
    ("float32", (500_000, 64), 16),
    ("float32", (64, 500_000), 100_000),
    ("float32", (256, 1024), 512),
    ("float16", (4096, 8192), 2048),
    ("uint8", (4096, 8192), 2048),
)


def scaled_share(source: str, target: str, shape: tuple[int, int], axis: int) -> float:
    """With a scale for each position along that axis of the result."""
    values = filled(shape, source, "cpu").numpy().T
    dst = filled(values.shape, target, "cpu").numpy()
    scale = np.expand_dims(RNG.random(values.shape[axis], np.float32), 1 - axis)
    calls = {
        "plain": partial(interop.copy, dst, values),
        "scaled": partial(interop.copy, dst, interop.scaled(values, scale)),
    }
    calls["scaled"]()
    if not np.array_equal(
        dst[::97], (values[::97] * np.broadcast_to(scale, dst.shape)[::97]).astype(target)
    ):
        raise SystemExit(f"interop gave a wrong result for {source} to {target}")
    seconds = best_times(calls, ROUNDS)
    return seconds["plain"] / seconds["scaled"]


def take_lead(dtype: str, shape: tuple[int, int], count: int) -> float:
    values = interop.convert(filled(shape, dtype, "cpu"), "torch")
    dst = interop.convert(filled((shape[0], count), dtype, "cpu"), "torch")
    index = torch.from_numpy(RNG.integers(0, shape[1], count))
    ours = partial(interop.copy, dst, values, src_index=index, axis=1)
    ours()
    if not torch.equal(dst, values.index_select(1, index)):
        raise SystemExit(f"interop and torch disagree on {dtype} {shape}")
    peer = partial(torch.index_select, values, 1, index, out=dst)
    mine, theirs = (times_apart({"": call}, ROUNDS)[""] for call in (ours, peer))
    return theirs / mine


def main() -> None:
    torch.set_num_threads(native.num_threads())
    print(describe_cpu())
    print("\nshare of the unscaled transpose, with a scale for each row, and for each column")
    shares = []
    for source, target, shape in TRANSPOSES:
        shares += [scaled_share(source, target, shape, axis) for axis in (0, 1)]
        print(f"{shares[-2]:6.2f} {shares[-1]:6.2f}  {source} to {target}, {shape}", flush=True)
    verdict("share of the unscaled transpose, geometric mean", geometric_mean(shares), 0.8)
    print("\ntimes index_select")
    leads = []
    for dtype, shape, count in TAKES:
        leads.append(take_lead(dtype, shape, count))
        print(f"{leads[-1]:6.2f}  {count} columns of {dtype} {shape}", flush=True)
    verdict("times index_select, worst", min(leads), 2)


if __name__ == "__main__":
    main()
