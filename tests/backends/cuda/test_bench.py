"""`python -m interop bench` runs every trial on each device. Simulated speeds mean nothing."""

import json
import os

import cupy
import pytest

import interop
from interop.__main__ import main
from interop.bench import command, gpu_trials, hardware, timing
from interop.bench.cases import COMMON, INDEXED, PLAIN
from interop.bench.gpu_timing import Stopwatch
from interop.bench.loads import LOADS
from tests import cudasim

PAGEABLE = ["pageable upload", "pageable download"]
PINNED = ["pinned upload", "pinned download", "pinned, both ways"]


@pytest.fixture(autouse=True)
def a_short_run(monkeypatch):
    monkeypatch.setattr(timing, "ROUNDS", 1)
    monkeypatch.setattr(command, "PASSES", 1)
    monkeypatch.setattr(gpu_trials, "MOST_REPEATS", 2)


@pytest.fixture
def bench(tmp_path):
    """Runs the command on the first GPU, and gives what it saved."""

    def run(*cases):
        options = ["--device=cuda", "--sizes=4K", f"--json={tmp_path / 'a.json'}"]
        main(["bench", *options, *(f"--case={case}" for case in cases)])
        return json.loads((tmp_path / "a.json").read_text())

    return run


@pytest.mark.needs("matplotlib")
def test_each_gpu_gets_transfers_peer_copies_and_every_case(tmp_path, capsys):
    data, picture = tmp_path / "a.json", tmp_path / "a.svg"
    main(["bench", "--sizes", "4K", "--json", str(data), "--plot", str(picture)])
    table, report = capsys.readouterr().out, json.loads(data.read_text())
    gpus = [f"cuda:{ordinal}" for ordinal in range(cupy.cuda.runtime.getDeviceCount())]
    assert list(report["devices"]) == ["cpu", *gpus]
    for gpu in gpus:
        peers = [f"peer copy to {peer}" for peer in gpus if peer != gpu]
        peers += [f"peer copy with {peer}, both ways" for peer in gpus[gpus.index(gpu) + 1 :]]
        kernels = [case.kind for case in (PLAIN, *COMMON, *INDEXED)]
        rows = {row["case"]: row for row in report["results"] if row["device"] == gpu}
        assert set(rows) == {*PAGEABLE, *PINNED, *peers, *LOADS, *kernels}
        by_host = {case for case, row in rows.items() if row["device_seconds"] is None}
        assert by_host == {*PAGEABLE, *LOADS}
        assert report["hardware"][gpu] in table
        assert f"{gpu}: {report['devices'][gpu]}" in table
        assert gpu in picture.read_text()
    assert cupy.cuda.Device().id == 0


def test_one_gpu_can_be_chosen_with_a_case_of_ones_own(tmp_path):
    own = "shape=16,16 axes=1,0"
    main(["bench", "--device", "cuda", "--case", own, "--json", str(tmp_path / "a.json")])
    report = json.loads((tmp_path / "a.json").read_text())
    assert [(row["device"], row["case"]) for row in report["results"]] == [("cuda:0", own)]
    assert list(report["devices"]) == ["cuda:0"] and "cupy" in report["versions"]


def test_the_figures_of_a_row_agree(bench):
    for row in bench("plain", "pinned")["results"]:
        moved = 4096 if row["case"] in PINNED[:2] else 8192
        assert row["gb_per_s"] == pytest.approx(moved / row["device_seconds"] / 1e9)
        if row["peak_gb_per_s"]:
            assert row["share_of_peak"] == row["cold"]["gb_per_s"] / row["peak_gb_per_s"]


def test_a_copy_that_waits_goes_by_the_hosts_clock(bench, monkeypatch):
    def waiting(dst, src, *, stream, non_blocking):
        interop.copy(dst, src, stream=stream)
        stream.synchronize()

    monkeypatch.setattr(gpu_trials, "copy", waiting)
    (row,) = bench("plain")["results"]
    assert row["device_seconds"] is None and row["gb_per_s"] > 0


def test_more_gathers_than_there_are_staging_chunks_still_go_by_the_devices(bench, monkeypatch):
    monkeypatch.setattr(gpu_trials, "MOST_REPEATS", 16)
    repeats, by_device = [], Stopwatch.by_device
    monkeypatch.setattr(
        Stopwatch, "by_device", lambda *a, cold: repeats.append(a[2]) or by_device(*a, cold=cold)
    )
    (row,) = bench("shape=1024,1 gather=1024")["results"]
    assert repeats[:2] == [16, 4] and row["device_seconds"]


@pytest.mark.parametrize(
    "case", ["plain", "transpose uint8", "scatter", *PAGEABLE, *PINNED], ids=str
)
def test_a_copy_that_does_nothing_is_noticed(case, bench, monkeypatch, capsys):
    def idle_when_timed(dst, src, **options):
        if not options:
            interop.copy(dst, src)

    monkeypatch.setattr(gpu_trials, "copy", idle_when_timed)
    monkeypatch.setattr(cupy.cuda, "get_elapsed_time", lambda start, end: 1.0)
    with pytest.raises(SystemExit):
        bench(case)
    assert "4 KiB: the copy gave wrong values" in capsys.readouterr().err


