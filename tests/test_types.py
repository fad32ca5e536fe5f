"""What a type checker tells a caller, and that it is true."""

import ast
import shutil
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import interop
from tests.support import ROOT, try_python

PROGRAM = Path(__file__).with_name("typed_program.py")
# As much of torch as the program needs, since mypy takes half a minute to read it all.
TORCH = {
    "__init__.pyi": """
from . import nn as nn
class Tensor:
    def __dlpack__(self, *, stream: int | None = None) -> object: ...
    def untyped_storage(self) -> object: ...
""",
    "nn.pyi": "from . import Tensor\nclass Parameter(Tensor): ...\n",
    "py.typed": "",
}


def test_mypy_knows_each_result_with_only_one_framework_installed(tmp_path):
    venv.create(tmp_path, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path}))
    shutil.copytree(ROOT / "interop", packages / "interop", ignore=shutil.ignore_patterns("*.pyc"))
    (packages / "numpy").symlink_to(Path(np.__file__).parent)
    (packages / "torch").mkdir()
    for name, text in TORCH.items():
        (packages / "torch" / name).write_text(text)
    program = ast.parse(PROGRAM.read_text())
    program.body = [part for part in program.body if "jax" not in ast.unparse(part)]
    mistake = "convert(np.ones(2), 'torch').no_such"
    (tmp_path / "program.py").write_text(f"{ast.unparse(program)}\n{mistake}\n")

    options = ["--strict", "--config-file=", f"--python-executable={tmp_path / 'bin/python'}"]
    options += ["--cache-dir=/dev/null", tmp_path / "program.py"]
    done = try_python("-m", "mypy", *options, cwd=tmp_path)
    errors = [line for line in done.stdout.splitlines() if ": error: " in line]
    assert len(errors) == 1 and "no_such" in errors[0], done.stdout + done.stderr


def promised_classes():
    for function in ast.parse((ROOT / "interop/api/native.pyi").read_text()).body:
        if getattr(function, "name", "") == "convert" and len(function.args.args) == 2:
            target = function.args.args[1].annotation
            if isinstance(target, ast.Subscript) and target.slice.value != "cupy":
                yield target.slice.value, ast.unparse(function.returns)


@pytest.mark.parametrize(("target", "annotation"), list(promised_classes()))
def test_a_result_has_the_class_that_the_stub_gives(target, annotation):
    package, _, name = annotation.partition(".")
    ours = {"NDArray[Any]": np.ndarray, "Tensor": interop.Tensor}
    promised = ours.get(annotation) or getattr(__import__(package), name)
    array = np.ones(2, np.float32)
    for source in (array, interop.scaled(array, 2), pa.array(array), pa.Tensor.from_numpy(array)):
        assert isinstance(interop.convert(source, target), promised)
