"""The cases are what their names say, and the arithmetic holds against a scripted clock."""

from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pytest

import interop
from interop.bench import loads, timing, trials, verifying
from interop.bench.cases import COMMON, INDEXED, PLAIN
from interop.bench.own_case import parse_case
from interop.bench.results import GpuSample, Run, Sample, Speed
from tests.support import assert_same, numpy_dtype


@pytest.mark.parametrize("case", [PLAIN, *COMMON], ids=lambda case: case.kind)
@pytest.mark.parametrize("size", [1 << 12, 1 << 20])
def test_a_resized_case_keeps_its_kind(case, size):
    sized = case.resized(size)
    assert 0.7 * size <= sized.nbytes <= 1.4 * size
    assert (3 in case.shape) <= (sized.shape[-1] == 3)
    dst, dense = sized.operands()
    interop.copy(dst, sized.source(dense))
    expected = dense.numpy().transpose(case.axes).astype(numpy_dtype(case.dst_dtype))
    assert len(np.unique(expected.astype(np.float32))) > 20
    assert_same(dst.numpy(), expected)


def test_rivals_take_turns_and_keep_their_best(monkeypatch):
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(timing, "time", clock)
    order = []

    def taking(name, *seconds):
        durations = cycle(seconds)

        def call():
            order.append(name)
            clock.now += next(durations)

        return call

    rivals = {"a": taking("a", 1, 1, 5, 3, 4), "b": taking("b", 2)}
    assert timing.best_times(rivals, 3) == {"a": 3, "b": 2}
    assert "".join(order).endswith("ababab")


@pytest.mark.parametrize("case", INDEXED, ids=lambda case: case.kind)
def test_an_indexed_case_keeps_its_rows_and_moves_each_once(case):
    dst, src, indices = case.resized(1 << 20).arguments("cpu")
    (index,) = indices.values()
    assert dst.nbytes == src.nbytes == 1 << 20 and dst.shape[1:] == case.shape[1:]
    assert sorted(index) == list(range(len(src))) != list(index)
    assert list(indices) == ["src_index" if case.kind.startswith("gather") else "dst_index"]


def test_a_users_case_is_the_copy_that_it_describes():
    case = parse_case("shape=6,10,3 dtype=uint8 steps=1,-2 axes=1,2,0 to=float16 gather=4")
    dst, src, indices = case.arguments("cpu")
    interop.copy(dst, src, **indices)
    dense = case.operands()[1].numpy()
    assert (dense.shape, dense.dtype, len(dst)) == ((6, 10, 3), np.uint8, 4)
    expected = dense[:, ::-2].transpose(1, 2, 0)[indices["src_index"]].astype(np.float16)
    assert_same(dst.numpy(), expected)


@pytest.fixture
def scripted(monkeypatch):
    """Ours has a median of 4 microseconds. One roof has a median of 1, and the others of 2."""

    def seconds(calls, rounds):
        times = {"ours": [4, 100, 5, 2, 1], "memcpy": [1, 9, 1], "read": [1, 0.1, 1]}
        for call in calls.values():
            call()
        return {name: [each * 1e-6 for each in times.get(name, [2])] for name in calls}

    monkeypatch.setattr(trials, "sample_times", seconds)


@pytest.mark.parametrize(
    ("name", "moved"),
    [
        ("float32 to bfloat16", 6144),
        ("gather 256 B rows", 8192),
        ("load float32 as bfloat16", 4096),
    ],
)
def test_a_speed_counts_the_bytes_moved_against_the_fastest_roof(name, moved, scripted):
    (trial,) = (t for t in trials.built_in_trials("cpu", [4096], []) if t.case == name)
    assert trial.run(True) == pytest.approx((moved / 4000, moved / 1000))


def test_a_figure_is_the_median_of_the_passes_and_its_spread_half_their_range():
    speed = Speed.of([Sample(9, 40), Sample(15, 10), Sample(10, 50)])
    assert speed == Speed(10, 9, 15, 40) and (speed.share, speed.spread) == (0.25, 0.3)


def test_rows_that_are_not_gathered_do_not_count(scripted):
    (trial,) = trials.trials_of(parse_case("shape=100,10 gather=5"), "cpu", None)
    assert trial.run(True).gb_per_s == pytest.approx(2 * 5 * 40 / 4000)


def test_a_pass_that_fell_back_to_the_hosts_clock_is_left_out():
    def passes(*pairs):
        return [GpuSample(Sample(s, 50), Sample(s / 2, 40), t, 3, 100, None) for s, t in pairs]

    run = Run("", {}, {}, {})
    run.add("mixed", passes((1, None), (40, 2), (44, 4)))
    run.add("waits", passes((1, None), (3, None)))
    assert run.speeds == {"mixed": Speed(42, 40, 44, 50), "waits": Speed(2, 1, 3, 50)}
    assert [each.device_seconds for each in run.gpu_figures.values()] == [3, None]
    assert run.gpu_figures["mixed"].share_of_peak == 0.21


def doing_nothing(dst, src, **indices):
    pass


def missing_the_last_row(dst, src, **indices):
    if indices:
        ((name, index),) = indices.items()
        dst, src = (dst[:-1], src) if name == "src_index" else (dst, src[:-1])
        interop.copy(dst, src, **{name: index[:-1]})
    else:
        interop.copy(dst[:-1], src[:-1])


@pytest.mark.parametrize("wrong", [doing_nothing, missing_the_last_row])
@pytest.mark.parametrize("text", ["", "axes=1,0 to=float16", "gather=9", "steps=-2 scatter=9"])
def test_a_wrong_copy_is_noticed(text, wrong, scripted, monkeypatch):
    monkeypatch.setattr(verifying, "_SLAB_BYTES", 100)
    (trial,) = trials.trials_of(parse_case(f"shape=30,20 dtype=uint8 {text}"), "cpu", None)
    trial.run(True)
    monkeypatch.setattr(trials, "copy", wrong)
    with pytest.raises(interop.errors.MismatchError):
        trial.run(True)


def test_a_wrong_load_is_noticed(scripted, monkeypatch):
    monkeypatch.setattr(loads, "load", lambda path, **_: interop.checkpoint.load(path)[::-1])
    *_, trial = trials.built_in_trials("cpu", [4096], [])
    with pytest.raises(interop.errors.MismatchError):
        trial.run(True)
