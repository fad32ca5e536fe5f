"""Looks for slow host copies among random ones: `python -m benchmarks.cpu_survey`.

It lists the worst against the roof and against the best peer. Each figure is the median of several
runs, with their range. Fix the worst kind, and then try other seeds.
"""

import argparse
import random
from collections.abc import Callable
from functools import partial
from statistics import median

import torch

from benchmarks.cpu_cases import random_case
from benchmarks.cpu_copy import Speeds, judge_layouts, race, verdict
from benchmarks.cpu_peers import PEERS
from interop.backends.cpu import native
from interop.bench.command import describe_cpu
from interop.bench.report import size_label

BEYOND_THE_CACHE = 32 << 20


def lead_over(peers: list[str], speeds: Speeds) -> float:
    return speeds["interop"] / max(speeds[peer] for peer in peers)


def list_worst(
    title: str, results: dict[str, list[Speeds]], ratio: Callable[[Speeds], float], count: int
) -> float:
    ratios = {name: [ratio(speeds) for speeds in runs] for name, runs in results.items()}
    worst = sorted(ratios.items(), key=lambda item: median(item[1]))[:count]
    print(f"\n{title}")
    for name, values in worst:
        print(f"{median(values):6.2f} ({min(values):.2f} to {max(values):.2f})  {name}")
    return median(worst[0][1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 100), metavar=("FIRST", "END"))
    parser.add_argument(
        "--powers",
        type=int,
        nargs=2,
        default=(12, 29),
        metavar=("LEAST", "MOST"),
        help="an operand has about 2**power bytes",
    )
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--worst", type=int, default=10, help="how many to list")
    parser.add_argument("--instruction-set", choices=native.instruction_sets())
    options = parser.parse_args()
    native.select_instruction_set(options.instruction_set or native.instruction_set())
    torch.set_num_threads(native.num_threads())
    print(describe_cpu())
    results, large = {}, {}
    for seed in range(*options.seeds):
        nbytes = 1 << random.Random(f"size {seed}").randint(*options.powers)
        case = random_case(seed, nbytes)
        name = f"seed {seed}, {size_label(nbytes)}: {case.name}"
        results[name] = race(case, options.peers, rounds=2, repeats=options.repeats)
        if nbytes >= BEYOND_THE_CACHE:
            large[name] = results[name]
    if large:
        share = partial(lead_over, ["roof"])
        list_worst("share of the roof, beyond the cache", large, share, options.worst)
        medians = [{k: median(run[k] for run in runs) for k in runs[0]} for runs in large.values()]
        judge_layouts(medians, options.peers)
    if options.peers:
        lead = partial(lead_over, options.peers)
        worst = list_worst("times the best peer, at any size", results, lead, options.worst)
        verdict("times the best peer, worst", worst, 0.9)


if __name__ == "__main__":
    main()
