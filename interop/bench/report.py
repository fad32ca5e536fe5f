"""A run as a table and as a plot, and two runs side by side."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from interop.bench.results import Key, Run, Speed
from interop.errors import ArgumentError

UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
LEGEND = """\
A speed is the median GB/s of several passes, then its spread (half their range), and then its share
of the fastest plain copy of as many bytes. For a load, that is a plain read of the cached file.
A size is that of the larger operand. Within a device, bytes read and bytes written both count."""
GPU_LEGEND = """\
Warm copies follow one another, and a cold one follows a flush of the L2 cache. "of peak" is the
cold speed's share of what the memory or the PCIe link can carry. "device" is the GPU's time for one
warm copy, and "host" is how long the call takes to return. With no device time, the host takes part
in the copy or waits for it, so the speeds are by the host's clock."""
LEAST_CHANGE = 1.1


def size_label(size: int) -> str:
    unit = next(unit for unit in reversed(UNITS) if size % UNITS[unit] == 0)
    return f"{size // UNITS[unit]} {unit}{'iB' if unit else 'B'}"


def _cell(speed: Speed) -> str:
    decimals = 1 if speed.gb_per_s >= 1 else 3
    return f"{speed.gb_per_s:9.{decimals}f} {f'±{speed.spread:.0%}':>4} {speed.share:4.2f}"


_CELL_WIDTH = 19


def table(run: Run) -> str:
    width = max(len(case) for _, case, _ in run.speeds)
    lines = []
    for device, description in run.devices.items():
        lines.append(f"{device}: {description}")
        lines += (_gpu_rows if device in run.hardware else _host_rows)(run, device, width)
        lines.append("")
    return "\n".join([*lines, LEGEND, *([GPU_LEGEND] if run.hardware else [])])


def _host_rows(run: Run, device: str, width: int) -> Iterator[str]:
    """A row for each case, and a column for each size."""
    sizes = None
    for case, sweep in run.by_case(device).items():
        if sizes != list(sweep):
            sizes = list(sweep)
            yield " " * width + "".join(size_label(s).rjust(_CELL_WIDTH) for s in sizes)
        yield case.ljust(width) + "".join(map(_cell, sweep.values()))


def _gpu_rows(run: Run, device: str, width: int) -> Iterator[str]:
    """A row for each case and size."""

    def row(case: str, size: str, warm: str, cold: str, peak: str, gpu: str, host: str) -> str:
        speeds = f"{warm:>{_CELL_WIDTH}}{cold:>{_CELL_WIDTH}}"
        return f"{case:{width}} {size:>9}{speeds}{peak:>9} {gpu:>10} {host:>10}"

    yield run.hardware[device]
    yield row("", "size", "warm", "cold", "of peak", "device µs", "host µs")
    for case, sweep in run.by_case(device).items():
        for size, warm in sweep.items():
            figures = run.gpu_figures[device, case, size]
            share = figures.share_of_peak
            times = figures.device_seconds, figures.host_seconds
            yield row(
                case,
                size_label(size),
                _cell(warm),
                _cell(figures.cold),
                "-" if share is None else f"{share:.2f}",
                *("-" if seconds is None else f"{seconds * 1e6:.1f}" for seconds in times),
            )


def _verdict(old: Speed, new: Speed) -> str:
    if new.low_gb_per_s > old.high_gb_per_s and new.gb_per_s > old.gb_per_s * LEAST_CHANGE:
        return "faster"
    if old.low_gb_per_s > new.high_gb_per_s and old.gb_per_s > new.gb_per_s * LEAST_CHANGE:
        return "slower"
    return ""


def _label(key: Key) -> str:
    return f"{key[0]} {key[1]}, {size_label(key[2])}"


def _facts(run: Run) -> dict[str, str]:
    return run.versions | run.devices | {f"{gpu} hardware": t for gpu, t in run.hardware.items()}


