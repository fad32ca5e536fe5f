"""Times each copy in turn with the plain copies that make its roof."""

import os
import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from interop.api import empty
from interop.api.native import copy
from interop.backends.cpu import native
from interop.bench.cases import COMMON, INDEXED, PLAIN, Case, filled
from interop.bench.results import Sample
from interop.bench.timing import Call, sample_times
from interop.checkpoint import load, save
from interop.core.native import Tensor
from interop.errors import DeviceError

ROUNDS = 3
BUFFERS_A_TRIAL = 4  # Its own two operands, and the roof's.
TENSORS_A_FILE = 8
LOADS = {"load a float32 file": None, "load float32 as bfloat16": "bfloat16"}

Rivals = Mapping[str, Call]


@dataclass(frozen=True)
class Trial:
    device: str
    case: str
    size: int
    run: Callable[[], Sample]


def built_in_trials(device: str, sizes: Sequence[int], gpus: Sequence[str]) -> Iterator[Trial]:
    if device != "cpu":
        routes = {
            "pinned upload": (device, "pinned"),
            "pageable upload": (device, "cpu"),
            "pinned download": ("pinned", device),
            "pageable download": ("cpu", device),
            **{f"peer copy to {peer}": (peer, device) for peer in gpus if peer != device},
        }
        for name, (to, origin) in routes.items():
            for size in sizes:
                yield Trial(device, name, size, partial(_transfer, device, to, origin, size))
    for case in (PLAIN, *COMMON, *INDEXED):
        yield from trials_of(case, device, sizes)
    for name, dtype in LOADS.items():
        for size in sizes:
            yield Trial(device, name, size, partial(_load, device, dtype, size))


def trials_of(case: Case, device: str, sizes: Sequence[int] | None) -> Iterator[Trial]:
    """With no sizes, the case has its own shape."""
    for size in sizes or [case.nbytes]:
        sized = case.resized(size) if sizes else case
        yield Trial(device, case.kind, size, partial(_within, device, sized))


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
        "threaded memcpy": partial(_together, executor, [partial(np.copyto, *p) for p in parts]),
    }


def _together(executor: ThreadPoolExecutor, calls: Sequence[Call]) -> None:
    futures = [executor.submit(call) for call in calls[1:]]
    calls[0]()
    for future in futures:
        future.result()


def _within(device: str, case: Case) -> Sample:
    dst, src, indices = case.arguments(device)
    moved = min(dst.size, src.size) * (dst.dtype.itemsize + src.dtype.itemsize)
    ours = partial(copy, dst, src, **indices)
    if device == "cpu":
        with ThreadPoolExecutor(native.num_threads()) as executor:
            return _race(ours, [host_roofs(moved, executor)], moved)
    plain = [filled((moved // 2,), "uint8", device) for _ in range(2)]
    with _on_gpu(device) as (stream, finish):
        ours = partial(ours, stream=stream, non_blocking=True)
        return _race(ours, [_gpu_roofs(plain, stream)], moved, finish)


def _transfer(gpu: str, to: str, origin: str, size: int) -> Sample:
    """The roof of a pageable transfer is the pinned one. Each byte counts once."""
    operands = [filled((size,), "uint8", device) for device in (to, origin)]
    plain = [filled((size,), "uint8", "pinned") if t.device == "cpu" else t for t in operands]
    with _on_gpu(gpu) as (stream, finish):
        ours = partial(copy, *operands, stream=stream, non_blocking=True)
        return _race(ours, [_gpu_roofs(plain, stream)], size, finish)


def _load(device: str, dtype: str | None, size: int) -> Sample:
    """The file is in the page cache, and each of its bytes counts once."""
    values = filled((TENSORS_A_FILE, size // TENSORS_A_FILE // 4), "float32", "cpu")
    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(native.num_threads()) as executor,
    ):
        path = Path(folder, "bench.safetensors")
        save(path, list(values), fsync=True)  # Or the disk would be written during the timing.
        ours = partial(load, path, dtype=dtype, device=device)
        with path.open("rb", buffering=0) as file:
            stages = [_file_roofs(file.fileno(), values, executor)]
            if device == "cpu":
                return _race(ours, stages, values.nbytes)
            link = values.nbytes // (2 if dtype else 1)  # The narrower type crosses it.
            plain = [filled((link,), "uint8", side) for side in (device, "pinned")]
            with _on_gpu(device) as (stream, finish):
                return _race(ours, [*stages, _gpu_roofs(plain, stream)], values.nbytes, finish)


def _file_roofs(descriptor: int, into: Tensor, executor: ThreadPoolExecutor) -> Rivals:
    memory = into.view("uint8").reshape(-1).numpy().data

    def read(start: int, end: int) -> None:
        while start < end:  # One call reads under 2 GiB.
            start += os.preadv(descriptor, [memory[start:end]], start)

    threads = native.num_threads()
    parts = [
        partial(read, len(memory) * part // threads, len(memory) * (part + 1) // threads)
        for part in range(threads)
    ]
    return {
        "read": partial(read, 0, len(memory)),
        "threaded read": partial(_together, executor, parts),
    }


@contextmanager
def _on_gpu(gpu: str) -> Iterator[tuple[Any, Call]]:
    """Gives its current stream, and a call that waits for its work."""
    import cupy

    with cupy.cuda.Device(int(gpu.removeprefix("cuda:"))) as device:
        yield cupy.cuda.get_current_stream(), device.synchronize


def _gpu_roofs(plain: Sequence[Tensor], stream: Any) -> Rivals:
    from cupy.cuda import runtime

    dst, src = plain
    arguments = dst.data_ptr, src.data_ptr, dst.nbytes, runtime.memcpyDefault, stream.ptr
    return {"cudaMemcpyAsync": partial(runtime.memcpyAsync, *arguments)}


def _race(ours: Call, stages: Sequence[Rivals], moved: int, finish: Call | None = None) -> Sample:
    """Stages can overlap, so the roof is the slowest one, done in the fastest of its ways."""
    roofs = {name: call for stage in stages for name, call in stage.items()}
    seconds = sample_times({"ours": ours, **roofs}, ROUNDS, finish=finish)
    roof = max(min(statistics.median(seconds[name]) for name in stage) for stage in stages)
    return Sample(moved / statistics.median(seconds["ours"]) / 1e9, moved / roof / 1e9)
