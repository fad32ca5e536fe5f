"""Tests wheels against other versions of Python, NumPy and the frameworks.

Each stack of frameworks runs the exchange matrix. Each interpreter runs the tests that need no
framework, and the first gets the oldest NumPy and ml_dtypes that the package allows.
"""

import argparse
import shlex
import shutil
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


def run_tests(python: Path, arguments: list[str]) -> None:
    # Beside the checkout's sources, the tests would import those and not the wheel.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(ROOT / "tests", folder / "tests")
        shutil.copy(ROOT / "pyproject.toml", folder)
        run(python, *arguments, cwd=folder)


def check_interpreter(interpreter: str, requirements: list[str]) -> None:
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
    run(*install, "--group", f"stack-{stack}", cwd=ROOT)
    run(*install, "--force-reinstall", "--no-deps", wheel, cwd=ROOT)
    run_tests(python, ["-m", "pytest", "-q", *STACK_TESTS])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path, help="one for this interpreter, for the stacks")
    parser.add_argument("--stacks", nargs="*", choices=STACKS, default=STACKS)
    parser.add_argument("--pythons", nargs="*", default=[])
    parser.add_argument("--folder", type=Path, default=ROOT / "build/stacks")
    options = parser.parse_args()
    for stack in options.stacks:
        print(f"==> The {stack} stack", flush=True)
        check_stack(stack, options.wheel.resolve(), options.folder.resolve())
    dependencies = PYPROJECT["project"]["dependencies"]
    oldest = [requirement.replace(">=", "==") for requirement in dependencies]
    for index, interpreter in enumerate(options.pythons):
        print(f"==> {interpreter}", flush=True)
        check_interpreter(interpreter, [] if index else oldest)


if __name__ == "__main__":
    main()
