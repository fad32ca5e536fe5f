"""Proves the CUDA backend on this machine's GPU, with no network, and writes one report.

It builds the checkout with the tools that this Python has, and then runs its steps, the most
valuable first. With --simulate it rehearses the same steps on the simulated device.
"""

import argparse
import collections
import importlib.util
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# What docs/cuda.md asks for. A rehearsal sees only these, and what they require.
BUILD_MODULES = ("pip", "scikit_build_core", "Cython")
MODULES = (
    *("numpy", "ml_dtypes", "cupy", "cuda", "torch", "jax", "safetensors"),
    *("pytest", "xdist", "hypothesis"),
)
JAX_PLUGIN = ("jax_plugins", "jax_cuda12_plugin", "jax_cuda13_plugin")
STEPS = ("compile", "driver", "values", "frameworks", "behaviour", "demo", "benchmarks")
STEPS += ("bandwidth", "memcheck", "racecheck")
VERSIONS = re.compile(r"cupy|cuda.bindings|nvidia.cuda.nvrtc|torch$|jax|numpy$|cython$", re.I)
# Packages that bundle dlpack.h.
HEADER_HOMES = ("tvm_ffi", "torch", "pyarrow", "cuda", "tensorflow", "jaxlib")
DRIVER = ("tests/backends/cuda/test_driver.py",)
FAMILIES = "tests/backends/cuda/test_kernel_families.py"
LAYOUTS = "tests/backends/cuda/test_kernels.py"
FUSED = "tests/backends/cuda/test_fused.py"
VALUES = (
    *(FAMILIES, LAYOUTS, "tests/backends/cuda/test_kernel_casts.py"),
    *(
        "tests/backends/cuda/test_backend.py",
        "tests/backends/cuda/test_batches.py",
        "tests/backends/cuda/test_checkpoint.py",
        FUSED,
    ),
)
FRAMEWORKS = (
    "tests/backends/cuda/test_torch.py",
    "tests/backends/cuda/test_jax.py",
    "tests/backends/cuda/test_ops.py",
)
MEMCHECKED = (
    *(FAMILIES, f"{LAYOUTS}::test_layout", f"{LAYOUTS}::test_every_pair_of_alignments"),
    f"{FUSED}::test_random_copies",
)
RACE_CHECKED = (FAMILIES, f"{LAYOUTS}::test_layout")
SIMULATOR = "from tests import cudasim; cudasim.install()\n"
DEMO = "import runpy; runpy.run_path('examples/checkpoint_demo.py', run_name='__main__')"
# Two GPUs are enough for the copies between a pair.
BANDWIDTH = """
import sys, cupy
from interop.__main__ import main
gpus = range(min(cupy.cuda.runtime.getDeviceCount(), 2))
cases = ["plain", "transpose float32", "gather 256", "load a", "pinned", "pageable"]
cases += ["peer"] * (len(gpus) > 1)
options = [*(f"--device=cuda:{gpu}" for gpu in gpus), *(f"--case={case}" for case in cases)]
main(["bench", *options, *sys.argv[1:]])
"""
SANITIZED = """
import os, sys
from tests.cudasim.device import sanitizer_environment
os.execve(sys.argv[1], sys.argv[1:], os.environ | sanitizer_environment())
"""
# An editable install, such as `make test` leaves, would be found before the new build.
HIDE_INSTALL = """
import sys
sys.meta_path[:] = [f for f in sys.meta_path if "tensor_interop" not in type(f).__module__]
"""
HIDE_MODULES = """
import sys
from importlib.machinery import PathFinder
class Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in {names} else super().find_spec(name, path, target)
sys.meta_path[sys.meta_path.index(PathFinder)] = Finder
"""
INFO = """
import sys, interop.core.native
from interop.api.info import report
print(report())
assert interop.core.native.__file__.startswith(sys.argv[1]), "another install hides this build"
interop.zeros(1, "uint8", device="cuda").synchronize()
"""


@dataclass
class Step:
    name: str
    command: list[str]
    # Of the time left, against the later steps' shares. With none, all the rest depends on it.
    share: int = 0
    outcome: str = "not run"
    seconds: float = 0
    output: str = ""
    results: list[dict[str, str]] = field(default_factory=list)


