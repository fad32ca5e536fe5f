"""Runs the kernels' tests with their source built under AddressSanitizer and UBSan.

python -m tests.backends.cuda_kernels.sanitized [pytest options]
"""

import os
import sys

from tests.cudasim.device import sanitizer_environment

TESTS = ["kernels", "kernel_casts", "launch", "batches", "fused", "fused_layouts"]

if __name__ == "__main__":
    # A sanitizer ends the process, so its report must not sit in pytest's capture.
    pytest = [sys.executable, "-m", "pytest", "--capture=sys", *sys.argv[1:]]
    files = [f"tests/backends/cuda/test_{name}.py" for name in TESTS]
    os.execve(sys.executable, pytest + files, os.environ | sanitizer_environment())