@pytest.mark.simulator
@pytest.mark.parametrize("other", ["pinned", "cuda:1"])
@pytest.mark.parametrize("lanes", ["apart", "shared"])
def test_neither_direction_waits_for_the_other(other, lanes, monkeypatch):
    """The simulator runs only what is waited for. Shared lanes show that this test can fail."""
    if lanes == "shared":
        stream = gpu_trials._stream
        monkeypatch.setattr(gpu_trials, "_stream", lambda lane, ordinal: stream(0, ordinal))
    streams, first_was_run = [], []

    def noting(dst, src, **options):
        interop.copy(dst, src, **options)
        streams.append(options.get("stream"))

    def race(watch, ours, *others, **options):
        watch.finish()
        ours()
        streams[-1].synchronize()
        first_was_run.append(streams[-2].done)
        return [None] * 4

    monkeypatch.setattr(gpu_trials, "copy", noting)
    monkeypatch.setattr(gpu_trials, "_race", race)
    gpu_trials.transfer("cuda:0", [("cuda:0", other), (other, "cuda:0")], 4096, True)
    assert first_was_run == [lanes == "shared"]


@pytest.fixture
def slot(tmp_path, monkeypatch):
    """What Linux shows of the first GPU."""
    folder = tmp_path / "pci" / hardware.read_hardware(0).bus_id
    folder.mkdir(parents=True)
    monkeypatch.setattr(hardware, "PCI_DEVICES", folder.parent)

    def write(**files):
        for name, text in files.items():
            (folder / name).write_text(f"{text}\n")

    write(current_link_speed="16.0 GT/s PCIe", current_link_width=8, numa_node=1)
    write(max_link_speed="32.0 GT/s PCIe", max_link_width=16)
    return write


@pytest.mark.simulator
def test_each_row_has_the_peak_of_what_carries_it(bench, slot):
    report = bench("plain", "pinned", "pageable upload", "load a")
    assert report["hardware"]["cuda:0"] == (
        "memory 256 GB/s; L2 cache 1 MiB; PCIe 4.0 x8, 15.8 GB/s each way (the GPU supports "
        "PCIe 5.0 x16); bus ID 0000:f0:00.0; NUMA node 1"
    )
    peaks = [row["peak_gb_per_s"] for row in report["results"]]
    assert peaks == pytest.approx([256, 15.754, 15.754, 31.508, 15.754, None], abs=1e-3)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("speed", "width", "gb_per_s"),
    [
        ("2.5 GT/s PCIe", 16, 4),
        ("8 GT/s", 16, 15.754),
        ("32.0 GT/s PCIe", 16, 63.015),
        ("64.0 GT/s PCIe", 16, 121),
        ("Unknown", 16, None),
        ("16.0 GT/s PCIe", 63, None),
        ("16.0 GT/s PCIe", 0, None),
    ],
)
def test_a_link_carries_what_its_standard_says(speed, width, gb_per_s, slot):
    slot(current_link_speed=speed, current_link_width=width, numa_node=-1)
    found = hardware.read_hardware(0)
    assert found.link_gb_per_s == pytest.approx(gb_per_s, abs=1e-3)
    assert str(found).endswith("NUMA node unknown")


@pytest.mark.simulator
def test_the_link_is_reported_as_it_was_when_busy(bench, slot, monkeypatch):
    speeds, race = iter(["2.5 GT/s", "16.0 GT/s", "2.5 GT/s"]), gpu_trials._race
    monkeypatch.setattr(command, "PASSES", 3)
    monkeypatch.setattr(
        gpu_trials, "_race", lambda *a, **k: slot(current_link_speed=next(speeds)) or race(*a, **k)
    )
    report = bench("pinned upload")
    assert "PCIe 4.0 x8" in report["hardware"]["cuda:0"]
    assert round(report["results"][0]["peak_gb_per_s"]) == 16


@pytest.mark.simulator
@pytest.mark.parametrize("is_allowed", [True, False])
def test_pinned_memory_is_new_and_made_on_the_gpus_node(is_allowed, bench, slot, monkeypatch):
    allowed, seen = os.sched_getaffinity(0), []
    slot(local_cpulist=f"{max(allowed)},9000-9001" if is_allowed else "9000-9001")

    def noting(*arguments, device):
        before = cudasim.count("cuMemHostAlloc")
        tensor = interop.empty(*arguments, device=device)
        if device == "pinned":
            seen.append((os.sched_getaffinity(0), cudasim.count("cuMemHostAlloc") - before))
        return tensor

    monkeypatch.setattr(gpu_trials, "empty", noting)
    bench("pinned upload", "pinned download")
    assert seen == [({max(allowed)} if is_allowed else allowed, 1)] * 2
    assert os.sched_getaffinity(0) == allowed
