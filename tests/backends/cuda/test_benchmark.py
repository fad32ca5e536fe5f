"""The GPU benchmark runs to its end, and its checks can fail."""

import pytest

from benchmarks import gpu_copy
from benchmarks.gpu_report import OURS, Report


@pytest.mark.simulator
def test_a_rehearsal_reaches_every_target_and_claims_none(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["gpu_copy", "--quick"])
    monkeypatch.setenv("CUPY_CACHE_IN_MEMORY", "1")
    gpu_copy.main()
    targets = [line for line in capsys.readouterr().out.splitlines() if ": at least " in line]
    assert len(targets) == 10
    assert all(line.endswith(("only rehearsed", "not measured")) for line in targets)


def test_a_wrong_result_drops_a_peer_and_ends_the_run_if_it_is_ours():
    report = Report(rehearsal=True)
    makers = {OURS: lambda: lambda: True, "torch": lambda: lambda: False}
    assert list(report.verified(makers, bool)) == [OURS]
    assert "wrong result" in report.unavailable["torch"]
    with pytest.raises(AssertionError, match="wrong result"):
        report.verified({OURS: makers["torch"]}, bool)
