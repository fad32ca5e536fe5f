import pytest

from interop.backends.cpu import native


@pytest.fixture(autouse=True)
def restored_engine():
    """Three threads on any machine, so that large copies are always shared out."""
    threads, instructions, tuning = native.num_threads(), native.instruction_set(), native.tuning()
    native.set_num_threads(3)
    yield
    native.set_num_threads(threads)
    native.select_instruction_set(instructions)
    native.select_tuning(tuning)


@pytest.fixture(params=native.tunings())
def each_tuning(request, restored_engine):
    native.select_tuning(request.param)
