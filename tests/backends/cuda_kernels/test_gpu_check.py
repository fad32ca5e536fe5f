"""`make gpu-check` needs only the packages that it lists, and one bad test costs only itself."""

from tests.support import ROOT, try_python
from tools import gpu_check

RUINOUS = """
import sys, time, types

def test_sound():
    pass

def test_fault():
    sticky = types.SimpleNamespace(name="CUDA_ERROR_ILLEGAL_ADDRESS")
    codes = types.SimpleNamespace(CUDA_ERROR_NOT_INITIALIZED=3, CUDA_ERROR_INVALID_CONTEXT=201)
    driver = types.SimpleNamespace(CUresult=codes, cuCtxSynchronize=lambda: (sticky,))
    sys.modules["cuda.bindings.driver"] = driver
    raise RuntimeError("the kernel faulted")

def test_after_the_fault():
    assert "cuda.bindings.driver" not in sys.modules

def test_hang():
    time.sleep(600)

def test_after_the_hang():
    pass
"""


def run_step(tmp_path, source, test_seconds):
    (tmp_path / "test_sample.py").write_text(source)
    command = gpu_check.pytest_command(tmp_path / "sample.jsonl", 1, test_seconds)
    step = gpu_check.Step("sample", [*command, "test_sample.py"])
    environment = gpu_check.environment_for(ROOT, tmp_path / "site", "")
    gpu_check.run(step, tmp_path, tmp_path, environment, 200)
    return step


def test_a_dead_context_or_a_hang_fails_one_test(tmp_path):
    step = run_step(tmp_path, RUINOUS, test_seconds=2)
    assert (step.outcome, gpu_check.tally(step)) == ("FAILED with status 1", "2 failed, 3 passed")
    report = gpu_check.render("", [step])
    for words in ("the kernel faulted", "with CUDA_ERROR_ILLEGAL_ADDRESS", "in test_hang"):
        assert words in report


def test_a_run_that_is_killed_keeps_its_tracebacks(tmp_path):
    source = """
import os, signal, time

def test_wrong():
    assert 6 * 9 == 42

def test_killed():
    while not (os.path.exists("sample.jsonl") and os.path.getsize("sample.jsonl")):
        time.sleep(0.01)
    os.killpg(0, signal.SIGKILL)
"""
    step = run_step(tmp_path, source, test_seconds=60)
    assert (step.outcome, gpu_check.tally(step)) == ("FAILED with status -9", "1 failed")
    assert "(6 * 9) == 42" in gpu_check.render("", [step])


def test_the_listed_packages_are_enough_to_collect_every_test(tmp_path):
    environment = gpu_check.environment_for(ROOT, tmp_path, gpu_check.hide_unlisted())
    arguments = "-m pytest --collect-only -q --assert=plain --installed-only tests/backends/cuda"
    done = try_python(*arguments.split(), environment=environment)
    assert done.returncode == 0, done.stdout[-4000:]
    assert "test_packed_values[deepcopy]" in done.stdout
    assert "test_packed_values[dask]" not in done.stdout
