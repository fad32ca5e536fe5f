"""What a run has measured, and its JSON file."""

import json
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

from interop.bench.hardware import Hardware
from interop.errors import FormatError

Key = tuple[str, str, int]  # A device, a case and a size.


class Sample(NamedTuple):
    """What one pass found for one trial."""

    gb_per_s: float
    roof_gb_per_s: float

    @classmethod
    def of(
        cls, seconds: Mapping[str, Sequence[float]], stages: Iterable[Iterable[str]], moved: int
    ) -> Self:
        """Stages can overlap, so the roof is the slowest one, done in the fastest of its ways."""
        roof = max(min(statistics.median(seconds[name]) for name in stage) for stage in stages)
        return cls(moved / statistics.median(seconds["ours"]) / 1e9, moved / roof / 1e9)


class GpuSample(NamedTuple):
    """What one pass found for one trial on a GPU. The seconds are those of one warm call."""

    warm: Sample
    cold: Sample
    device_seconds: float | None  # None if it went by the host's clock.
    host_seconds: float
    peak_gb_per_s: float | None
    hardware: Hardware


@dataclass(frozen=True)
class Speed:
    """The median of the passes, and their range."""

    gb_per_s: float
    low_gb_per_s: float
    high_gb_per_s: float
    roof_gb_per_s: float

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Self:
        speeds, roofs = zip(*samples, strict=True)
        return cls(statistics.median(speeds), min(speeds), max(speeds), statistics.median(roofs))

    @property
    def share(self) -> float:
        return self.gb_per_s / self.roof_gb_per_s

    @property
    def spread(self) -> float:
        """Half the range, as a part of the median."""
        return (self.high_gb_per_s - self.low_gb_per_s) / 2 / self.gb_per_s

    def as_json(self) -> dict[str, float]:
        return asdict(self) | {"spread": self.spread, "share": self.share}

    @classmethod
    def from_json(cls, row: Mapping[str, Any]) -> Self:
        return cls(*(_positive(row[each.name]) for each in fields(cls)))


@dataclass(frozen=True)
class GpuFigures:
    """What a GPU's trial has besides its warm speed."""

    cold: Speed
    device_seconds: float | None
    host_seconds: float
    peak_gb_per_s: float | None

    @classmethod
    def of(cls, samples: Sequence[GpuSample]) -> Self:
        on_device = [each.device_seconds for each in samples if each.device_seconds]
        return cls(
            Speed.of([each.cold for each in samples]),
            statistics.median(on_device) if on_device else None,
            statistics.median(each.host_seconds for each in samples),
            max((each.peak_gb_per_s for each in samples if each.peak_gb_per_s), default=None),
        )

    @property
    def share_of_peak(self) -> float | None:
        """That of the cold speed, since a warm copy may never leave the cache."""
        return self.cold.gb_per_s / self.peak_gb_per_s if self.peak_gb_per_s else None

    def as_json(self) -> dict[str, object]:
        return asdict(self) | {"cold": self.cold.as_json(), "share_of_peak": self.share_of_peak}

    @classmethod
    def from_json(cls, row: Mapping[str, Any]) -> Self:
        device, peak = (
            None if row[name] is None else _positive(row[name])
            for name in ("device_seconds", "peak_gb_per_s")
        )
        return cls(Speed.from_json(row["cold"]), device, _positive(row["host_seconds"]), peak)


@dataclass(frozen=True)
class Run:
    date: str
    versions: dict[str, str]
    devices: dict[str, str]  # A description of each.
    speeds: dict[Key, Speed]  # The warm ones.
    hardware: dict[str, str] = field(default_factory=dict)  # Each GPU's limits and its place.
    gpu_figures: dict[Key, GpuFigures] = field(default_factory=dict)

    def add(self, key: Key, samples: Sequence[Sample | GpuSample]) -> None:
        """Sums up the passes of one trial."""
        if on_gpu := [each for each in samples if isinstance(each, GpuSample)]:
            # A busy host can make one pass fall back to its clock. The two must not be mixed.
            on_gpu = [each for each in on_gpu if each.device_seconds] or on_gpu
            self.speeds[key] = Speed.of([each.warm for each in on_gpu])
            self.gpu_figures[key] = GpuFigures.of(on_gpu)
        else:
            self.speeds[key] = Speed.of([each for each in samples if isinstance(each, Sample)])

    def is_by_device_clock(self, key: Key) -> bool:
        return key in self.gpu_figures and self.gpu_figures[key].device_seconds is not None

    def by_case(self, device: str) -> dict[str, dict[int, Speed]]:
        cases: dict[str, dict[int, Speed]] = {}
        for (where, case, size), speed in self.speeds.items():
            if where == device:
                cases.setdefault(case, {})[size] = speed
        return cases

    def write(self, path: Path) -> None:
        rows = [
            dict(zip(("device", "case", "size"), key, strict=True))
            | speed.as_json()
            | (self.gpu_figures[key].as_json() if key in self.gpu_figures else {})
            for key, speed in self.speeds.items()
        ]
        header = {name: getattr(self, name) for name in ("date", "versions", "devices", "hardware")}
        path.write_text(json.dumps(header | {"results": rows}, indent=1) + "\n")

    @classmethod
    def read(cls, path: Path) -> Self:
        refusal = f"{path} is not a run that this release's `bench --json` would write"
        try:
            saved = json.loads(path.read_text())
            rows = {
                (str(row["device"]), str(row["case"]), int(row["size"])): row
                for row in saved["results"]
            }
            # Files from before GPUs were timed by their own clock lack the last two.
            return cls(
                str(saved["date"]),
                dict(saved["versions"]),
                dict(saved["devices"]),
                {key: Speed.from_json(row) for key, row in rows.items()},
                dict(saved.get("hardware", {})),
                {key: GpuFigures.from_json(row) for key, row in rows.items() if "cold" in row},
            )
        except KeyError as error:
            raise FormatError(f"{refusal}: it lacks {error}") from None
        except (TypeError, ValueError, OverflowError) as error:
            raise FormatError(f"{refusal}: {error}") from None


def _positive(number: float) -> float:
    if not 0 < number < math.inf:
        raise ValueError(f"{number} is not a speed or a time")
    return number
