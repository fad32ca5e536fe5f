"""Host copies beside NumPy, torch and JAX, against the targets: `python -m benchmarks.cpu_copy`.

Each result is checked before it is timed, and rivals take turns. The roof is the fastest plain copy
of as many bytes, read plus written.
"""

import argparse
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import torch

import interop
from benchmarks.cpu_cases import EVERYDAY
from benchmarks.cpu_peers import PEERS, with_interop
from benchmarks.timing import best_times
from interop.backends.cpu import native
from interop.bench.cases import COMMON, Case, filled
from interop.bench.command import describe_cpu
from interop.bench.report import size_label
from interop.bench.trials import host_roofs

NOISE = 0.05
PAUSE = 0.004
Speeds = dict[str, float]


def verdict(what: str, value: float, target: float, *, at_most: bool = False) -> None:
    met = value <= target if at_most else value >= target
    bound = "at most" if at_most else "at least"
    print(f"{'met   ' if met else 'MISSED'} {what}: {value:.2f} ({bound} {target:g})")


def race(case: Case, peers: list[str], rounds: int, repeats: int = 1) -> list[Speeds]:
    """GB/s of the roof, of interop and of each peer, in each of `repeats` runs."""
    dst, dense = case.operands()
    moved = dst.nbytes + case.source(dense).nbytes
    expected = case.source(dense).numpy().astype(dst.numpy().dtype, order="C").view(np.uint8)
    calls = {}
    for name, prepare in {"interop": with_interop, **{p: PEERS[p] for p in peers}}.items():
        contender = prepare(case, dst, dense)
        dst.numpy().view(np.uint8).fill(0xFF)
        contender.run()
        if not np.array_equal(contender.result().view(np.uint8), expected):
            raise SystemExit(f"{name} gave a wrong result for {case.name}")
        calls[name] = contender.run
    # NumPy can be a hundred times slower, and one thread varies little.
    numpy = best_times({"NumPy": calls.pop("NumPy")}, 1) if "NumPy" in calls else {}
    runs = []
    with ThreadPoolExecutor(native.num_threads()) as executor:
        roofs = host_roofs(moved, executor)
        for _ in range(repeats):
            seconds = numpy | best_times({**roofs, **calls}, rounds, pause=PAUSE)
            seconds["roof"] = min(seconds.pop(name) for name in roofs)
            runs.append({name: moved / seconds[name] / 1e9 for name in ("roof", "interop", *peers)})
    return runs


def judge_layouts(results: list[Speeds], peers: list[str]) -> None:
    """Against the targets for layouts that are larger than the cache."""
    shares = [speeds["interop"] / speeds["roof"] for speeds in results]
    verdict("share of the roof, geometric mean", geometric_mean(shares), 0.85)
    verdict("share of the roof, worst", min(shares), 0.6)
    if peers:
        leads = [s["interop"] / max(s[peer] for peer in peers) for s in results]
        verdict("times the best peer, geometric mean", geometric_mean(leads), 4)
        verdict("times the best peer, worst", min(leads), 1 - NOISE)


def suite(cases: list[Case], peers: list[str], rounds: int) -> dict[str, Speeds]:
    width = max(len(case.name) for case in cases)
    print("GB/s".ljust(width), *(f"{name:>7}" for name in ("roof", "interop", *peers, "share")))
    results = {}
    for case in cases:
        speeds = results[case.name] = race(case, peers, rounds)[0]
        cells = (f"{speed:7.1f}" for speed in speeds.values())
        share = speeds["interop"] / speeds["roof"]
        print(case.name.ljust(width), *cells, f"{share:7.2f}", flush=True)
    judge_layouts(list(results.values()), peers)
    return results


def sizes() -> None:
    """Copies between NumPy arrays, from 64 bytes to 64 MiB."""
    cases = {
        "plain": (False, "float32"),
        "transpose": (True, "float32"),
        "cast": (False, "float64"),
    }
    print(f"{'ns a call':>10}", *(f"{name:>13} {'np.copyto':>11} {'ratio':>5}" for name in cases))
    ratios = []
    for power in range(6, 27, 2):
        side = 1 << (power // 2 - 1)
        dense = filled((side, side), "float32", "cpu").numpy().copy()
        cells = []
        for transposes, dtype in cases.values():
            src, dst = dense.T if transposes else dense, np.zeros(dense.shape, dtype)
            interop.copy(dst, src)
            if not np.array_equal(dst, src):
                raise SystemExit(f"interop gave a wrong result for {dense.nbytes} bytes")
            calls = {"ours": partial(interop.copy, dst, src), "numpy": partial(np.copyto, dst, src)}
            ours, numpy = best_times(calls, 40 if power < 22 else 5).values()
            ratios.append(numpy / ours)
            cells.append(f"{ours * 1e9:13,.0f} {numpy * 1e9:11,.0f} {ratios[-1]:5.2f}")
        print(f"{size_label(dense.nbytes):>10}", *cells)
    verdict("times np.copyto, worst", min(ratios), 1 - NOISE)


def resident_mib(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


def scaling() -> None:
    """Each common case at its own size and at ten times that."""
    print(f"{'at ten times the size':32} {'time a byte':>12} {'extra MiB':>10}")
    slowdowns, extras = [], []
    for case in COMMON:
        pairs = {}
        for name, sized in {"small": case, "large": case.resized(10 * case.nbytes)}.items():
            dst, dense = sized.operands()
            pairs[name] = dst, sized.source(dense)
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
        before = resident_mib("VmRSS")
        seconds = best_times({name: partial(interop.copy, *p) for name, p in pairs.items()}, 3)
        extras.append(resident_mib("VmHWM") - before)
        small, large = (seconds[name] / dst.nbytes for name, (dst, _) in pairs.items())
        slowdowns.append(large / small)
        print(f"{case.kind:32} {slowdowns[-1]:11.2f}x {extras[-1]:10.2f}", flush=True)
    verdict("time a byte at ten times the size, worst", max(slowdowns), 1.25, at_most=True)
    verdict("extra MiB, worst", max(extras), 1, at_most=True)


def plot(path: Path, results: dict[str, Speeds]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.6), layout="constrained")
    axes = figure.add_subplot()
    colours = {"interop": "#1f6feb", "JAX": "#8250df", "torch": "#e16f24", "NumPy": "#8c959f"}
    rows = np.arange(len(results))
    for index, (name, colour) in enumerate(colours.items()):
        shares = [speeds.get(name, 0) / speeds["roof"] for speeds in results.values()]
        axes.barh(rows + 0.2 * index - 0.3, shares, 0.2, label=name, color=colour)
    axes.set_yticks(rows, [case.kind for case in COMMON])
    axes.invert_yaxis()
    axes.axvline(1, color="black", linestyle="--", linewidth=0.8)
    axes.set_xlabel(f"share of the fastest plain copy ({describe_cpu()})")
    figure.legend(loc="outside upper right", ncols=4, frameon=False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def main() -> None:
    parts = ["common", "everyday", "sizes", "scaling"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--instruction-set", choices=native.instruction_sets())
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the common cases")
    options = parser.parse_args()
    native.select_instruction_set(options.instruction_set or native.instruction_set())
    torch.set_num_threads(native.num_threads())
    print(describe_cpu())
    for part in options.only or parts:
        print()
        if part == "common":
            results = suite(list(COMMON), options.peers, rounds=9)
            if options.plot:
                plot(options.plot, results)
        elif part == "everyday":
            suite(list(EVERYDAY), options.peers, rounds=5)
        else:
            {"sizes": sizes, "scaling": scaling}[part]()


if __name__ == "__main__":
    main()