def header_version(header: Path) -> tuple[int, ...]:
    text = header.read_text(errors="replace")
    return tuple(map(int, re.findall(r"#define DLPACK_M(?:AJ|IN)OR_VERSION +(\d+)", text)))


def bundled_headers() -> Iterator[Path]:
    for package in HEADER_HOMES:
        spec = importlib.util.find_spec(package)
        for folder in (spec and spec.submodule_search_locations) or ():
            yield from sorted(Path(folder).rglob("dlpack.h"))
    for prefix in (sys.prefix, "/usr/local", "/usr"):
        yield from Path(prefix).glob("include/dlpack/dlpack.h")


def find_header(named: Path | None) -> Path:
    for header in [named] if named else bundled_headers():
        if header.is_file() and (1, 3) <= header_version(header) < (2,):
            return header
    sys.exit("gpu-check: found no dlpack.h of version 1.3 or later; name one with --dlpack")


def check_tools(builds: bool) -> None:
    modules = MODULES + BUILD_MODULES * builds
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    programs = ("cmake", os.environ.get("CXX", "c++")) * builds
    missing += [name for name in programs if not shutil.which(name)]
    if missing:
        sys.exit(f"gpu-check installs nothing, and {sys.executable} lacks: {', '.join(missing)}")


def unlisted_modules(listed: Iterable[str]) -> set[str]:
    """The installed top-level modules that neither the listed ones nor their needs provide."""
    from packaging.requirements import Requirement  # pytest requires it.
    from packaging.utils import canonicalize_name

    owners = {
        module: {canonicalize_name(name) for name in names}
        for module, names in metadata.packages_distributions().items()
    }
    installed, needed = set().union(*owners.values()), set()
    pending = [name for module in listed for name in owners.get(module, ())]
    while pending:
        if (name := pending.pop()) in installed - needed:
            needed.add(name)
            for need in map(Requirement, metadata.requires(name) or ()):
                if need.marker is None or need.marker.evaluate({"extra": ""}):
                    pending.append(canonicalize_name(need.name))
    ours = {path.name for path in ROOT.iterdir()}
    return {module for module, names in owners.items() if not names & needed} - ours


def hide_unlisted(*also_listed: str) -> str:
    """Code for sitecustomize.py that makes this Python look like the least that is asked for."""
    # torch imports optree if it finds its metadata, which is not hidden.
    others = ("nvidia", "cmake", "ninja", "optree")
    unlisted = unlisted_modules([*MODULES, *BUILD_MODULES, *JAX_PLUGIN, *others, *also_listed])
    return HIDE_MODULES.format(names=unlisted or "()")


