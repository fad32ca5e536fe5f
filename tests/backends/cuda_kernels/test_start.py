"""Packages that are too new for the driver are named, with the extra that would suit it."""

import sys
from types import SimpleNamespace

import pytest

import interop
from interop.backends.cuda import driver
from tests.support import run_script

ADVICE = (
    "but the NVIDIA driver runs CUDA 12; uninstall cupy-cuda13x and install tensor-interop[cuda12]"
)


def test_info_names_the_extra_for_an_older_driver():
    printed = run_script("""
        from cuda.bindings import driver
        driver.CUDA_VERSION = 13000
        driver.cuInit, driver.cuDriverGetVersion = lambda flags: (0,), lambda: (0, 12080)
        from interop.__main__ import main
        main(["info"])
    """)
    assert f"unavailable: cuda-bindings is built for CUDA 13, {ADVICE}" in printed


def start(monkeypatch, *, bindings, cupy, installed):
    monkeypatch.setattr(driver.bindings(), "CUDA_VERSION", bindings)
    monkeypatch.setattr(driver.bindings(), "cuInit", lambda flags: (0,))
    monkeypatch.setattr(driver.bindings(), "cuDriverGetVersion", lambda: (0, installed))
    build = SimpleNamespace(get_build_version=lambda: cupy)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=SimpleNamespace(driver=build)))
    driver.start()


def test_only_a_later_major_version_is_refused(monkeypatch):
    start(monkeypatch, bindings=12090, cupy=12090, installed=12020)
    start(monkeypatch, bindings=12090, cupy=12090, installed=13000)
    with pytest.raises(interop.InteropError) as caught:
        start(monkeypatch, bindings=12090, cupy=13000, installed=12080)
    assert f"CuPy is built for CUDA 13, {ADVICE}" in str(caught.value)
