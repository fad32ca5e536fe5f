import json
from importlib.metadata import version

import pytest

from tests.support import run_python

CONSUMERS = ("numpy", "torch", "jax", "tensorflow", "pyarrow", "onnxruntime")


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_every_cell_is_right_or_refused_for_its_dtype(consumer):
    report = json.loads(run_python("-m", "tests.frameworks.matrix", consumer))
    assert report["failures"] == []
    assert sum(report["counts"].values()) > 3000
    # ONNX Runtime 1.20 shares only its own values.
    has_no_dlpack = consumer == "onnxruntime" and version(consumer).startswith("1.20.")
    assert report["counts"]["shared"] > (100 if has_no_dlpack else 500)
    assert report["counts"]["copied"] > 500
    # Arrow needs the fewest: its 11 dtypes reversed, and the 9 wide ones swapped or in records.
    assert report["counts"]["copy required"] >= 11 + 2 * 9
