"""The examples in the docs that use a GPU, under torch's CUDA build."""

import pytest

from tests.test_docs import SIMULATOR, check_programs, pages_to_run, programs_in


@pytest.mark.simulator
@pages_to_run(on_gpu=True)
def test_the_examples_run(page, tmp_path):
    check_programs(programs_in(page, on_gpu=True), tmp_path, SIMULATOR)
