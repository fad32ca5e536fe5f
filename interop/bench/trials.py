"""Lists the trials of a run, and times the host's.

Each copy is timed in turn with its roof: the fastest plain copy of as many bytes.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from interop.api import empty
from interop.api.native import copy
from interop.backends.cpu import native
from interop.bench import timing
from interop.bench.cases import COMMON, INDEXED, PLAIN, Case, filled, moved_by
from interop.bench.loads import LOADS, saved_file
from interop.bench.results import GpuSample, Sample
from interop.bench.timing import Call, Rivals, sample_times, together
from interop.bench.verifying import wipe
from interop.errors import DeviceError

BUFFERS_A_TRIAL = 4  # Its own two operands, and the roof's.


@dataclass(frozen=True)
class Trial:
    device: str
    case: str
    size: int
    run: Callable[[bool], Sample | GpuSample]  # It is told whether to verify the values too.


def built_in_trials(device: str, sizes: Sequence[int], gpus: Sequence[str]) -> Iterator[Trial]:
    load: Callable[..., Sample | GpuSample] = _load
    if device != "cpu":
        from interop.bench import gpu_trials  # It needs CuPy.

        load = partial(gpu_trials.load, device)
        for name, routes in _transfers(device, gpus).items():
            for size in sizes:
                yield Trial(device, name, size, partial(gpu_trials.transfer, device, routes, size))
    for case in (PLAIN, *COMMON, *INDEXED):
        yield from trials_of(case, device, sizes)
    for name, dtype in LOADS.items():
        for size in sizes:
            yield Trial(device, name, size, partial(load, dtype, size))


def _transfers(gpu: str, gpus: Sequence[str]) -> dict[str, list[tuple[str, str]]]:
    """The routes that each transfer takes at once: to where, and from where."""
    later = gpus[gpus.index(gpu) + 1 :]
    return {
        "pinned upload": [(gpu, "pinned")],
        "pageable upload": [(gpu, "cpu")],
        "pinned download": [("pinned", gpu)],
        "pageable download": [("cpu", gpu)],
        "pinned, both ways": [(gpu, "pinned"), ("pinned", gpu)],
        **{f"peer copy to {peer}": [(peer, gpu)] for peer in gpus if peer != gpu},
        **{f"peer copy with {peer}, both ways": [(peer, gpu), (gpu, peer)] for peer in later},
    }


def trials_of(case: Case, device: str, sizes: Sequence[int] | None) -> Iterator[Trial]:
    """With no sizes, the case has its own shape."""
    within: Callable[..., Sample | GpuSample] = _within
    if device != "cpu":
        from interop.bench import gpu_trials

        within = partial(gpu_trials.within, device)
    for size in sizes or [case.nbytes]:
        sized = case.resized(size) if sizes else case
        yield Trial(device, case.kind, size, partial(within, sized))


def find_gpus() -> dict[str, str]:
    """A description of each CUDA device, by its name."""
    try:
        empty(0, "uint8", device="cuda")
    except DeviceError:
        return {}
    from interop.backends.cuda.driver import describe_devices

    return {f"cuda:{ordinal}": text for ordinal, text in enumerate(describe_devices())}


def host_roofs(moved: int, executor: ThreadPoolExecutor) -> dict[str, Call]:
    """Plain copies that read and write `moved` bytes in all: the engine's, and libc's memcpy."""
    dst, src = (filled((moved // 2,), "uint8", "cpu") for _ in range(2))
    whole = dst.numpy(), src.numpy()
    parts = zip(*(np.array_split(a, native.num_threads()) for a in whole), strict=True)
    return {
        "engine": partial(copy, dst, src),
        "memcpy": partial(np.copyto, *whole),
        "threaded memcpy": partial(together, executor, [partial(np.copyto, *p) for p in parts]),
    }


def _within(case: Case, verified: bool) -> Sample:
    dst, src, indices = case.arguments("cpu")
    moved = moved_by(dst, src)
    ours = partial(copy, dst, src, **indices)
    with ThreadPoolExecutor(native.num_threads()) as executor:
        sample = _race(ours, host_roofs(moved, executor), moved)
    if verified:
        wipe(dst)
        ours()
        case.verify(dst, indices)
    return sample


def _load(dtype: str | None, size: int, verified: bool) -> Sample:
    with saved_file("cpu", dtype, size) as file:
        sample = _race(file.call, file.reads, file.values.nbytes)
        if verified:
            file.verify()
    return sample


def _race(ours: Call, roofs: Rivals, moved: int) -> Sample:
    return Sample.of(sample_times(timing.rivals_of(ours, [roofs]), timing.ROUNDS), [roofs], moved)