def _pairs(old: Run, new: Run) -> Iterator[tuple[str, Speed, Speed, str]]:
    """Each speed that both runs have: its label, both figures, and what to make of them."""
    for key in filter(new.speeds.__contains__, old.speeds):
        pairs = {_label(key): (old.speeds[key], new.speeds[key])}
        if key in old.gpu_figures and key in new.gpu_figures:
            pairs[f"{_label(key)}, cold"] = old.gpu_figures[key].cold, new.gpu_figures[key].cold
        is_fair = old.is_by_device_clock(key) == new.is_by_device_clock(key)
        for label, (a, b) in pairs.items():
            yield label, a, b, _verdict(a, b) if is_fair else "different clocks"


def comparison(old: Run, new: Run) -> str:
    if not (pairs := list(_pairs(old, new))):
        raise ArgumentError("the two runs have no device, case and size in common")
    lines = [f"date: {old.date} -> {new.date}"]
    before, after = _facts(old), _facts(new)
    for name in before | after:
        if before.get(name) != after.get(name):
            lines.append(f"{name}: {before.get(name, 'none')} -> {after.get(name, 'none')}")
    width = max(len(label) for label, *_ in pairs)
    lines += ["", f"{'':{width}}{'old':>{_CELL_WIDTH}}{'new':>{_CELL_WIDTH}}  new/old"]
    for label, a, b, verdict in pairs:
        change = f"{b.gb_per_s / a.gb_per_s:9.2f}  {verdict}"
        lines.append(f"{label:{width}}{_cell(a)}{_cell(b)}{change}".rstrip())
    for name, one, other in (("old", old, new), ("new", new, old)):
        only = (key for key in one.speeds if key not in other.speeds)
        lines += (f"{_label(key)}: only in the {name} run" for key in only)
    rule = f"A change is marked if it is over {LEAST_CHANGE - 1:.0%} and the ranges do not overlap."
    return "\n".join([*lines, "", LEGEND, rule])


def write_plot(path: Path, run: Run) -> None:
    from matplotlib.figure import Figure

    heights = [1.3 + 0.36 * len(run.by_case(device)) for device in run.devices]
    figure = Figure(figsize=(10, sum(heights)), layout="constrained")
    panels = figure.subplots(len(heights), height_ratios=heights, squeeze=False)
    for (axes,), (device, description) in zip(panels, run.devices.items(), strict=True):
        axes.set_title(f"{device}: {description}", fontsize="medium")
        _draw_shares(axes, run.by_case(device))
    figure.savefig(path)


def _draw_shares(axes: Any, cases: dict[str, dict[int, Speed]]) -> None:
    """A row for each case. Each has a roof of its own, so only shares can have one line for it."""
    sizes = sorted({size for sweep in cases.values() for size in sweep})
    for number, size in enumerate(sizes):
        points = [
            (row + 0.7 * ((list(sweep).index(size) + 0.5) / len(sweep) - 0.5), sweep[size])
            for row, sweep in enumerate(cases.values())
            if size in sweep
        ]
        below = [(s.gb_per_s - s.low_gb_per_s) / s.roof_gb_per_s for _, s in points]
        above = [(s.high_gb_per_s - s.gb_per_s) / s.roof_gb_per_s for _, s in points]
        axes.errorbar(
            [speed.share for _, speed in points],
            [height for height, _ in points],
            xerr=[below, above],
            fmt="os^Dv"[number % 5],
            markersize=4.5,
            elinewidth=1,
            label=size_label(size),
        )
    for row in range(0, len(cases), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
    axes.axvline(1, color="black", linestyle="--", linewidth=1, label="plain copy")
    axes.set_yticks(range(len(cases)), list(cases))
    axes.set(
        xlabel="warm speed as a share of a plain copy, with its spread",
        ylim=(len(cases) - 0.5, -0.5),
    )
    axes.set_xlim(0, max(1.1, axes.get_xlim()[1]))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)
