import pytest

from tests.support import run_python

COUNT = 10**5  # Enough to show a leak of the smallest block. `make soak` runs a million.


@pytest.mark.parametrize("framework", ["torch", "pyarrow", "onnxruntime", "jax", "tensorflow"])
def test_many_exchanges_each_way_leave_memory_and_references_flat(framework):
    run_python("-m", "tests.frameworks.leaks", framework, str(COUNT))
