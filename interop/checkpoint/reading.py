"""Fills tensors from files, by large reads in the files' order, on several threads.

It takes any part of a stored tensor, and any destination of that shape. No page is faulted in from
a map, so a file that shrinks is an error and a network file system sees few requests.
"""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from interop.api import empty, gpu_staging
from interop.api.types import Buffer, Tensor
from interop.api.views import copy_stored, num_threads
from interop.checkpoint.checksums import Verification
from interop.checkpoint.crew import Crew
from interop.checkpoint.cutting import Pair, Span, is_on_host, spans
from interop.checkpoint.fetching import REQUEST_BYTES, Fetched, ahead
from interop.checkpoint.files import ReadInto, Source, with_headers
from interop.checkpoint.progress import Meter, Report
from interop.checkpoint.stored import Stored
from interop.checkpoint.tiles import Tiled

BUFFER_BYTES = 1 << 20  # Small enough to stay in a core's cache between the read and the cast.
_LARGEST_GAP = 64 << 10  # Reading past a smaller gap costs less than another read.
_MOST_THREADS = 16
_MOST_REMOTE_THREADS = 4  # They only copy and cast, and each holds what it has downloaded.
_BYTES_PER_THREAD = 4 << 20
_LONGEST_RUN = 256


class Fill(NamedTuple):
    """`destination` has been checked, and overlaps no other. `stream` is for one on a GPU."""

    stored: Stored
    destination: Tensor
    stream: object = None


class _Job(NamedTuple):
    """What one thread reads in order."""

    source: Source
    stream: Any  # None for the host.
    spans: Iterable[Span]


def read_tensors(
    fills: Sequence[Fill],
    report: Report | None = None,
    saturate: bool = False,
    verified: Iterable[Stored] = (),
) -> None:
    """It also checks the checksums that cover `verified`, which need not be among the fills."""
    meter = Meter(report, sum([fill.stored.nbytes for fill in fills]))
    reading = Reading(verified, saturate)
    reading.fill(fills, meter)
    reading.finish()
    meter.finish()


class Reading:
    """One pass, which may fill its tensors in several batches. Until `finish`, none is checked."""

    def __init__(self, verified: Iterable[Stored], saturate: bool = False) -> None:
        self._verification = Verification(verified := list(verified))
        self._verified_tiles = {s.source for s in verified if isinstance(s.source, Tiled)}
        self._reader = _Reader(self._verification, saturate)
        self._sources: dict[Source, None] = {}

    def fill(self, fills: Sequence[Fill], meter: Meter) -> None:
        groups: dict[tuple[Source, Any], list[Pair]] = {}
        streams: dict[object, Any] = {}
        for stored, destination, named in self._untiled(fills):
            stream = None if is_on_host(destination) else _stream_for(destination, named, streams)
            groups.setdefault((stored.source, stream), []).append((stored, destination))
        threads = _threads_for(sum([fill.stored.nbytes for fill in fills]))
        if streams:
            threads = min(threads, gpu_staging.most_threads())
        self._run(_jobs(groups), [source for source, _ in groups], threads, meter)

    def finish(self) -> None:
        if gaps := self._verification.gaps():
            threads = _threads_for(sum(len(gap) for ranges in gaps.values() for gap in ranges))
            self._run(_gap_jobs(gaps), list(gaps), threads, Meter(None, 0))
        for source in self._sources:
            source.check_unchanged()
        self._verification.finish()

    def _untiled(self, fills: Sequence[Fill]) -> Iterator[Fill]:
        """A tensor that is stored in tiles is filled from those that it overlaps."""
        overlaps = []
        for fill in fills:
            if isinstance(source := fill.stored.source, Tiled):
                overlaps += [(fill, *overlap) for overlap in source.overlaps(fill.stored)]
            else:
                yield fill
        for fill, tile, region, index in with_headers(overlaps, lambda each: each[1].headers()):
            part = tile.stored().cut(region)
            assert part is not None  # Only packed types cannot be cut, and no tile has one.
            if fill.stored.source in self._verified_tiles:
                self._verification.include([part])
            yield Fill(part, fill.destination[index] if index else fill.destination, fill.stream)

    def _run(self, jobs: Iterator[_Job], sources: list[Source], threads: int, meter: Meter) -> None:
        self._sources |= dict.fromkeys(sources)
        if not any(source.is_remote for source in sources):
            return Crew(jobs, self._reader.work).run(threads, meter)
        with contextlib.closing(ahead(jobs, lambda job: job.source)) as fetched:
            return Crew(fetched, self._reader.work).run(min(threads, _MOST_REMOTE_THREADS), meter)


