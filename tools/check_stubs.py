"""Runs stubtest on the Cython modules. The CUDA ones need a driver to load, so it is simulated."""

import re
import sys
import tempfile
from pathlib import Path

from mypy import stubtest

from tests import cudasim

# Cython's own names, and C slots, which have no signature or, before Python 3.12, no method.
UNCHECKABLE = [r".*\.__(test|pyx_capi)__", r".*\.__(init|buffer|release_buffer)__"]


def main() -> int:
    cudasim.install()
    # A Python module is its own stub.
    python_members = [
        re.escape(".".join(path.with_suffix("").parts).removesuffix(".__init__")) + r"\..*"
        for path in Path("interop").rglob("*.py")
        if path.stem != "__init__" or not any(path.parent.rglob("*.pyx"))
    ]
    with tempfile.NamedTemporaryFile("w") as allowed:
        print(*UNCHECKABLE, *python_members, sep="\n", file=allowed, flush=True)
        options = ["--allowlist", allowed.name, "--ignore-unused-allowlist", "--concise"]
        options += ["--mypy-config-file", "pyproject.toml", "interop"]
        return stubtest.test_stubs(stubtest.parse_options(options))


if __name__ == "__main__":
    sys.exit(main())
