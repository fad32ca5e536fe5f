"""Builds a wheel for each interpreter named, and runs the tests that need no framework on it.

The first interpreter gets the oldest NumPy and ml_dtypes that the package allows.
"""

import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from tools.check_install import PYPROJECT, ROOT, run

WHEELS = PYPROJECT["tool"]["cibuildwheel"]


def check(interpreter: str, requirements: list[str]) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(interpreter, "-m", "venv", "env", cwd=folder)
        python = folder / "env/bin/python"
        tools = WHEELS["test-requires"]
        run(python, "-m", "pip", "install", "--quiet", ROOT, *requirements, *tools, cwd=folder)
        # Beside the checkout's sources, the tests would import those and not the wheel.
        shutil.copytree(ROOT / "tests", folder / "tests")
        shutil.copy(ROOT / "pyproject.toml", folder)
        run(python, *shlex.split(WHEELS["test-command"])[1:], cwd=folder)


def main() -> None:
    dependencies = PYPROJECT["project"]["dependencies"]
    oldest = [requirement.replace(">=", "==") for requirement in dependencies]
    for index, interpreter in enumerate(sys.argv[1:]):
        check(interpreter, [] if index else oldest)


if __name__ == "__main__":
    main()
