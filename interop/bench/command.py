"""The options of `python -m interop bench`, which are all checked before anything is timed."""

import argparse
import os
import platform
import re
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib import import_module, metadata
from pathlib import Path

from interop.api import empty
from interop.backends.cpu import native
from interop.bench import own_case, report
from interop.bench.cases import Case
from interop.bench.results import GpuSample, Key, Run, Sample
from interop.bench.trials import BUFFERS_A_TRIAL, Trial, built_in_trials, find_gpus, trials_of
from interop.core.native import Device
from interop.errors import ArgumentError, InteropError, MismatchError

DEFAULT_SIZES = "64K,1M,16M,256M"
# Timings taken in one moment, on the same pages, agree far better than two runs do. So each trial
# is made afresh in several passes over them all, and its spread is that of the passes.
PASSES = 5


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = own_case.HELP, argparse.RawDescriptionHelpFormatter
    parser.add_argument(
        "--device", action="append", help="cpu or a GPU; may be repeated (default: all of them)"
    )
    parser.add_argument(
        "--case",
        type=_case,
        action="append",
        help="part of a built-in case's name, such as gather, or a case of your own (see below); "
        "may be repeated (default: all the built-in ones)",
    )
    parser.add_argument(
        "--sizes",
        type=_sizes,
        help=f"in bytes (default: {DEFAULT_SIZES}, and a case of your own keeps its shape)",
    )
    parser.add_argument("--threads", type=int, help="for host copies, as in set_num_threads")
    parser.add_argument("--json", type=_output, metavar="FILE", help="also write the results")
    parser.add_argument("--plot", type=_picture, metavar="FILE", help="also draw them, as in a.png")
    parser.add_argument(
        "--compare",
        type=Path,
        nargs=2,
        metavar=("OLD", "NEW"),
        help="time nothing, and compare two files from --json",
    )


def run(options: argparse.Namespace) -> None:
    if options.compare:
        others = ("device", "case", "sizes", "threads", "json", "plot")
        if any(getattr(options, name) is not None for name in others):
            raise ArgumentError("--compare reads two saved runs, and takes no other option")
        print(report.comparison(*map(Run.read, options.compare)))
        return
    if options.threads is not None:
        native.set_num_threads(options.threads)
    devices = _chosen_devices(options.device)
    trials = _chosen_trials(list(devices), options.case or [""], options.sizes)
    used = {trial.device: devices[trial.device] for trial in trials}
    date = datetime.now(UTC).isoformat(timespec="seconds")
    samples = _measure(trials)
    results = Run(date, _versions(list(used)), used, {}, _hardware(samples))
    for key, passes in samples.items():
        results.add(key, passes)
    if options.json:
        results.write(options.json)
    print(report.table(results))
    if options.plot:
        report.write_plot(options.plot, results)


def _measure(trials: list[Trial]) -> dict[Key, list[Sample | GpuSample]]:
    samples: dict[Key, list[Sample | GpuSample]] = {}
    for trial in _with_progress(trials * PASSES):
        passes = samples.setdefault((trial.device, trial.case, trial.size), [])
        try:
            passes.append(trial.run(not passes))  # Verifying takes longer than timing.
        except MismatchError as error:
            where = f"{trial.device} {trial.case}, {report.size_label(trial.size)}"
            raise MismatchError(f"{where}: {error}") from None
    return samples


def _hardware(samples: dict[Key, list[Sample | GpuSample]]) -> dict[str, str]:
    """Each GPU as it was when its link was fastest, which is the last that the dict is given."""
    seen = [
        (device, each.hardware)
        for (device, _, _), passes in samples.items()
        for each in passes
        if isinstance(each, GpuSample)
    ]
    seen.sort(key=lambda pair: pair[1].link_gb_per_s or 0)
    return {device: str(hardware) for device, hardware in seen}


