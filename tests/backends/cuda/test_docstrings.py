"""The docstrings' examples that need a GPU."""

import pytest

from interop.backends.cuda.kernels import warming
from tests.docstrings import NEEDS_A_GPU, PUBLIC, docstring_of, run_examples


@pytest.mark.parametrize("name", [name for name in PUBLIC if NEEDS_A_GPU in docstring_of(name)])
def test_an_example_is_true(name, monkeypatch, tmp_path):
    if name == "interop.warm_up":
        # All the kernels would take minutes on the simulator.
        monkeypatch.setattr(warming, "expressions_for", lambda *_: ["interop::cuda::zero"])
        monkeypatch.setenv("INTEROP_CACHE_DIR", str(tmp_path))
    run_examples(name)
