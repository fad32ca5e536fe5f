"""Times each copy in turn with the plain copies that make its roof."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from interop.api import empty
from interop.api.functions import copy
from interop.backends.cpu import engine
from interop.bench.cases import COMMON, PLAIN, Case, filled
from interop.bench.timing import Call, best_times
from interop.core.tensor import Tensor
from interop.errors import DeviceError

ROUNDS = 7
BUFFERS_A_TRIAL = 4  # Its own two operands, and the roof's.


@dataclass(frozen=True)
class Speed:
    gb_per_s: float
    roof_gb_per_s: float

    @property
    def share(self) -> float:
        return self.gb_per_s / self.roof_gb_per_s


@dataclass(frozen=True)
class Trial:
    device: str
    case: str
    size: int
    run: Callable[[], Speed]


def trials(sizes: Sequence[int], gpus: Sequence[str]) -> Iterator[Trial]:
    for device in ("cpu", *gpus):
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
        for case in (PLAIN, *COMMON):
            for size in sizes:
                yield Trial(device, case.kind, size, partial(_within, device, case.resized(size)))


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
    first, *others = zip(*(np.array_split(a, engine.num_threads()) for a in whole), strict=True)

    def on_all_threads() -> None:
        futures = [executor.submit(np.copyto, *part) for part in others]
        np.copyto(*first)
        for future in futures:
            future.result()

    return {
        "engine": partial(copy, dst, src),
        "memcpy": partial(np.copyto, *whole),
        "threaded memcpy": on_all_threads,
    }


def _within(device: str, case: Case) -> Speed:
    dst, dense = case.operands(device)
    src = case.source(dense)
    moved = dst.nbytes + src.nbytes
    if device == "cpu":
        with ThreadPoolExecutor(engine.num_threads()) as executor:
            return _race(partial(copy, dst, src), host_roofs(moved, executor), moved, None)
    plain = [filled((moved // 2,), "uint8", device) for _ in range(2)]
    return _race_on_gpu(device, (dst, src), plain, moved)


def _transfer(gpu: str, to: str, origin: str, size: int) -> Speed:
    """The roof of a pageable transfer is the pinned one. Each byte counts once."""
    operands = [filled((size,), "uint8", device) for device in (to, origin)]
    plain = [filled((size,), "uint8", "pinned") if t.device == "cpu" else t for t in operands]
    return _race_on_gpu(gpu, operands, plain, size)


def _race_on_gpu(
    gpu: str, operands: Sequence[Tensor], plain: Sequence[Tensor], moved: int
) -> Speed:
    import cupy

    runtime = cupy.cuda.runtime
    with cupy.cuda.Device(int(gpu.removeprefix("cuda:"))) as device:
        stream = cupy.cuda.get_current_stream()
        dst, src = plain
        arguments = dst.data_ptr, src.data_ptr, dst.nbytes, runtime.memcpyDefault, stream.ptr
        roofs = {"cudaMemcpyAsync": partial(runtime.memcpyAsync, *arguments)}
        ours = partial(copy, *operands, stream=stream, non_blocking=True)
        return _race(ours, roofs, moved, device.synchronize)


def _race(ours: Call, roofs: Mapping[str, Call], moved: int, finish: Call | None) -> Speed:
    seconds = best_times({"ours": ours, **roofs}, ROUNDS, finish=finish)
    return Speed(moved / seconds.pop("ours") / 1e9, moved / min(seconds.values()) / 1e9)