def _chosen_devices(names: Sequence[str] | None) -> dict[str, str]:
    if names is None:
        return {"cpu": describe_cpu(), **find_gpus()}
    devices = {}
    for device in map(Device, names):
        if device.type not in ("cpu", "cuda"):
            raise ArgumentError(f"--device takes cpu or a GPU such as cuda:0, not {device}")
        name = str(empty(0, "uint8", device=device).device)  # Says why a GPU is missing.
        devices[name] = describe_cpu() if name == "cpu" else find_gpus()[name]
    return devices


def _chosen_trials(
    devices: Sequence[str], cases: Sequence[Case | str], sizes: Sequence[int] | None
) -> list[Trial]:
    gpus = [device for device in devices if device != "cpu"]
    built_in = [
        trial
        for device in devices
        for trial in built_in_trials(device, sizes or _sizes(DEFAULT_SIZES), gpus)
    ]
    chosen: dict[Key, Trial] = {}
    for case in cases:
        if isinstance(case, Case):
            trials = [trial for device in devices for trial in trials_of(case, device, sizes)]
        else:
            trials = [trial for trial in built_in if case.lower() in trial.case.lower()]
        if not trials:
            names = "; ".join(dict.fromkeys(trial.case for trial in built_in))
            raise ArgumentError(f"no case has {case!r} in its name. They are: {names}")
        chosen |= {(trial.device, trial.case, trial.size): trial for trial in trials}
    return list(chosen.values())


def _with_progress(trials: Sequence[Trial]) -> Iterator[Trial]:
    shown = None
    for number, trial in enumerate(trials, start=1):
        progress = f"[{number}/{len(trials)}] {trial.device} {trial.case}"
        if sys.stderr.isatty():
            print(f"{progress}, {report.size_label(trial.size)}\033[K", end="\r", file=sys.stderr)
        elif shown != (trial.device, trial.case):
            print(progress, file=sys.stderr)
        shown = trial.device, trial.case
        yield trial
    if sys.stderr.isatty():
        print("\033[K", end="", file=sys.stderr, flush=True)


def _versions(devices: Sequence[str]) -> dict[str, str]:
    packages = ["numpy", "ml_dtypes"] if devices == ["cpu"] else ["numpy", "ml_dtypes", "cupy"]
    return {
        "interop": metadata.version("tensor-interop"),
        "python": platform.python_version(),
        "system": platform.platform(),
        **{package: import_module(package).__version__ for package in packages},
    }


def describe_cpu() -> str:
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    name = model[1] if model else platform.machine()
    return f"{name}, {native.instruction_set()}, threads: {native.num_threads()}"


def _sizes(text: str) -> list[int]:
    sizes = set()
    for part in text.split(","):
        match = re.fullmatch(r"([0-9]+)([KMG]?)(?:I?B)?", part.strip().upper())
        if not match or (size := int(match[1]) * report.UNITS[match[2]]) < 1024:
            raise argparse.ArgumentTypeError(f"{part!r} is not a size of 1K or more, such as 16M")
        _check_memory(part, size)
        sizes.add(size)
    return sorted(sizes)


def _case(text: str) -> Case | str:
    if "=" not in text:
        return text
    try:
        case = own_case.parse_case(text)
    except InteropError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    _check_memory(text, case.nbytes)
    return case


def _check_memory(text: str, size: int) -> None:
    needed = size * BUFFERS_A_TRIAL
    if needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise argparse.ArgumentTypeError(
            f"{text!r} needs {needed >> 30:,} GiB of memory, more than this machine has"
        )


def _output(text: str) -> Path:
    path = Path(text)
    writable = os.access(path if path.exists() else path.parent, os.W_OK)
    if path.is_dir() or not path.parent.is_dir() or not writable:
        raise argparse.ArgumentTypeError(f"cannot write a file at {path}")
    return path


def _picture(text: str) -> Path:
    path = _output(text)
    try:
        from matplotlib.backend_bases import FigureCanvasBase
    except ImportError:
        raise argparse.ArgumentTypeError(
            "a plot needs matplotlib: pip install 'tensor-interop[plot]'"
        ) from None
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise argparse.ArgumentTypeError(f"{path} must end in a format such as .png or .svg")
    return path
