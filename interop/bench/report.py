"""A run as a table and as a plot, and two runs side by side."""

from pathlib import Path
from typing import Any

from interop.bench.results import Run, Speed
from interop.errors import ArgumentError

UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
LEGEND = """\
Each cell is the median GB/s of several passes, its spread (half their range), and its share of the
roof. The roof is the fastest plain copy of as many bytes, or for a load the fastest plain read of
the cached file, timed in turn with the case. A case that is as fast can come out above 1.
A size is that of the larger operand. Within a device, bytes read and bytes written both count."""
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
        sizes = None
        for case, sweep in run.by_case(device).items():
            if sizes != list(sweep):
                sizes = list(sweep)
                lines.append(" " * width + "".join(size_label(s).rjust(_CELL_WIDTH) for s in sizes))
            lines.append(case.ljust(width) + "".join(map(_cell, sweep.values())))
        lines.append("")
    return "\n".join([*lines, LEGEND])


def _verdict(old: Speed, new: Speed) -> str:
    if new.low_gb_per_s > old.high_gb_per_s and new.gb_per_s > old.gb_per_s * LEAST_CHANGE:
        return "faster"
    if old.low_gb_per_s > new.high_gb_per_s and old.gb_per_s > new.gb_per_s * LEAST_CHANGE:
        return "slower"
    return ""


def comparison(old: Run, new: Run) -> str:
    labels = {
        key: f"{key[0]} {key[1]}, {size_label(key[2])}" for key in {**old.speeds, **new.speeds}
    }
    common = [key for key in old.speeds if key in new.speeds]
    if not common:
        raise ArgumentError("the two runs have no device, case and size in common")
    lines = [f"date: {old.date} -> {new.date}"]
    before, after = old.versions | old.devices, new.versions | new.devices
    for name in before | after:
        if before.get(name) != after.get(name):
            lines.append(f"{name}: {before.get(name, 'none')} -> {after.get(name, 'none')}")
    width = max(len(labels[key]) for key in common)
    lines += ["", f"{'':{width}}{'old':>{_CELL_WIDTH}}{'new':>{_CELL_WIDTH}}  new/old"]
    for key in common:
        a, b = old.speeds[key], new.speeds[key]
        change = f"{b.gb_per_s / a.gb_per_s:9.2f}  {_verdict(a, b)}"
        lines.append(f"{labels[key]:{width}}{_cell(a)}{_cell(b)}{change}".rstrip())
    for key, label in labels.items():
        if key not in common:
            lines.append(f"{label}: only in the {'old' if key in old.speeds else 'new'} run")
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
    axes.axvline(1, color="black", linestyle="--", linewidth=1, label="roof")
    axes.set_yticks(range(len(cases)), list(cases))
    axes.set(xlabel="share of the roof, with its spread", ylim=(len(cases) - 0.5, -0.5))
    axes.set_xlim(0, max(1.1, axes.get_xlim()[1]))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)
