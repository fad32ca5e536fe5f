"""`python -m interop bench` runs every trial on each device. Simulated speeds mean nothing."""

import json

import pytest

from interop.__main__ import main
from interop.bench import command, trials
from interop.bench.cases import COMMON, INDEXED, PLAIN

TRANSFERS = [
    f"{memory} {way}" for memory in ("pinned", "pageable") for way in ("upload", "download")
]


@pytest.fixture(autouse=True)
def a_short_run(monkeypatch):
    monkeypatch.setattr(trials, "ROUNDS", 1)
    monkeypatch.setattr(command, "PASSES", 1)


@pytest.mark.needs("matplotlib")
def test_each_gpu_gets_transfers_peer_copies_and_every_case(tmp_path, capsys):
    import cupy

    data, picture = tmp_path / "a.json", tmp_path / "a.svg"
    main(["bench", "--sizes", "4K", "--json", str(data), "--plot", str(picture)])
    table, report = capsys.readouterr().out, json.loads(data.read_text())
    gpus = [f"cuda:{ordinal}" for ordinal in range(cupy.cuda.runtime.getDeviceCount())]
    assert list(report["devices"]) == ["cpu", *gpus]
    for gpu in gpus:
        peers = [f"peer copy to {peer}" for peer in gpus if peer != gpu]
        cases = {row["case"] for row in report["results"] if row["device"] == gpu}
        assert cases == {
            *TRANSFERS,
            *peers,
            *trials.LOADS,
            *(c.kind for c in (PLAIN, *COMMON, *INDEXED)),
        }
        assert f"{gpu}: {report['devices'][gpu]}" in table
        assert gpu in picture.read_text()
    assert cupy.cuda.Device().id == 0


def test_one_gpu_can_be_chosen_with_a_case_of_ones_own(tmp_path):
    own = "shape=16,16 axes=1,0"
    main(["bench", "--device", "cuda", "--case", own, "--json", str(tmp_path / "a.json")])
    report = json.loads((tmp_path / "a.json").read_text())
    assert [(row["device"], row["case"]) for row in report["results"]] == [("cuda:0", own)]
    assert list(report["devices"]) == ["cuda:0"] and "cupy" in report["versions"]
