"""Every cast between torch's types, beside `Tensor.copy_`: `python -m benchmarks.cpu_casts`."""

import argparse
from functools import partial
from statistics import geometric_mean

import torch

import interop
from benchmarks.cpu_copy import verdict
from benchmarks.timing import times_apart
from interop.backends.cpu import native
from interop.bench.command import describe_cpu

TYPES = (
    "bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float16 bfloat16 float32 float64 "
    "float8_e4m3fn float8_e5m2 complex64 complex128"
)
PASSES = 3  # A machine's speed drifts, and the worst of so many pairs would otherwise be chance.


def leads(count: int, names: list[str]) -> dict[str, float]:
    values = torch.rand(count, generator=torch.Generator().manual_seed(0)) * 100
    sources = {name: values.to(getattr(torch, name)) for name in names}
    ratios = {}
    for target in names:
        dst = torch.empty_like(sources[target])
        pairs = {
            f"{source} to {target}": src
            for source, src in sources.items()
            if source != target and (dst.is_complex() or not src.is_complex())
        }
        wide = torch.complex128 if dst.is_complex() else torch.float64
        for pair, src in pairs.items():
            interop.copy(dst, src)
            # torch rounds twice on its way from float64 to a small float, and so may be one off.
            if not torch.allclose(dst[:9999].to(wide), src[:9999].to(dst).to(wide), rtol=0.26):
                raise SystemExit(f"interop and torch disagree on {pair}")
        sides = [
            {pair: partial(copy, src) for pair, src in pairs.items()}
            for copy in (partial(interop.copy, dst), dst.copy_)
        ]
        passes = [[times_apart(calls, 3) for calls in sides] for _ in range(PASSES)]
        for pair in pairs:
            mine, peer = (min(times[pair] for times in side) for side in zip(*passes, strict=True))
            ratios[pair] = peer / mine
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=(1 << 14, 1 << 18, 1 << 23))
    parser.add_argument("--types", nargs="+", default=TYPES.split())
    parser.add_argument("--instruction-set", choices=native.instruction_sets())
    options = parser.parse_args()
    native.select_instruction_set(options.instruction_set or native.instruction_set())
    torch.set_num_threads(native.num_threads())
    print(describe_cpu())
    for count in options.counts:
        ratios = leads(count, options.types)
        slow = sum(ratio < 0.95 for ratio in ratios.values())
        print(f"\n{count:,} values: {slow} of {len(ratios)} pairs are under 0.95 times torch")
        for pair in sorted(ratios, key=ratios.__getitem__)[:5]:
            print(f"{ratios[pair]:6.2f}  {pair}")
        verdict("times torch, geometric mean", geometric_mean(ratios.values()), 2)
        verdict("times torch, worst", min(ratios.values()), 0.95)


if __name__ == "__main__":
    main()
