"""Times each copy on a GPU, or to or from one, in turn with `cudaMemcpyAsync`."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import cupy

from interop.api import empty
from interop.api.native import copy
from interop.bench import timing
from interop.bench.cases import Case, filled, moved_by
from interop.bench.gpu_timing import HoldTimeoutError, Stopwatch, Times
from interop.bench.hardware import read_hardware, running_on
from interop.bench.loads import saved_file
from interop.bench.results import GpuSample, Sample
from interop.bench.timing import Call, Rivals
from interop.bench.verifying import verify, wipe
from interop.core.native import Tensor
from interop.memory import trim

# A warm sample repeats a small copy, since its two events take microseconds themselves.
MOST_REPEATS = 16
SAMPLE_BYTES = 256 << 20

Route = tuple[str, str]  # To where, and from where.


class _Figures(NamedTuple):
    warm: Sample
    cold: Sample
    device_seconds: float | None
    host_seconds: float


def within(gpu: str, case: Case, verified: bool) -> GpuSample:
    with _in_lane(0, [gpu]) as stream:
        dst, src, indices = case.arguments(gpu)
        moved = moved_by(dst, src)
        ours = partial(copy, dst, src, **indices, stream=stream, non_blocking=True)
        to, origin = (filled((moved // 2,), "uint8", gpu) for _ in range(2))
        roof = _memcpy(to, origin, stream)
        figures = _race(Stopwatch([stream], [_ordinal(gpu)]), ours, [{"memcpy": roof}], moved)
        hardware = read_hardware(_ordinal(gpu))
        if verified:
            wipe(dst)
            ours()
            case.verify(dst, indices)
    return GpuSample(*figures, hardware.memory_gb_per_s, hardware)


def transfer(gpu: str, routes: Sequence[Route], size: int, verified: bool) -> GpuSample:
    """All the routes at once. Each byte counts once, and the roof of a pageable route is pinned."""
    places = {place for route in routes for place in route}
    gpus = [gpu, *(places - {gpu, "cpu", "pinned"})]
    values = filled((size,), "uint8", "cpu")
    streams, destinations, calls, roofs = [], [], [], []
    _forget_pinned_blocks()
    for lane, route in enumerate(routes):
        # Between two GPUs, the one that has the data sends it.
        with _in_lane(lane, sorted(gpus, key=route[1].__ne__)) as stream:
            dst, src = (_holding(values, place, gpu) for place in route)
            plain = [
                _holding(values, "pinned", gpu) if t.device == "cpu" else t for t in (dst, src)
            ]
        streams.append(stream)
        destinations.append(dst)
        calls.append(partial(copy, dst, src, stream=stream, non_blocking=True))
        roofs.append(_memcpy(plain[0], plain[1], stream))
    with _in_lane(0, gpus):
        watch = Stopwatch(streams, list(map(_ordinal, gpus)))
        ours, stages = partial(_each, calls), [{"memcpy": partial(_each, roofs)}]
        figures = _race(watch, ours, stages, size * len(routes), held="cpu" not in places)
        hardware = read_hardware(_ordinal(gpu))
        for dst, call in zip(destinations, calls, strict=True) if verified else ():
            wipe(dst)
            call()
            watch.finish()
            verify(dst, values)
    # The driver does not say what joins two GPUs, which may be NVLink.
    peak = hardware.link_gb_per_s if len(gpus) == 1 else None
    return GpuSample(*figures, peak and peak * len(routes), hardware)


def load(gpu: str, dtype: str | None, size: int, verified: bool) -> GpuSample:
    _forget_pinned_blocks()
    with _in_lane(0, [gpu]) as stream, saved_file(gpu, dtype, size) as file:
        nbytes = file.values.nbytes
        crossing = filled((nbytes // (2 if dtype else 1),), "uint8", "cpu")  # The narrower type.
        dst, src = (_holding(crossing, place, gpu) for place in (gpu, "pinned"))
        stages = [file.reads, {"memcpy": _memcpy(dst, src, stream)}]
        figures = _race(Stopwatch([stream], [_ordinal(gpu)]), file.call, stages, nbytes, held=False)
        hardware = read_hardware(_ordinal(gpu))
        if verified:
            file.verify()
    return GpuSample(*figures, None, hardware)


def _ordinal(gpu: str) -> int:
    return int(gpu.removeprefix("cuda:"))


@cache  # CuPy keeps a pool for each stream, so new streams would strand the old ones' memory.
def _stream(lane: int, ordinal: int) -> Any:
    with cupy.cuda.Device(ordinal):
        return cupy.cuda.Stream(non_blocking=True)


@contextmanager
def _in_lane(lane: int, gpus: Sequence[str]) -> Iterator[Any]:
    """Makes a lane's stream current on each GPU, and gives the first GPU's, which is current too.

    A copy is ordered with the streams that its operands were made on. So two copies can run at once
    only if each has its operands in a lane of its own.
    """
    with ExitStack() as stack:
        for ordinal in map(_ordinal, reversed(gpus)):
            stack.enter_context(cupy.cuda.Device(ordinal))
            stream = stack.enter_context(_stream(lane, ordinal))
        yield stream


def _forget_pinned_blocks() -> None:
    """A cached block may be on another GPU's NUMA node."""
    trim()
    cupy.get_default_pinned_memory_pool().free_all_blocks()


