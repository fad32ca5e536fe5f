"""Tests wheels against other versions of Python, NumPy and the frameworks.

Each stack of frameworks runs the exchange matrix. The newest stack is whatever has been released
by today, and runs every test that leans on a framework. Each interpreter builds a wheel, and runs
the tests that need no framework. The oldest one gets the oldest NumPy and ml_dtypes that we allow.
"""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from tools.check_install import PYPROJECT, ROOT, run

WHEELS = PYPROJECT["tool"]["cibuildwheel"]
STACKS = ("oldest", "middle", "newest")
STACK_TESTS = [
    f"tests/frameworks/{name}.py"
    for name in (
        "test_matrix",
        "test_versions",
        "test_probes",
        "pyarrow/test_tables",
        "torch/test_storage",
        "torch/test_autograd",
    )
]
NEWEST_TESTS = [
    f"tests/{name}"
    for name in ("frameworks", "api", "routing", "ops", "checkpoint", "sharding", "transfer")
]


def unpinned(group: str) -> list[str]:
    """The requirements of a dependency group, without their exact versions."""
    found = []
    for entry in PYPROJECT["dependency-groups"][group]:
        if isinstance(entry, dict):
            found += unpinned(entry["include-group"])
        else:
            found.append(re.sub(r"==[\d.]+", "", entry, count=1))
    return list(dict.fromkeys(found))


def run_tests(python: Path, arguments: list[str]) -> None:
    # Beside the checkout's sources, the tests would import those and not the wheel.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part in ("tests", "examples"):
            shutil.copytree(ROOT / part, folder / part)
        shutil.copy(ROOT / "pyproject.toml", folder)
        run(python, *arguments, cwd=folder)


def check_interpreter(interpreter: str) -> None:
    version = subprocess.check_output([interpreter, "--version"], text=True).split()[1]
    is_oldest = version.startswith(PYPROJECT["project"]["requires-python"].lstrip(">=") + ".")
    dependencies = PYPROJECT["project"]["dependencies"] if is_oldest else []
    requirements = [requirement.replace(">=", "==") for requirement in dependencies]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(interpreter, "-m", "venv", "env", cwd=folder)
        python = folder / "env/bin/python"
        tools = WHEELS["test-requires"]
        run(python, "-m", "pip", "install", "--quiet", ROOT, *requirements, *tools, cwd=folder)
        run_tests(python, shlex.split(WHEELS["test-command"])[1:])


def check_stack(stack: str, wheel: Path, folder: Path) -> None:
    """The environment is kept, since it takes several gigabytes to download."""
    python = folder / stack / "bin/python"
    if not python.exists():
        venv.create(folder / stack, symlinks=True)
    install = (sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-compile")
    is_newest = stack == "newest"
    packages = ("--upgrade", *unpinned("test")) if is_newest else ("--group", f"stack-{stack}")
    run(*install, *packages, cwd=ROOT)
    run(*install, "--force-reinstall", "--no-deps", wheel, cwd=ROOT)
    run(python, "-m", "interop", "info", cwd=folder)
    tests = NEWEST_TESTS if is_newest else STACK_TESTS
    # One library that a new release has broken should not hide how the others fare.
    run_tests(python, ["-m", "pytest", "-q", "--continue-on-collection-errors", *tests])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path, help="one for this interpreter, for the stacks")
    parser.add_argument("--stacks", nargs="*", choices=STACKS, default=STACKS)
    parser.add_argument("--pythons", nargs="*", default=[])
    parser.add_argument("--folder", type=Path, default=ROOT / "build/stacks")
    options = parser.parse_args()
    if missing := [name for name in options.pythons if not shutil.which(name)]:
        sys.exit(f"{', '.join(missing)} cannot be found; list those that you have in PYTHONS")
    for stack in options.stacks:
        print(f"==> The {stack} stack", flush=True)
        check_stack(stack, options.wheel.resolve(), options.folder.resolve())
    for interpreter in options.pythons:
        print(f"==> {interpreter}", flush=True)
        check_interpreter(interpreter)


if __name__ == "__main__":
    main()
