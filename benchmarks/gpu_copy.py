"""Times copies on the GPU beside cudaMemcpyAsync, torch and CuPy, and checks every result.

python -m benchmarks.gpu_copy [--quick]
"""

import argparse
import dataclasses
import functools
import math
import statistics
import time
from typing import Any

import cupy
import cupyx
import ml_dtypes  # noqa: F401 (it gives NumPy the narrow floats)
import numpy as np
from cupy.cuda import runtime

import interop
from benchmarks import gpu_batches, gpu_checkpoint
from benchmarks.gpu_report import (
    OURS,
    PEERS,
    ROOF,
    Action,
    Report,
    print_heading,
    print_row,
    speed_up,
)
from interop.bench.cases import COMMON, PLAIN, Case

Array = np.ndarray[Any, Any]

CACHES = 8  # Each copy moves this many times the size of the L2 cache.
REHEARSAL_COUNT = 1 << 16


def shrunk(case: Case, count: int) -> Case:
    """The same kind of copy with at most `count` elements. Odd sizes stay odd, round ones round."""
    shape = list(case.shape)
    while math.prod(shape) > count:
        size = max(shape)
        unit = math.gcd(size, 64, 1 << (size // 2).bit_length() - 1)
        shape[shape.index(size)] = size // 2 // unit * unit | size % 2
    return dataclasses.replace(case, shape=tuple(shape))


def noise(shape: tuple[int, ...], dtype: str) -> Array:
    return (np.random.default_rng(0).random(shape, np.float32) * 250).astype(dtype)


def on_device(values: Array) -> interop.Tensor:
    return interop.asarray(values, device="cuda")


def stacked(values: Array, nbytes: int, least_bytes: int) -> interop.Tensor:
    """As many copies of `values` as make a copy that moves `nbytes` move `least_bytes`."""
    count = max(math.ceil(least_bytes / nbytes), 1)
    return on_device(values).broadcast_to((count, *values.shape)).contiguous()


def repeats(result: object, expected: Array) -> bool:
    found = interop.convert(interop.asarray(result).bitcast("uint8"), "numpy")
    return bool((found.reshape(-1, expected.nbytes) == expected.ravel().view(np.uint8)).all())


def memcpy(dst: object, src: object) -> Action:
    to, origin = interop.asarray(dst), interop.asarray(src)
    arguments = to.data_ptr, origin.data_ptr, to.nbytes, runtime.memcpyDefault, 0
    return lambda: (runtime.memcpyAsync(*arguments), to, origin)


def roof(nbytes: int) -> Action:
    """A plain copy that reads and writes `nbytes` in all."""
    return memcpy(*(interop.empty(nbytes // 2, "uint8", device="cuda") for _ in range(2)))


def with_interop(dst: Any, src: Any) -> Action:
    return functools.partial(interop.copy, dst, src)


def with_torch(dst: Any, src: Any) -> Action:
    dst, src = (interop.convert(tensor, "torch", copy=False) for tensor in (dst, src))
    return functools.partial(dst.copy_, src)


@functools.cache
def cupy_kernel_failure() -> Exception | None:
    """Asked only once, since CuPy can crash on a kernel that has failed to load before."""
    try:
        cupy.arange(2)
    except Exception as error:
        return error
    return None


def with_cupy(dst: Any, src: Any) -> Action:
    dst, src = (t if isinstance(t, np.ndarray) else t.cupy() for t in (dst, src))
    if isinstance(dst, np.ndarray):
        return functools.partial(src.get, out=dst)
    if isinstance(src, np.ndarray):
        return functools.partial(dst.set, src)
    if failure := cupy_kernel_failure():
        raise failure
    return functools.partial(cupy.copyto, dst, src, casting="unsafe")


def copies(report: Report, dst: Any, src: Any, expected: Array) -> dict[str, Action]:
    makers = {OURS: with_interop, "torch": with_torch, "cupy": with_cupy}
    return report.verified(
        {name: functools.partial(make, dst, src) for name, make in makers.items()},
        lambda _: repeats(dst, expected),
        reset=lambda: interop.copy(dst, np.zeros((), expected.dtype)),
    )


def bandwidth(
    report: Report, name: str, nbytes: int, actions: dict[str, Action]
) -> dict[str, float]:
    times = report.seconds(actions, calls=10)
    print_row(name, {name: nbytes / seconds / 1e9 for name, seconds in times.items()})
    return times


def device_copy(report: Report, case: Case, least_bytes: int) -> dict[str, float]:
    case = shrunk(case, REHEARSAL_COUNT) if report.rehearsal else case
    values = noise(case.shape, case.dtype)
    expected = values.transpose(case.axes).astype(case.dst_dtype, order="C")
    src = stacked(values, values.nbytes + expected.nbytes, least_bytes)
    src = src.permute(0, *(axis + 1 for axis in case.axes))
    dst = interop.empty(src.shape, expected.dtype, device="cuda")
    nbytes = src.nbytes + dst.nbytes
    actions = copies(report, dst, src, expected) | {ROOF: roof(nbytes)}
    return bandwidth(report, case.name, nbytes, actions)


def bitcast(report: Report, least_bytes: int) -> dict[str, float]:
    """Padded rows to flat bytes, which no view can give."""
    values = noise((8 if report.rehearsal else 4096, 8192), "float32")
    src = stacked(values, 2 * values.nbytes, least_bytes)[..., :-32]

    def with_peer(name: str) -> Action:
        if name == "cupy" and (failure := cupy_kernel_failure()):
            raise failure
        rows = interop.convert(src, name, copy=False)
        uint8 = interop.convert(interop.empty(0, "uint8", device="cuda"), name).dtype
        return lambda: rows.reshape(-1).view(uint8)

    makers = {name: functools.partial(with_peer, name) for name in PEERS}
    actions = report.verified(
        {OURS: lambda: functools.partial(src.bitcast, "uint8", src.nbytes), **makers},
        lambda result: repeats(result, values[..., :-32]),
    )
    actions[ROOF] = roof(2 * src.nbytes)
    return bandwidth(report, "bitcast padded float32 rows to bytes", 2 * src.nbytes, actions)


def device_copies(report: Report) -> None:
    least_bytes = 0 if report.rehearsal else CACHES * cupy.cuda.Device().attributes["L2CacheSize"]
    print_heading("GB/s, read plus written")
    plain, recast = device_copy(report, PLAIN, least_bytes), bitcast(report, least_bytes)
    report.target("plain copy, share of memcpy", 0.98, speed_up(plain, ROOF))
    report.target("bitcast, share of memcpy", 0.98, speed_up(recast, ROOF))
    results = [device_copy(report, case, least_bytes) for case in COMMON]
    shares = [times[ROOF] / times[OURS] for times in results]
    mean = statistics.geometric_mean(shares)
    report.target("permutations and casts, mean share of memcpy", 0.9, mean)
    report.target("permutations and casts, least share of memcpy", 0.7, min(shares))
    for peer in PEERS:
        leads = [lead for times in results if (lead := speed_up(times, peer))]
        report.target(f"permutations and casts, least lead on {peer}", 1, min(leads, default=None))


def transfers(report: Report) -> None:
    print_heading("GB/s over the link")
    values = noise((REHEARSAL_COUNT if report.rehearsal else 1 << 27,), "uint8")
    device = on_device(values)
    for kind, allocate in {"pinned": cupyx.empty_pinned, "pageable": np.empty}.items():
        host = allocate(values.size, np.uint8)
        for way, dst, src in (("download", host, device), ("upload", device, host)):
            interop.copy(src, values)
            actions = copies(report, dst, src, values) | {ROOF: memcpy(dst, src)}
            times = bandwidth(report, f"{kind} {way}", values.nbytes, actions)
    report.target("pageable upload, lead on torch", 2, speed_up(times, "torch"))


def host_seconds(action: Action, calls: int) -> float:
    """Few enough calls that the device's queue never fills."""
    runtime.deviceSynchronize()
    start = time.perf_counter()
    for _ in range(calls):
        action()
    return (time.perf_counter() - start) / calls


def small_copies(report: Report) -> None:
    print_heading("microseconds of host time a call")
    values = noise((8, 8), "float32")
    dst, src = on_device(values), on_device(values).T
    actions = copies(report, dst, src, values.T)
    operands = {"Tensors": (dst, src)}
    for name in PEERS:
        if name in actions:
            operands[f"{name} operands"] = interop.convert((dst, src), name, copy=False)
    rounds, calls = (1, 5) if report.rehearsal else (30, 200)
    for kind, pair in operands.items():
        actions[OURS] = with_interop(*pair)
        samples = [{n: host_seconds(a, calls) for n, a in actions.items()} for _ in range(rounds)]
        times = {name: min(sample[name] for sample in samples) for name in actions}
        print_row(f"transpose float32 8x8, {kind}", {n: t * 1e6 for n, t in times.items()})
        report.target(f"small copy of {kind}, lead on torch", 1, speed_up(times, "torch"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, only as a rehearsal")
    report = Report(rehearsal=parser.parse_args().quick)
    try:
        interop.empty(0, "uint8", device="cuda")
    except interop.InteropError as error:
        raise SystemExit(str(error)) from None
    if report.rehearsal:
        print("A rehearsal at tiny sizes: these figures mean nothing.")
    device_copies(report)
    transfers(report)
    small_copies(report)
    gpu_batches.run(report)
    gpu_checkpoint.run(report)
    report.finish()


if __name__ == "__main__":
    main()
