"""Each example compares its losses with those of a framework alone, and then prints them."""

import re
import runpy

import pytest

from tests.support import ROOT


@pytest.mark.parametrize(("name", "runs"), [("rmsnorm.py", 2), ("flax_in_torch.py", 1)])
def test_an_example_trains(name, runs, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    losses = re.findall(r"fell from ([\d.]+) to ([\d.]+)", capsys.readouterr().out)
    assert len(losses) == runs and all(float(last) < float(first) / 2 for first, last in losses)