def prepare_stage(work: Path, header: Path) -> Path:
    """A folder for the built package and the tests, where the checkout's sources cannot hide it."""
    stage = work / "stage"
    for folder in stage.glob("*/"):
        if folder.name != "build":  # The simulator's cache.
            shutil.rmtree(folder, ignore_errors=True)
    for folder in ("tests", "benchmarks", "examples"):
        shutil.copytree(ROOT / folder, stage / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", stage)
    (work / "include/dlpack").mkdir(parents=True, exist_ok=True)
    shutil.copy2(header, work / "include/dlpack/dlpack.h")
    return stage


def environment_for(stage: Path, site: Path, sitecustomize: str) -> dict[str, str]:
    site.mkdir(parents=True, exist_ok=True)
    (site / "sitecustomize.py").write_text(sitecustomize)
    path = [str(site), str(stage), os.environ.get("PYTHONPATH")]
    return {
        "INTEROP_CACHE_DIR": str(stage / "build/cudasim/cubins"),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(cores()),
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }


def cores() -> int:
    return len(os.sched_getaffinity(0))


def default_workers(simulate: bool) -> int:
    """Tests that stall a stream need cores to spare, and the largest takes 4 GiB of the GPU."""
    query = ("nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits")
    mebibytes = "" if simulate else first_line_of(*query)
    fitting = int(mebibytes) // (7 << 10) if mebibytes.isdigit() else 2
    return max(1, min(cores() if simulate else cores() // 2, fitting, 8))


def pytest_command(results: Path, workers: int, test_seconds: int) -> list[str]:
    """Failures are read from `results`, which outlives a run that is stopped."""
    return [
        *(sys.executable, "-m", "pytest", "-q", "--tb=short", "--no-summary"),
        *("-p", "xdist.plugin", f"-n{workers}", "--max-worker-restart=100", "--maxschedchunk=4"),
        *(
            "-p",
            "tests.backends.cuda.isolation",
            f"--results={results}",
            f"--test-seconds={test_seconds}",
        ),
        "--continue-on-collection-errors",
    ]


def plan(options: argparse.Namespace, stage: Path) -> list[Step]:
    python, work, simulate = sys.executable, options.work, options.simulate
    install = [python, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-deps"]
    install += ["--disable-pip-version-check", "--target=.", f"-Cbuild-dir={work / 'wheel'}"]
    install += [f"-Ccmake.define.INTEROP_DLPACK_INCLUDE_DIR={work / 'include'}", str(ROOT)]

    def script(source: str, *arguments: str) -> list[str]:
        return [python, "-c", SIMULATOR * simulate + source, *arguments]

    def tests(name: str, share: int, *selection: str, under: Iterable[str] = ()) -> Step:
        command = pytest_command(work / f"{name}.jsonl", options.workers, 900 if simulate else 90)
        command += ["--installed-only", *([] if simulate else ["--gpu"]), *selection]
        return Step(name, [*under, *command], share)

    def sanitized(tool: str, selection: tuple[str, ...]) -> Step:
        under = [sanitizer(), f"--tool={tool}", "--target-processes=all", "--error-exitcode=1"]
        under = [python, "-c", SANITIZED] if simulate else [*under, "--report-api-errors=no"]
        return tests(tool, 2, "--no-pool", "--capture=sys", *selection, under=under)

    warm_up = [python, "-m", "interop", "warm-up", "float32:bfloat16", "uint8:float32"]
    model = [str(options.model)] if options.model else []
    bench = [f"--sizes={'4K' if simulate else '64K,64M'}", f"--json={work / 'bandwidth.json'}"]
    earlier = DRIVER + VALUES + FRAMEWORKS
    steps = [
        Step("build", install),
        Step("devices", script(INFO, "" if options.installed else str(stage))),
        Step("compile", warm_up + ["--architecture=sm_90"] * simulate, 1),
        tests("driver", 1, *DRIVER),
        tests("values", 4, *VALUES),
        tests("frameworks", 3, *FRAMEWORKS),
        tests("behaviour", 4, "tests/backends/cuda", *(f"--ignore={file}" for file in earlier)),
        Step("demo", script(DEMO, "--require-gpu", *model), 2),
        Step("benchmarks", script("from benchmarks.gpu_copy import main; main()"), 4),
        Step("bandwidth", script(BANDWIDTH, *bench), 2),
        sanitized("memcheck", MEMCHECKED),
        sanitized("racecheck", RACE_CHECKED),
    ]
    if simulate:
        next(step for step in steps if step.name == "benchmarks").command.append("--quick")
    wanted = {"devices", *(options.steps or STEPS), *([] if options.installed else ["build"])}
    if not simulate:
        wanted.add("compile")  # Otherwise every test process would compile everything.
    return [step for step in steps if step.name in wanted]


def sanitizer() -> str:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    return shutil.which("compute-sanitizer") or str(toolkit / "bin/compute-sanitizer")


def run(step: Step, stage: Path, work: Path, environment: dict[str, str], limit: float) -> None:
    log, results = work / f"{step.name}.log", work / f"{step.name}.jsonl"
    results.unlink(missing_ok=True)
    start = time.monotonic()
    with log.open("w") as output:
        try:
            process = subprocess.Popen(
                step.command,
                cwd=stage,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            step.outcome = f"FAILED to start: {error}"
            return
        try:
            code = process.wait(limit)
            step.outcome = f"FAILED with status {code}" if code else "passed"
        except subprocess.TimeoutExpired:
            step.outcome = "FAILED: out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    step.seconds, step.output = time.monotonic() - start, log.read_text(errors="replace")
    if results.exists():
        *whole_lines, _ = results.read_text().split("\n")
        step.results = [json.loads(line) for line in whole_lines]


def limit_for(steps: list[Step], left: float) -> float:
    """The first step may take all but half of the later ones' shares."""
    later = sum(step.share for step in steps[1:])
    return left * (1 - later / (steps[0].share + later) / 2) if steps[0].share else left


def first_line_of(*command: str) -> str:
    try:
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return "unknown"
    return done.stdout.partition("\n")[0] if done.returncode == 0 else "unknown"


def describe(header: Path | None, simulate: bool) -> str:
    packages = {
        f"{found.name} {found.version}"
        for found in metadata.distributions()
        if VERSIONS.match(found.name or "")
    }
    query = ("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
    facts = {
        "Device": "SIMULATED: no GPU ran anything" if simulate else first_line_of(*query),
        "Commit": first_line_of("git", "describe", "--always", "--dirty"),
        "Python": f"{platform.python_version()} on {platform.machine()}",
        "Packages": ", ".join(sorted(packages)),
    }
    if header:
        facts["dlpack.h"] = f"{'.'.join(map(str, header_version(header)))}, {header}"
    return "".join(f"- {name}: {value}\n" for name, value in facts.items())


def tally(step: Step) -> str:
    outcomes = {result["test"]: result["outcome"] for result in step.results}
    counts = collections.Counter(outcomes.values())
    return ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))


def details(step: Step) -> str:
    failures = (result for result in step.results if result["outcome"] == "failed")
    return "\n\n".join(
        [step.output.strip(), *(f"FAILED {f['test']}\n{f['why']}" for f in failures)]
    )


def render(facts: str, steps: list[Step]) -> str:
    rows = "".join(f"| {s.name} | {s.outcome} | {tally(s)} | {s.seconds:.0f} |\n" for s in steps)
    logs = "".join(f"\n## {s.name}\n\n```\n{details(s)}\n```\n" for s in steps if details(s))
    heading = "| step | outcome | tests | seconds |\n|---|---|---|---|"
    return f"# GPU check\n\n{facts}\n{heading}\n{rows}{logs}"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"some of {', '.join(STEPS)} (default: all)")
    parser.add_argument("--simulate", action="store_true", help="rehearse with no GPU")
    parser.add_argument("--installed", action="store_true", help="check this Python's own interop")
    parser.add_argument("--minutes", type=float, default=8, help="the limit for all the steps")
    parser.add_argument("--workers", type=int, help="how many processes run the tests")
    parser.add_argument("--model", help="the demo's checkpoint (default: a generated one)")
    parser.add_argument("--dlpack", type=Path, help="a dlpack.h of version 1.3 or later")
    parser.add_argument("--work", type=Path, default=ROOT / "build/gpu-check")
    parser.add_argument("--report", type=Path, help="by default, report.md in the work folder")
    options = parser.parse_args()
    if unknown := set(options.steps) - set(STEPS):
        parser.error(f"there is no step {min(unknown)!r}; choose from {', '.join(STEPS)}")
    if options.model and Path(options.model).exists():
        options.model = Path(options.model).resolve()
    options.work = options.work.resolve()
    options.workers = options.workers or default_workers(options.simulate)
    return options


def main() -> int:
    start, options = time.monotonic(), parse_options()
    # A virtual environment's cmake and ninja are found even if it has not been activated.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    check_tools(builds=not options.installed)
    work, header = options.work, None if options.installed else find_header(options.dlpack)
    stage = prepare_stage(work, header) if header else ROOT
    sitecustomize = "" if options.installed else HIDE_INSTALL
    if options.simulate:
        sitecustomize += hide_unlisted(*(["huggingface_hub"] if options.model else []))
    environment = environment_for(stage, work / "site", sitecustomize)
    facts, report = describe(header, options.simulate), options.report or work / "report.md"
    report.parent.mkdir(parents=True, exist_ok=True)

    steps = plan(options, stage)
    for index, step in enumerate(steps):
        left = start + 60 * options.minutes - time.monotonic()
        run(step, stage, work, environment, limit_for(steps[index:], left))
        summary = ", ".join(filter(None, [tally(step), f"{step.seconds:.0f} s"]))
        print(f"{step.name}: {step.outcome} ({summary})", flush=True)
        report.write_text(render(facts, steps))  # So that even an interrupted run leaves one.
        if step.outcome != "passed":
            print(details(step)[-3000:], flush=True)
            if not step.share:
                break
    print(f"The report is {report}")
    return int(any(step.outcome != "passed" for step in steps))


if __name__ == "__main__":
    sys.exit(main())
