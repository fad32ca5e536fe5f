"""`python -m interop bench`. No test here depends on how fast anything is."""

import json
import sys
import tempfile
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import interop
from interop.__main__ import main
from interop.bench import command, report, trials
from interop.bench.cases import COMMON, INDEXED, PLAIN
from interop.bench.loads import LOADS
from interop.bench.results import GpuFigures, Run, Speed
from tests.support import run_script

KINDS = [case.kind for case in (PLAIN, *COMMON, *INDEXED)] + list(LOADS)


@pytest.fixture(autouse=True)
def a_short_run_with_no_gpus(monkeypatch):
    monkeypatch.setattr(command, "find_gpus", dict)
    monkeypatch.setattr(command, "PASSES", 2)


def test_the_table_the_json_and_the_plot_agree(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    data, picture = tmp_path / "a.json", tmp_path / "a.png"
    main(["bench", "--sizes", "64KiB,4k", "--json", str(data), "--plot", str(picture)])
    table, progress = capsys.readouterr()
    assert set(tmp_path.iterdir()) == {data, picture}
    saved = json.loads(data.read_text())
    assert datetime.now(UTC) - datetime.fromisoformat(saved["date"]) < timedelta(hours=1)
    assert saved["versions"]["interop"] == interop.__version__
    assert saved["versions"]["numpy"] == np.__version__
    rows = saved["results"]
    assert [(row["device"], row["case"], row["size"]) for row in rows] == [
        ("cpu", kind, size) for kind in KINDS for size in (4096, 65536)
    ]
    assert table.splitlines()[1].split() == ["4", "KiB", "64", "KiB"]
    for line, *pair in zip(table.splitlines()[2:], rows[::2], rows[1::2], strict=False):
        assert line.startswith(pair[0]["case"])
        cells = line.split()[-6:]
        for row, (speed, spread, share) in zip(pair, (cells[:3], cells[3:]), strict=True):
            assert float(speed) == pytest.approx(row["gb_per_s"], abs=0.051)
            assert (spread, share) == (f"±{row['spread']:.0%}", f"{row['share']:.2f}")
    for row in rows:
        assert row["share"] == pytest.approx(row["gb_per_s"] / row["roof_gb_per_s"])
        assert row["low_gb_per_s"] <= row["gb_per_s"] <= row["high_gb_per_s"]
        assert row["case"] in progress
    with Image.open(picture) as image:
        assert image.format == "PNG"


def test_it_needs_no_peer_and_no_plotting_library():
    table = run_script("""
        import runpy, sys
        sys.modules.update(dict.fromkeys(["torch", "jax", "tensorflow", "cupy", "matplotlib"]))
        sys.argv = ["interop", "bench", "--sizes", "1K", "--threads", "3"]
        runpy.run_module("interop", run_name="__main__")
    """)
    assert "threads: 3" in table
    assert all(kind in table for kind in KINDS)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--sizes", "12"], "1K or more"),
        (["--sizes", "1M,"], "'' is not a size"),
        (["--sizes", "1.5M"], "is not a size"),
        (["--sizes", "999999G"], "more than this machine has"),
        (["--device", "gpu"], "unknown device"),
        (["--device", "pinned"], "cpu or a GPU"),
        (["--device", "cuda:99"], "error: "),
        (["--case", "gather", "--case", "nothing"], "no case has 'nothing'"),
        (["--case", "dtype=int8"], "needs a shape"),
        (["--case", "shape=4,0"], "positive sizes"),
        (["--case", "shape=4,a"], "must be integers"),
        (["--case", "shape=4 shape=5"], "once at most"),
        (["--case", "shape=4 order=F"], "unexpected 'order=F'"),
        (["--case", "shape=4,4 axes=0,0"], "each of 0 to 1"),
        (["--case", "shape=4 steps=1,1"], "one for each axis"),
        (["--case", "shape=4 steps=0"], "not 0"),
        (["--case", "shape=4 to=float33"], "unknown dtype"),
        (["--case", "shape=4 dtype=string"], "string"),
        (["--case", "shape=4 dtype=complex64 to=int8"], "imaginary"),
        (["--case", "shape=8 steps=2 gather=5"], "1 to 4 rows"),
        (["--case", "shape=8 gather=1 scatter=1"], "not do both"),
        (["--case", "shape=99999999,99999999"], "more than this machine has"),
        (["--compare", "a.json", "b.json"], "No such file"),
        (["--compare", "a.json", "b.json", "--plot", "a.png"], "no other option"),
        (["--threads", "0"], "must be 1 to"),
        (["--json", "missing/a.json"], "cannot write"),
        (["--json", "."], "cannot write"),
        (["--plot", "a.txt"], "such as .png"),
    ],
)
def test_bad_options_are_refused_before_any_timing(
    arguments, complaint, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as stop:
        main(["bench", *arguments])
    table, message = capsys.readouterr()
    assert stop.value.code != 0
    assert complaint in message
    assert "[1/" not in message
    assert not table
    assert not list(tmp_path.iterdir())


def test_a_plot_without_matplotlib_names_the_extra(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib.backend_bases", None)
    with pytest.raises(SystemExit):
        main(["bench", "--plot", str(tmp_path / "a.png")])
    assert "tensor-interop[plot]" in capsys.readouterr().err


def test_only_the_chosen_cases_run_and_ones_own_keep_their_shape(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(command, "DEFAULT_SIZES", "4K")
    own = [
        "shape=5,7,3 dtype=uint8 axes=2,0,1 to=float16",
        "shape=1 dtype=bool",
        "shape=9x3 dtype=int4 steps=-2 scatter=2",
        "shape=5,5 dtype=qint8 axes=1,0",  # NumPy lacks it.
        "shape=2,2 dtype=complex128 axes=1,0",
        "shape=3 to=float8_e8m0fnu",  # It has no zero.
    ]
    chosen = [f"--case={case}" for case in (*own, "Scatter", "scatter 16")]
    main(["bench", "--device", "cpu", *chosen, "--json", str(tmp_path / "a.json")])
    cases = Run.read(tmp_path / "a.json").by_case("cpu")
    assert list(cases) == [*own, "scatter 16 KiB rows"]
    assert [size for (size,) in cases.values()] == [210, 1, 27, 25, 64, 12, 4096]
    assert capsys.readouterr().out.splitlines()[1].split() == ["210", "B"]


def test_a_wrong_value_ends_the_run_and_names_its_case(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(trials, "copy", lambda dst, src: None)
    with pytest.raises(SystemExit, match="1"):
        main(["bench", "--case=plain", "--sizes=4K", "--json", str(tmp_path / "a.json")])
    table, message = capsys.readouterr()
    assert "cpu plain copy, 4 KiB: the copy gave wrong values" in message
    assert not table and not list(tmp_path.iterdir())


def saved_run(path, version, **ranges):
    speeds = {
        ("cpu", case, 1024): Speed((low + high) / 2, low, high, 40)
        for case, (low, high) in ranges.items()
    }
    Run("2026-01-01", {"interop": version, "numpy": "2"}, {"cpu": "a CPU"}, speeds).write(path)
    return str(path)


def test_a_comparison_marks_only_what_is_beyond_the_noise(tmp_path, capsys):
    old = {"up": (9, 11), "down": (19, 21), "noisy": (5, 15), "slight": (10, 10), "gone": (1, 1)}
    new = {"up": (19, 21), "down": (9, 11), "noisy": (14, 26), "slight": (10.5, 10.5), "b": (1, 1)}
    files = saved_run(tmp_path / "old", "1", **old), saved_run(tmp_path / "new", "2", **new)
    main(["bench", "--compare", *files])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[1:10] == [
        "interop: 1 -> 2",
        "",
        "old new new/old",
        "cpu up, 1 KiB 10.0 ±10% 0.25 20.0 ±5% 0.50 2.00 faster",
        "cpu down, 1 KiB 20.0 ±5% 0.50 10.0 ±10% 0.25 0.50 slower",
        "cpu noisy, 1 KiB 10.0 ±50% 0.25 20.0 ±30% 0.50 2.00",
        "cpu slight, 1 KiB 10.0 ±0% 0.25 10.5 ±0% 0.26 1.05",
        "cpu gone, 1 KiB: only in the old run",
        "cpu b, 1 KiB: only in the new run",
    ]


# As the first release with --compare wrote it, when a GPU went by the host's clock.
RELEASED = """{"date": "2026-01-01", "versions": {}, "devices": {"cuda:0": "a GPU"}, "results": [
    {"device": "cuda:0", "case": "kernel", "size": 1024, "gb_per_s": 1, "low_gb_per_s": 1,
     "high_gb_per_s": 1, "roof_gb_per_s": 2, "spread": 0, "share": 0.5},
    {"device": "cuda:0", "case": "load", "size": 1024, "gb_per_s": 1, "low_gb_per_s": 1,
     "high_gb_per_s": 1, "roof_gb_per_s": 2, "spread": 0, "share": 0.5}]}"""


def gpu_run(cold, link):
    keys = [("cuda:0", case, 1024) for case in ("kernel", "load")]
    figures = [
        GpuFigures(Speed(cold, cold, cold, 8), 2e-6, 5e-6, 40),
        GpuFigures(Speed(4, 4, 4, 8), None, 7e-6, None),
    ]
    speeds, figures = dict.fromkeys(keys, Speed(8, 8, 8, 10)), dict(zip(keys, figures, strict=True))
    return Run("2026-01-02", {}, {"cuda:0": "a GPU"}, speeds, {"cuda:0": link}, figures)


def words_of(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_a_gpus_figures_are_printed_and_saved(tmp_path):
    run = gpu_run(4, "x16")
    assert words_of(report.table(run))[:5] == [
        "cuda:0: a GPU",
        "x16",
        "size warm cold of peak device µs host µs",
        "kernel 1 KiB 8.0 ±0% 0.80 4.0 ±0% 0.50 0.10 2.0 5.0",
        "load 1 KiB 8.0 ±0% 0.80 4.0 ±0% 0.50 - - 7.0",
    ]
    run.write(tmp_path / "a.json")
    assert Run.read(tmp_path / "a.json") == run


def test_a_released_file_is_compared_but_not_judged_by_another_clock(tmp_path, capsys):
    (tmp_path / "old").write_text(RELEASED)
    gpu_run(4, "x16").write(tmp_path / "new")
    main(["bench", "--compare", str(tmp_path / "old"), str(tmp_path / "new")])
    assert words_of(capsys.readouterr().out)[4:7] == [
        "cuda:0 kernel, 1 KiB 1.0 ±0% 0.50 8.0 ±0% 0.80 8.00 different clocks",
        "cuda:0 load, 1 KiB 1.0 ±0% 0.50 8.0 ±0% 0.80 8.00 faster",
        "",
    ]


def test_a_comparison_has_the_cold_speeds_and_a_change_of_link():
    lines = words_of(report.comparison(gpu_run(4, "x16"), gpu_run(2, "x8")))
    assert "cuda:0 hardware: x16 -> x8" in lines
    assert "cuda:0 kernel, 1 KiB, cold 4.0 ±0% 0.50 2.0 ±0% 0.25 0.50 slower" in lines


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("{", "", "is not a run"),
        ('"date"', '"day"', "lacks 'date'"),
        ('"gb_per_s": 2.0', '"gb_per_s": 0', "0 is not a speed"),
        ('"gb_per_s": 2.0', '"gb_per_s": "2"', "is not a run"),
        ('"up"', '"down"', "in common"),
    ],
)
def test_runs_that_cannot_be_compared_are_refused(old, new, complaint, tmp_path, capsys):
    good, bad = tmp_path / "good", tmp_path / "bad"
    saved_run(good, "1", up=(1, 3))
    bad.write_text(good.read_text().replace(old, new))
    with pytest.raises(SystemExit):
        main(["bench", "--compare", str(good), str(bad)])
    assert complaint in capsys.readouterr().err


def test_the_plot_draws_each_case_against_its_own_roof(monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, path: figures.append(figure))
    speeds = {("cpu", "a", 1024): Speed(80, 70, 85, 100), ("cpu", "b", 1024): Speed(5, 5, 5, 10)}
    report.write_plot("unused.png", Run("", {}, {"cpu": ""}, speeds))
    (axes,) = figures[0].axes
    ((points, _, (bars,)),) = axes.containers
    assert list(points.get_xdata()) == [0.8, 0.5]
    assert bars.get_segments()[0][:, 0] == pytest.approx([0.7, 0.85])
    assert [label.get_text() for label in axes.get_yticklabels()] == ["a", "b"]


def test_info_gives_the_same_facts_as_json(capsys):
    main(["info", "--json"])
    facts = json.loads(capsys.readouterr().out)
    assert facts["interop"] == interop.__version__
    assert facts["cpu"]["instruction_set"] in facts["cpu"]["instruction_sets"]
    assert bool(facts["cuda"]["devices"]) != bool(facts["cuda"]["error"])
    numpy = {"installed": True, "versions": [np.__version__], "too_old": False}
    assert facts["frameworks"]["numpy"] == numpy