def _holding(values: Tensor, place: str, gpu: str) -> Tensor:
    """A copy of the values. Pinned memory gets its pages at once, so those are near the GPU."""
    with running_on(read_hardware(_ordinal(gpu)).near_cpus):
        tensor = empty(values.shape, values.dtype, device=place)
    copy(tensor, values)
    return tensor


def _memcpy(dst: Tensor, src: Tensor, stream: Any) -> Call:
    runtime = cupy.cuda.runtime
    arguments = dst.data_ptr, src.data_ptr, dst.nbytes, runtime.memcpyDefault, stream.ptr
    # It holds the tensors, and not only their addresses.
    return lambda: (runtime.memcpyAsync(*arguments), dst, src)


def _each(calls: Sequence[Call]) -> None:
    for call in calls:
        call()


def _race(
    watch: Stopwatch, ours: Call, stages: Sequence[Rivals], moved: int, *, held: bool = True
) -> _Figures:
    """Without `held`, or if not even one call can be held, all go by the host's clock."""
    rivals = timing.rivals_of(ours, stages)
    repeats = min(max(SAMPLE_BYTES // moved, 1), MOST_REPEATS)
    try:
        warm, cold = _rounds(watch.by_device if held else watch.by_host, rivals, repeats)
    except HoldTimeoutError:
        return _race(watch, ours, stages, moved, held=False)

    def sample(times: dict[str, list[Times]]) -> Sample:
        seconds = {name: [each.total for each in some] for name, some in times.items()}
        return Sample.of(seconds, stages, moved)

    total, host = map(statistics.median, zip(*warm["ours"], strict=True))
    return _Figures(sample(warm), sample(cold), total if held else None, host)


def _rounds(
    measure: Callable[..., Times], rivals: Rivals, repeats: int
) -> tuple[dict[str, list[Times]], dict[str, list[Times]]]:
    """The warm times, and the cold ones. Only the first call after a flush is cold."""
    warm, cold = ({name: list[Times]() for name in rivals} for _ in range(2))
    try:
        for _ in range(timing.ROUNDS):
            for name, call in rivals.items():
                warm[name].append(measure(call, repeats, cold=False))
                cold[name].append(measure(call, 1, cold=True))
    except HoldTimeoutError:
        if repeats == 1:
            raise
        # Copies that upload an index wait once every staging chunk is in use. Fewer may not.
        return _rounds(measure, rivals, max(repeats // 4, 1))
    return warm, cold
