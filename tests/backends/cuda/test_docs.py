"""The pages that use a GPU, under torch's CUDA build."""

import functools
import os

import pytest

from tests.support import ROOT, run_script
from tests.test_docs import check_examples


@pytest.mark.simulator
@pytest.mark.needs("tensorflow")  # Which stands for all that the pages' other examples import.
@pytest.mark.parametrize("page", ["cuda.md", "recipes.md"])
def test_the_examples_run(page):
    # The examples compute with JAX, whose kernels do nothing on the simulator.
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    check_examples(ROOT / "docs" / page, functools.partial(run_script, environment=environment))
