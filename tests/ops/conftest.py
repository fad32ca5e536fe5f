import pytest

from tests.ops.kernels import MODES


@pytest.fixture(params=MODES)
def mode(request):
    return MODES[request.param]
