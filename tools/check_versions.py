"""Builds a wheel for each interpreter named, and runs the tests that need no framework on it.

The first interpreter gets the oldest NumPy and ml_dtypes that the package allows.
"""

import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from tools.check_install import ROOT, run

TESTS = [
    "tests/core",
    "tests/dlpack",
    "tests/memory",
    "tests/routing/test_convert.py",
    "tests/copying/test_copy.py",
    "tests/copying/test_sub_byte.py",
]


def check(interpreter: str, requirements: list[str]) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(interpreter, "-m", "venv", "env", cwd=folder)
        python = folder / "env/bin/python"
        tools = ("pytest", "hypothesis", "apache-tvm-ffi")
        run(python, "-m", "pip", "install", "--quiet", ROOT, *requirements, *tools, cwd=folder)
        # Beside the checkout's sources, the tests would import those and not the wheel.
        shutil.copytree(ROOT / "tests", folder / "tests")
        shutil.copy(ROOT / "pyproject.toml", folder)
        run(python, "-m", "pytest", "-q", *TESTS, cwd=folder)


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    oldest = [requirement.replace(">=", "==") for requirement in project["dependencies"]]
    for index, interpreter in enumerate(sys.argv[1:]):
        check(interpreter, [] if index else oldest)


if __name__ == "__main__":
    main()