def _threads_for(nbytes: int) -> int:
    return min(num_threads(), _MOST_THREADS, 1 + nbytes // _BYTES_PER_THREAD)


def _stream_for(destination: Tensor, named: object, known: dict[object, Any]) -> Any:
    """Found on the caller's thread, since each thread has its own current streams."""
    stream = gpu_staging.work_stream(destination, named)
    return known.setdefault((stream.ordinal, stream.handle), stream)


def _jobs(groups: dict[tuple[Source, Any], list[Pair]]) -> Iterator[_Job]:
    for (source, stream), pairs in groups.items():
        limit = BUFFER_BYTES if stream is None else gpu_staging.chunk_bytes()
        cut = spans(sorted(pairs, key=lambda pair: pair[0].offset), limit, _LARGEST_GAP)
        yield from _jobs_for(source, stream, cut)


def _jobs_for(source: Source, stream: Any, cut: Iterable[Span]) -> Iterator[_Job]:
    if source.is_sequential:
        yield _Job(source, stream, cut)
    elif source.is_remote:
        for run in _runs(cut, REQUEST_BYTES):
            yield _Job(Fetched(source, [(span.start, span.end) for span in run]), stream, run)
    else:
        # Threads that took turns at small spans would both fault, and clear, the same huge page.
        yield from (_Job(source, stream, run) for run in _runs(cut, 2 * _BYTES_PER_THREAD))


def _gap_jobs(gaps: dict[Source, list[range]]) -> Iterator[_Job]:
    """Spans with no pieces, which are read only for their checksums."""
    for source, ranges in gaps.items():
        cut = [
            Span(start, min(start + BUFFER_BYTES, gap.stop), [])
            for gap in ranges
            for start in gap[::BUFFER_BYTES]
        ]
        yield from _jobs_for(source, None, cut)


def _runs(cut: Iterable[Span], least_bytes: int) -> Iterator[list[Span]]:
    run, nbytes = [], 0
    for span in cut:
        run.append(span)
        nbytes += span.end - span.start
        if nbytes >= least_bytes or len(run) == _LONGEST_RUN:
            yield run
            run, nbytes = [], 0
    if run:
        yield run


class _Reader:
    """What each thread does with its jobs."""

    def __init__(self, verification: Verification, saturate: bool) -> None:
        self._verification, self._saturate = verification, saturate

    def work(self, jobs: Iterator[_Job], is_helper: bool) -> Iterator[int]:
        buffer = None
        for job in jobs:
            with self._verification.reader(job.source) as read_into:
                for span in job.spans:
                    if job.stream is not None:
                        self._upload(read_into, span, job.stream, is_helper)
                    elif span.is_direct:
                        read_into(span.memory(readonly=False), span.start)
                    else:
                        buffer = buffer or empty(BUFFER_BYTES, "uint8", allocator="aligned").buffer
                        _fill(read_into, span, buffer)
                        self._scatter(span, buffer, None)
                    yield span.payload

    def _upload(self, read_into: ReadInto, span: Span, stream: Any, is_helper: bool) -> None:
        """The chunk goes back to the ring while it is still crossing, and the next read starts."""
        gpu_staging.upload(
            span,
            stream,
            lambda span, chunk: _fill(read_into, span, chunk),
            lambda span, chunk: self._scatter(span, chunk, stream),
            is_helper,
        )

    def _scatter(self, span: Span, buffer: Buffer, stream: Any) -> None:
        pairs = [(dst, stored.view(buffer, span.start)) for stored, dst in span.pieces]
        copy_stored(pairs, stream, self._saturate)


def _fill(read_into: ReadInto, span: Span, buffer: Buffer) -> None:
    read_into(memoryview(buffer)[: span.end - span.start], span.start)
