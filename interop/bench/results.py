"""What a run has measured, and its JSON file."""

import json
import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import NamedTuple, Self

from interop.errors import FormatError


class Sample(NamedTuple):
    """What one pass found for one trial."""

    gb_per_s: float
    roof_gb_per_s: float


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


@dataclass(frozen=True)
class Run:
    date: str
    versions: dict[str, str]
    devices: dict[str, str]  # A description of each.
    speeds: dict[tuple[str, str, int], Speed]  # By device, case and size.

    def by_case(self, device: str) -> dict[str, dict[int, Speed]]:
        cases: dict[str, dict[int, Speed]] = {}
        for (where, case, size), speed in self.speeds.items():
            if where == device:
                cases.setdefault(case, {})[size] = speed
        return cases

    def write(self, path: Path) -> None:
        rows = [
            {"device": device, "case": case, "size": size}
            | asdict(speed)
            | {"spread": speed.spread, "share": speed.share}
            for (device, case, size), speed in self.speeds.items()
        ]
        header = {"date": self.date, "versions": self.versions, "devices": self.devices}
        path.write_text(json.dumps(header | {"results": rows}, indent=1) + "\n")

    @classmethod
    def read(cls, path: Path) -> Self:
        refusal = f"{path} is not a run that this release's `bench --json` would write"
        try:
            saved = json.loads(path.read_text())
            speeds = {
                (str(row["device"]), str(row["case"]), int(row["size"])): Speed(
                    *(_positive(row[field.name]) for field in fields(Speed))
                )
                for row in saved["results"]
            }
            return cls(str(saved["date"]), dict(saved["versions"]), dict(saved["devices"]), speeds)
        except KeyError as error:
            raise FormatError(f"{refusal}: it lacks {error}") from None
        except (TypeError, ValueError, OverflowError) as error:
            raise FormatError(f"{refusal}: {error}") from None


def _positive(number: float) -> float:
    if not 0 < number < math.inf:
        raise ValueError(f"{number} is not a speed")
    return number
