"""Installs a wheel, and the committed tree from a git URL, and uses each outside the checkout."""

import argparse
import os
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
USE = """
import sys
import numpy as np
import interop

assert interop.__file__.startswith(sys.prefix), interop.__file__
source = np.arange(600 * 700, dtype=np.float32).reshape(600, 700)
result = interop.convert({"w": source.T}, "numpy", dtype="bfloat16")["w"]
assert (result == source.T.astype(result.dtype)).all()
destination = interop.empty((700, 600), "float64")
interop.copy(destination, source.T)
assert (np.from_dlpack(destination) == source.T).all()
"""


def run(*command: object, cwd: Path) -> None:
    subprocess.run([str(word) for word in command], cwd=cwd, check=True)


def check_contents(wheel: Path) -> None:
    names = zipfile.ZipFile(wheel).namelist()
    packages = {name.partition("/")[0] for name in names if ".dist-info/" not in name}
    if packages != {"interop"} or not any(name.endswith(".cu") for name in names):
        sys.exit(f"the wheel must hold only interop, with its CUDA sources, but holds {names}")


def check_tag(wheel: Path) -> None:
    if "manylinux" not in wheel.name:
        sys.exit(f"{wheel.name} cannot be published")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path, help="one that `make wheel` built from the sdist")
    wheel = parser.parse_args().wheel.resolve()
    check_tag(wheel)
    check_contents(wheel)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        venv.create(folder / "env", symlinks=True)
        python = folder / "env/bin/python"
        pip = (sys.executable, "-m", "pip", "--python", python, "--quiet")

        # With the checkout's tools and build folder, the isolated build finds its cached work.
        (folder / "tools.txt").write_text("\n".join(PYPROJECT["dependency-groups"]["build"]))
        install = (*pip, "install", "--no-compile", "--build-constraint", "tools.txt")
        os.environ["SKBUILD_BUILD_DIR"] = "build/wheel"
        run("git", "clone", "--quiet", ROOT, "clone", cwd=folder)

        def install_and_use(source: object) -> None:
            run(*install, source, cwd=folder)
            run(python, "-c", USE, cwd=folder)
            run(python, "-m", "interop", "info", cwd=folder)

        install_and_use(f"git+{(folder / 'clone').as_uri()}")
        run(*pip, "uninstall", "--yes", "tensor-interop", cwd=folder)
        install_and_use(wheel)

        # The demo's frameworks are this environment's. Its editable install does not come along.
        (packages,) = folder.glob("env/lib/*/site-packages")
        (packages / "frameworks.pth").write_text(sysconfig.get_path("purelib"))
        run(python, ROOT / "examples/checkpoint_demo.py", cwd=folder)
    print("The git URL and the sdist's wheel install, convert and copy. The wheel runs the demo.")


if __name__ == "__main__":
    main()
